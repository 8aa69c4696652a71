"""Placing temporary buffers in one arena, so that those whose lives do not overlap share memory."""

import bisect
from collections.abc import Iterable, Sequence

from .._base import Size, ceil_div, greatest, hint
from ..steps import Branch, Buffer, Scan, Schedule, Step, While, inner_schedules

ALIGNMENT = 64


def plan_memory(schedule: Schedule) -> None:
    """Plan the arena of a schedule, and of all that it owns."""
    for step in schedule.steps:
        for inner in inner_schedules(step):
            plan_memory(inner)
        if isinstance(step, Scan | While | Branch):
            step.workspace.nbytes = greatest(*(inner.arena_bytes for inner in inner_schedules(step)))
    schedule.arena_bytes = plan_arena(schedule.steps, schedule.args + schedule.results)
    if schedule.setup:
        plan_memory(schedule.setup)


def needed_bytes(schedule: Schedule) -> int:
    """What a planned schedule allocates. Its arguments are left out: they exist already, perhaps as mapped files."""
    results = sum(buffer.nbytes for buffer in set(schedule.results).difference(schedule.args))
    return schedule.arena_bytes + results + (needed_bytes(schedule.setup) if schedule.setup else 0)


def plan_arena(steps: Sequence[Step], outside: Iterable[Buffer]) -> int:
    """Set the offset of every buffer that is neither `outside` nor constant, and return the arena's size."""
    fixed = set(outside)
    uses = [[b for b in dict.fromkeys(step.buffers) if b not in fixed and b.array is None] for step in steps]
    last_use = {buffer: turn for turn, buffers in enumerate(uses) for buffer in buffers}
    arena, first_use = _Arena(), dict[Buffer, int]()
    for turn, buffers in enumerate(uses):
        for buffer in buffers:
            if first_use.setdefault(buffer, turn) == turn:
                buffer.offset = arena.take(hint(_padded(buffer)))
        for buffer in buffers:
            if last_use[buffer] == turn and buffer.offset is not None:
                arena.give_back(buffer.offset, buffer.offset + hint(_padded(buffer)))
    if not any(isinstance(buffer.nbytes, Size) for buffer in last_use):
        return arena.size

    # That order suits typical sizes. At any others, each buffer rests on those that lay below it during its life.
    tops = [0] * len(steps)
    for buffer in sorted(last_use, key=lambda buffer: buffer.offset or 0):
        first, end = first_use[buffer], last_use[buffer] + 1
        buffer.offset = greatest(*dict.fromkeys(tops[first:end]))
        tops[first:end] = [buffer.offset + _padded(buffer)] * (end - first)
    return greatest(*dict.fromkeys(tops))


def _padded(buffer: Buffer) -> int:
    """Large buffers of round sizes are staggered, or they would compete for the same sets of the cache."""
    typical = hint(buffer.nbytes)
    stagger = 5 * ALIGNMENT if typical >= 16384 and (typical % 2048 == 0 or isinstance(buffer.nbytes, Size)) else 0
    return (ceil_div(buffer.nbytes, ALIGNMENT) or 1) * ALIGNMENT + stagger


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= nbytes]
        if fitting:
            start, end = min(fitting, key=lambda hole: hole[1] - hole[0])
            self._holes.remove((start, end))
            if start + nbytes < end:
                bisect.insort(self._holes, (start + nbytes, end))
            return start
        start = self._holes.pop()[0] if self._holes and self._holes[-1][1] == self.size else self.size
        self.size = start + nbytes
        return start

    def give_back(self, start: int, end: int) -> None:
        index = bisect.bisect(self._holes, (start, end))
        if index < len(self._holes) and self._holes[index][0] == end:
            end = self._holes.pop(index)[1]
        if index and self._holes[index - 1][1] == start:
            index -= 1
            start = self._holes.pop(index)[0]
        self._holes.insert(index, (start, end))
