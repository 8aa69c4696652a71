"""Placing temporary buffers in one arena, so that those whose lives do not overlap share memory."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence

from .._base import Size, ceil_div, greatest, hint
from ..steps import Branch, Buffer, Scan, Schedule, Step, While, inner_schedules

ALIGNMENT = 64
_LARGE_ARENA = 32 << 20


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
    lives = {buffer: range(first_use[buffer], last + 1) for buffer, last in last_use.items()}
    # What waits for a backward pass forms a stack, which has no holes if the longest lives lie lowest.
    order = sorted(lives, key=lambda buffer: -len(lives[buffer]))
    if arena.size < _LARGE_ARENA or _rested(order, lives, hint)[1] > 0.97 * arena.size:
        if not any(isinstance(buffer.nbytes, Size) for buffer in lives):
            return arena.size
        order = sorted(lives, key=lambda buffer: buffer.offset or 0)  # It suits typical sizes, and serves for any.
    offsets, size = _rested(order, lives, lambda nbytes: nbytes)
    for buffer, offset in zip(order, offsets, strict=True):
        buffer.offset = offset
    return size


def _rested(
    order: Sequence[Buffer], lives: Mapping[Buffer, range], measure: Callable[[int], int]
) -> tuple[list[int], int]:
    """The offsets and the whole size, if each buffer rests on those before it that are alive during its life."""
    offsets, tops = [], [0] * max(life.stop for life in lives.values())
    for buffer in order:
        life = lives[buffer]
        offsets.append(greatest(*dict.fromkeys(tops[life.start : life.stop])))
        tops[life.start : life.stop] = [offsets[-1] + measure(_padded(buffer))] * len(life)
    return offsets, greatest(*dict.fromkeys(tops))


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
