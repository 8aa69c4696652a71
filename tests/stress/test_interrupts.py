"""Ctrl-C: real signals in a child process, and then one simulated at each place where Python can raise it."""

import contextlib
import itertools
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom._tracing import _trace as _tracing

from .amount import FULL

# Python drops what is raised inside a finalizer, and only reports it.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("threads", ["1", "2", "8"] if FULL else ["3"])
def test_a_signal_ends_any_loop_and_spares_the_state(run_python, threads):
    done = run_python(Path(__file__).parent / "children" / "signals.py", 10 if FULL else 1, OPLOOM_NUM_THREADS=threads)
    print(done.stdout)
    assert len(json.loads(done.stdout)) == 16
    assert not done.stderr


def interrupted_at(place, run):
    """Runs, with Ctrl-C as so many functions have started or come back from C. Says whether it got that far."""
    places = itertools.count()

    def watch(frame, event, arg):
        if event in ("call", "c_return") and next(places) == place:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.setprofile(watch)
            run()
        finally:
            sys.setprofile(None)
    return next(places) > place


def counters():
    first, second, third = (ol.parameter(name, np.zeros(size)) for name, size in zip("abc", (2, 3, 5), strict=True))
    for counter in (first, second, third):
        ol.update(counter, counter + 1)
    return {}


@pytest.mark.parametrize("profiled", [False, True])
def test_a_step_is_applied_wholly_or_not_at_all(device, profiled):
    program, executor = ol.trace(counters), ol.Executor(device)
    with ol.Profile() if profiled else contextlib.nullcontext():
        executor.run(program)
        for place in itertools.count(0, 1 if FULL or device == "cpu" else 3):
            executor.run(program)
            seen = executor.scope["b"]  # The next step may overwrite the others, but must copy this one.
            before = seen[0]
            reached = interrupted_at(place, lambda: executor.run(program))
            assert {value for array in executor.scope.values() for value in array} in ({before}, {before + 1})
            assert (seen == before).all()
            if not reached:
                break
    assert place > 20


def test_an_interrupted_compilation_leaves_nothing_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("OPLOOM_CACHE_DIR", str(tmp_path))
    sizes, step = itertools.count(1001), 7 if FULL else 197

    def first_call():
        """Its kernel is new to this process and to the disk."""
        x, compiled = np.ones(next(sizes)), ol.jit(lambda x: xp.sum(x * 2), "cpu")
        return lambda: compiled(x) == 2 * len(x)

    assert first_call()()
    for place in itertools.count(0, step):
        reached = interrupted_at(place, run := first_call())
        results = []
        thread = threading.Thread(target=lambda: results.append(run()), daemon=True)  # noqa: B023
        thread.start()
        thread.join(60)
        assert results == [True], f"after an interrupt at {place}"
        if not reached:
            break
    print(place // step, "interrupts")
    assert place > 5 * step


@pytest.mark.parametrize(
    "run",
    [
        lambda: ol.jit(lambda x: x, "numpy")(np.ones(1)),
        lambda: ol.trace(lambda x: x, x="float32[]"),
        lambda: xp.negative(np.ones(1)),
    ],
    ids=["jit", "trace", "op"],
)
def test_no_trace_outlives_an_interrupt(run):
    run()
    for place in itertools.count():
        reached = interrupted_at(place, run)
        assert _tracing.current_trace() is None
        if not reached:
            break
    assert place > 20


def test_llvmlite_never_runs_where_it_could_be_interrupted():
    files = set()
    sys.setprofile(lambda frame, event, arg: files.add(frame.f_code.co_filename))
    try:
        ol.jit(lambda x: x * 2, "cpu")(np.ones(1))  # The first use also imports it.
        files.clear()
        ol.jit(lambda x: x * 7.125 - 0.375, "cpu")(np.ones(1237))
    finally:
        sys.setprofile(None)
    assert any(file.endswith("_library.py") for file in files)
    assert not [file for file in files if "llvmlite" in file]
