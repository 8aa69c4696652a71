"""Moving launches whose inputs do not change: out of loops, and for constants, out of the run altogether."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from .._base import has_sizes, hint
from .._lowering import Refine
from ..steps import Buffer, Launch, Scan, Schedule, Slabs, Step, While, inner_schedules

_FREE_TO_KEEP = 1 << 20


def hoist_invariants(schedule: Schedule, refine: Refine | None = None, *, sets_up: bool) -> None:
    """With `refine`, each launch is first replaced by what that gives."""
    moved = _taken_out(schedule, [] if sets_up else None, refine, False)
    if schedule.setup:
        _taken_out(schedule.setup, None, refine, False)
    if moved:
        earlier = schedule.setup or Schedule([], [], [])
        steps = [*earlier.steps, *moved]
        schedule.setup = Schedule([], _still_used(steps, schedule), steps)
        for buffer in set(earlier.results).difference(schedule.setup.results):
            buffer.array = None
        for buffer in schedule.setup.results:
            buffer.array = np.broadcast_to(np.uint8(0), buffer.nbytes)  # until the device has run the setup


def _taken_out(schedule: Schedule, fixed: Sequence[Buffer] | None, refine: Refine | None, serial: bool) -> list[Launch]:
    """Remove and return the launches that read only constants and the `fixed` arguments; none if that is None."""
    steady = _steady(schedule, fixed)
    steps: list[Step] = []
    for step in schedule.steps:
        if isinstance(step, Launch):
            steps += refine(step, steady, serial) if refine else [step]
        else:
            steps += [*_out_of(step, steady, refine, serial), step]
    schedule.steps = steps
    steady = _steady(schedule, fixed)
    schedule.steps = [step for step in steps if steady.isdisjoint(step.outputs)]
    return [step for step in steps if isinstance(step, Launch) and not steady.isdisjoint(step.outputs)]


def _out_of(step: Step, steady: Collection[Buffer], refine: Refine | None, serial: bool) -> list[Launch]:
    """The launches to run ahead of a step instead of inside it."""
    repeats = isinstance(step, While | Slabs) or (isinstance(step, Scan) and step.length not in (0, 1))
    for inner in inner_schedules(step)[: -1 if repeats else None]:
        _taken_out(inner, None, refine, serial)
    if not repeats:
        return []
    assert isinstance(step, Scan | While | Slabs)
    body = step.body
    outside = dict(zip(body.args[len(body.args) - len(step.captured) :], step.captured, strict=True))
    # A slab has little memory, so work leaves a loop inside one only if it can then leave the slab too.
    fixed = [arg for arg, buffer in outside.items() if not serial or buffer in steady]
    moved = _taken_out(body, fixed, refine, serial or isinstance(step, Slabs))
    for buffer in (buffer for launch in moved for buffer in launch.outputs):
        outside.setdefault(buffer, Buffer(buffer.nbytes))
    for buffer in _still_used(moved, body):
        step.captured.append(outside[buffer])
        for inner in inner_schedules(step):
            inner.args.append(buffer if inner is body else Buffer(buffer.nbytes))
    return [Launch(m.kernel, [outside.get(b, b) for b in m.buffers], m.source, m.origins) for m in moved]


def _steady(schedule: Schedule, fixed: Sequence[Buffer] | None) -> set[Buffer]:
    """The buffers that hold the same in every run of the schedule."""
    if fixed is None:
        return set()
    varying = {*schedule.results, *(arg for arg in schedule.args if arg.array is None)}.difference(fixed)
    if schedule.space:  # The setup serves every size.
        sized = (step for step in schedule.steps if isinstance(step, Launch) and has_sizes(step.kernel))
        varying.update(buffer for step in sized for buffer in step.outputs)
    before = -1
    while before < len(varying):  # A buffer that is written in pieces may turn out to vary only at the last.
        before = len(varying)
        for step in schedule.steps:
            if not _movable(step) or not varying.isdisjoint(step.buffers):
                varying.update(step.outputs)
    return {buffer for step in schedule.steps for buffer in step.buffers} - varying


def _movable(step: Step) -> bool:
    """What is moved is kept for long, so it must not be much larger than what it is made from."""
    if not isinstance(step, Launch) or step.fallible:
        return False
    written = sum(hint(buffer.nbytes) for buffer in step.outputs)
    return written <= 4 * (sum(hint(buffer.nbytes) for buffer in step.buffers) - written) + _FREE_TO_KEEP


def _still_used(moved: Iterable[Step], schedule: Schedule) -> list[Buffer]:
    used = {buffer for step in schedule.steps for buffer in step.buffers}
    return list(dict.fromkeys(buffer for step in moved for buffer in step.outputs if buffer in used))
