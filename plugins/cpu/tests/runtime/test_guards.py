"""The guard zones find and name faults that are planted in a schedule."""

import sys

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_compiler.steps import Launch, Slabs
from oploom_cpu import _variants
from oploom_cpu._kernels._product import _product
from oploom_cpu._kernels._product._blocked import Packing
from plugins.cpu.tests.guards import GuardError, steps_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a stray access ends the process")


@pytest.fixture
def planted(guard_zones, monkeypatch):
    """Runs a function with its schedule changed by `fault`."""
    schedule = _variants.schedule_primitives

    def run(fault, function, *args):
        def faulty(*given):
            fault(planned := schedule(*given))
            return planned

        monkeypatch.setattr(_variants, "schedule_primitives", faulty)
        return ol.jit(function, "cpu")(*args)

    return run


def three_kernels(x):
    return xp.cumulative_sum(x * np.arange(x.size, dtype=np.float32) ** 2) + 1


def moved(launch, position, distance):
    """Moves the accesses of a loop to one of its buffers."""

    def move(access):
        return access._replace(offset=access.offset + distance * (access.buffer == position))

    loop = launch.kernel.kernel
    instructions = [item._replace(detail=move(item.detail)) if item.function == "load" else item for item in loop[1]]
    stores = [store._replace(access=move(store.access)) for store in loop.stores]
    launch.kernel = launch.kernel._replace(kernel=loop._replace(instructions=tuple(instructions), stores=tuple(stores)))


@pytest.mark.parametrize(("distance", "place"), [(1, "past the end"), (-1, "before the start"), (9000, "past the end")])
@pytest.mark.parametrize(
    ("step", "role", "find"),
    [
        (0, "argument 0", lambda schedule, launch: schedule.args[0]),
        (0, "a constant", lambda schedule, launch: next(b for b in launch.buffers if b.array is not None)),
        (0, "a temporary", lambda schedule, launch: launch.outputs[0]),
        (-1, "a temporary", lambda schedule, launch: schedule.steps[-2].outputs[0]),
        (-1, "result 0", lambda schedule, launch: schedule.results[0]),
    ],
    ids=[
        "read of an argument",
        "read of a constant",
        "write to a temporary",
        "read of a temporary",
        "write to a result",
    ],
)
def test_a_stray_access_is_named(planted, step, role, find, distance, place):
    def fault(schedule):
        launch = schedule.steps[step]
        moved(launch, launch.buffers.index(find(schedule, launch)), distance)

    with pytest.raises(GuardError, match=f"an access {place} of {role}, at byte -?[0-9]+ of 148"):
        planted(fault, three_kernels, np.ones(37, np.float32))


def test_a_write_to_an_argument_is_named(planted):
    def fault(schedule):
        launch = schedule.steps[-1]
        launch.buffers[launch.buffers.index(schedule.results[0])] = schedule.args[0]

    with pytest.raises(GuardError, match="in a protected part of argument 0"):
        planted(fault, three_kernels, np.ones(37, np.float32))


def test_a_read_of_what_was_never_written_is_found(planted):
    with pytest.raises(GuardError, match="depends on memory that nothing had written"):
        planted(lambda schedule: schedule.steps.pop(1), three_kernels, np.ones(37, np.float32))


def test_temporaries_that_overlap_in_the_arena_are_found(planted):
    def fault(schedule):
        first, second = (step.outputs[0] for step in schedule.steps[:2])
        second.offset = first.offset

    def function(x):
        return xp.cumulative_sum(x) - xp.cumulative_prod(x)

    with pytest.raises(GuardError, match="changes when temporaries share an arena"):
        planted(fault, function, np.ones(37, np.float32))


def in_a_loop(x, w):
    return xp.scan(lambda c, row: (xp.cumulative_sum(c * row) + 1, None), x[0], x)[0]


def in_slabs(x, w):
    return xp.maximum(xp.maximum(x @ w, 0) @ w, 0) @ w


@pytest.mark.parametrize("function", [in_a_loop, in_slabs])
def test_a_temporary_of_an_inner_schedule_has_zones_of_its_own(planted, low_limits, function):
    def fault(schedule):
        assert function is in_a_loop or any(isinstance(step, Slabs) for step in schedule.steps)
        inner = (b for owner, step in steps_of(schedule) if owner is not schedule for b in step.outputs)
        next(buffer for buffer in inner if buffer.offset is not None).nbytes -= 4

    low_limits(0)
    with pytest.raises(GuardError, match="past the end of a temporary"):
        planted(fault, function, np.ones((512, 32), np.float32), np.ones((32, 32), np.float32))


def test_a_packed_weight_has_zones(planted):
    def fault(schedule):
        (launch,) = schedule.setup.steps
        assert isinstance(launch, Launch) and isinstance(launch.kernel, Packing)
        launch.outputs[0].nbytes //= 2

    weight = np.arange(200 * 192, dtype=np.float32).reshape(200, 192)
    with pytest.raises(GuardError, match="past the end of result 0"):
        planted(fault, lambda x: x @ weight, np.ones((64, 200), np.float32))


def test_a_part_of_the_scratch_that_runs_into_the_next_is_found(planted, low_limits, monkeypatch):
    low_limits(0)
    scratch, late = _product._Task._scratch, _product._TOTALS - 64
    monkeypatch.setattr(
        _product._Task, "_scratch", lambda task, at: scratch(task, late if at == _product._TOTALS else at)
    )
    with pytest.raises(GuardError, match="in a protected part of the scratch memory"):
        planted(lambda schedule: None, xp.matmul, np.ones((40, 40), np.float32), np.ones((40, 40), np.float32))


def test_a_setup_inside_another_plan_leaves_that_plans_slots_alone(guard_zones):
    weight = np.arange(200 * 192, dtype=np.float32).reshape(200, 192) % 5

    @ol.kernel("x[m,n] -> out[m,192]")
    def projected(x):
        return ol.jit(lambda x: x @ weight, "cpu")(x)  # Each call makes a new plan, which packs the weight.

    x = np.ones((64, 200), np.float32)
    found = ol.jit(lambda x: projected(x + 1) + x[:, :192], "cpu")(x)  # `x` is read again after the setup.
    np.testing.assert_array_equal(found, (x + 1) @ weight + 1)
