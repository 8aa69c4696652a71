"""Python drives the loops of a plan, so Ctrl-C is raised between two of their steps."""

import itertools
import signal

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

LOOPS = {
    "while": lambda x, go: xp.while_loop(lambda x: go, lambda x: x + 1, x),
    "scan": lambda x, go: xp.cond(go, lambda: xp.scan(lambda x, _: (x + 1, None), x, length=10**15)[0], lambda: x),
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_interrupted_loop_spares_the_state(name, cuda, monkeypatch):
    from oploom_cuda._runtime import _commands

    def model(go):
        count, x = ol.parameter("count", np.float32(0)), ol.parameter("x", np.zeros(3, "float32"))
        ol.update(count, count + 1)
        ol.update(x, LOOPS[name](x, go[0]))

    def interrupting(commands, run):
        if next(trips) == 50:
            raise KeyboardInterrupt
        run_all(commands, run)

    program, executor = ol.trace(model, go="bool[1]"), ol.Executor(cuda)
    executor.run(program, {"go": [False]})
    trips, run_all = itertools.count(), _commands.run_all
    monkeypatch.setattr(_commands, "run_all", interrupting)
    with pytest.raises(KeyboardInterrupt):
        executor.run(program, {"go": [True]})
    executor.run(program, {"go": [False]})
    assert (executor.scope["count"], executor.scope["x"].tolist()) == (2, [0, 0, 0])


def test_ctrl_c_among_the_launches_that_write_state_waits_for_the_last(cuda, monkeypatch):
    from oploom_cuda._runtime import _commands

    def model():
        first, second = ol.parameter("first", np.zeros(3, "float32")), ol.parameter("second", np.zeros(5, "float32"))
        ol.update(first, first + 1)
        ol.update(second, second + 1 + 0 * xp.max(xp.cumulative_sum(xp.flip(first + 1))))

    def interrupted(kernel, run):
        launch(kernel, run)
        launches.append(kernel)
        signal.raise_signal(signal.SIGINT)

    program, executor, launch, launches = ol.trace(model), ol.Executor(cuda), _commands.Kernel.__call__, []
    monkeypatch.setattr(_commands.Kernel, "__call__", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            executor.run(program)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(launches) > 1
    assert {*executor.scope["first"], *executor.scope["second"]} == {1}


def test_writing_to_an_array_from_the_scope_changes_the_state_as_on_the_host(cuda):
    program, executor = ol.trace(lambda: ol.update(w := ol.parameter("w", np.zeros(3)), w + 1)), ol.Executor(cuda)
    executor.run(program)
    executor.scope["w"][0] = 10
    executor.run(program)
    assert executor.scope["w"].tolist() == [11, 2, 2]
