"""Nothing piles up over many steps, shapes or functions. tests/benchmarks/endurance.py shows the resident memory."""

import collections
import contextlib
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom._ir import _definition
from oploom._runtime import _cases, _plan_cache
from oploom._tracing import _expansion
from oploom_activations import relu
from oploom_cpu._kernels import _codegen
from oploom_cpu._llvm import _library
from oploom_cpu._runtime import _running

from .amount import FULL

pytestmark = pytest.mark.filterwarnings("ignore:.* has been compiled")
X = np.ones(4, "float32")


@ol.kernel("x[n] -> out[n]")
def on_host(x):
    if x[0] < 0:
        raise ValueError("negative")
    return np.sqrt(x)


def accumulating(x):
    total = ol.parameter("total", np.float32(0))
    ol.update(total, total + xp.sum(x))
    return total


def failing(function, *args):
    with contextlib.suppress(ol.OploomError):
        function(*args)
        raise AssertionError("it did not fail")


def blocks_gained(work, count):
    """The blocks of Python's heap that `count` more calls leave in use, once the first have filled the caches."""
    numbers, totals = itertools.count(1), []
    for _ in range(2):
        for number in itertools.islice(numbers, count):
            work(number)
        gc.collect()
        # Python's cache of attributes keeps thousands of the names that NumPy's C code makes to look them up.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        totals.append(sys.getallocatedblocks())
    return totals[1] - totals[0]


def test_steps_leave_nothing_behind(device):
    count = 10_000 if FULL else 200
    scaled, hosted = ol.jit(lambda x, rate: x * rate, device), ol.jit(lambda x: on_host(x + 1), device)
    taken, executor, program = ol.jit(xp.take, device), ol.Executor(device), ol.trace(accumulating, x="float32[n]")

    def step(n):
        scaled(X, 1 / n), hosted(X), xp.negative(X), executor.run(program, {"x": X})
        failing(taken, X, np.array([4 + n]))
        failing(hosted, X - 3)

    assert blocks_gained(step, count) < count / 2
    assert executor.scope["total"] == 8 * count


@pytest.fixture
def small_caches(monkeypatch):
    monkeypatch.setattr(_plan_cache, "KEPT", 2)
    for module in (_cases, _definition, _expansion):
        monkeypatch.setattr(module, "KEPT", 2)
    monkeypatch.setattr(_codegen, "_recent", collections.deque(maxlen=2))


@pytest.mark.parametrize("kind", ["jit", "program", "function"])
def test_the_library_code_of_old_plans_is_freed(kind, small_caches, monkeypatch):
    engines, link = [], _library._linked

    def noting(*args):
        engine, addresses = link(*args)
        engines.append(weakref.ref(engine))
        return engine, addresses

    @ol.composite(shape=lambda x: x)
    def fixing_its_size(x):
        return relu(x) * 3 if int(x.shape[0]) else x

    compiled, executor = ol.jit(fixing_its_size, "cpu"), ol.Executor("cpu")
    program = ol.trace(compiled, x="float32[n]")
    run = {
        "jit": compiled,
        "program": lambda x: executor.run(program, {"x": x})["out"],
        "function": lambda x: ol.jit(lambda x: relu(x) * 3, "cpu")(x),
    }[kind]
    run(X)
    workspaces = len(_running._idle_workspaces)
    monkeypatch.setattr(_library, "_linked", noting)
    monkeypatch.setattr(_codegen, "_known", weakref.WeakValueDictionary())
    for size in range(5, 305 if FULL else 17):
        assert run(np.ones(size, "float32")).sum() == 3 * size
    assert len(engines) >= 12
    assert sum(engine() is not None for engine in engines) <= 3
    assert len(_running._idle_workspaces) == workspaces


def test_new_sizes_of_a_general_plan_leave_nothing_behind(small_caches):
    compiled, count = ol.jit(lambda x: relu(x) * 3, "cpu"), 1000 if FULL else 300
    assert blocks_gained(lambda n: compiled(np.ones(4000 + n)), count) < count


def test_new_shapes_leave_nothing_behind(small_caches):
    count = 1000 if FULL else 100
    compiled = ol.jit(lambda x: relu(x) * 3, "numpy")
    assert blocks_gained(lambda n: (compiled(np.ones(n)), relu(np.ones((n, 2)))), count) < count


def test_an_executor_does_not_keep_a_program_alive(device):
    executor, program = ol.Executor(device), ol.trace(lambda x: x + np.arange(4000.0), x="float64[]")
    executor.run(program, {"x": 1.0})
    (constant,) = (weakref.ref(op.attrs["value"]) for op in program.block.ops if op.type == "core.constant")
    del program
    gc.collect()
    assert constant() is None
