"""Row-wise fusion: running a series of kernels on a few rows at a time, from the first kernel to the last.

Those rows stay in one core's cache, and no core waits for another in between. That serves softmax, norms and
attention, and a recurrent loop whose examples are independent runs all of its steps that way.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ._memory import plan_arena
from ._slicing import Cut, Reach, cut_of, first_slab, joined
from .steps import Buffer, Launch, Scan, Schedule, Slabs, Step

_FEWEST_SLABS = 8  # Fewer would leave cores idle that the kernels alone could use.
_MOST_SLABS = 256
_FEWEST_ROWS = 48  # of a product, for each pass over its right operand
_FEWEST_ROWS_IN_A_LOOP = 8
_LEAST_WORK = 100_000  # element instructions in a slab
_MOST_WORK_IN_A_STEP = 1_000_000  # Past this, the kernels of one step of a loop can keep the cores busy by themselves.
_CACHED_BYTES = 128 << 10


@dataclass
class _Series:
    launches: list[Launch] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)
    reaches: dict[Buffer, Reach] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    units: int = 0
    postponed: list[Launch] = field(default_factory=list)

    def add(self, launch: Launch, cut: Cut | None, fewest_slabs: int, fewest_rows: int) -> bool:
        if cut is None or (reaches := joined([*self.reaches.items(), *cut.reaches.items()])) is None:
            return False
        written, units = self.written.union(launch.outputs), math.gcd(self.units, cut.units)
        if not all(reaches[buffer].confined for buffer in written & self.reaches.keys() & cut.reaches.keys()):
            return False
        if not any(count >= fewest_slabs for count in _counts(units, [*self.cuts, cut], fewest_rows)):
            return False
        self.launches.append(launch)
        self.cuts.append(cut)
        self.reaches, self.written, self.units = reaches, written, units
        return True

    @property
    def work(self) -> int:
        return sum(cut.work for cut in self.cuts)


def form_slabs(schedule: Schedule, most_bytes: int) -> None:
    uses = Counter(buffer for step in schedule.steps for buffer in set(step.buffers))
    uses.update([*schedule.args, *schedule.results])
    steps: list[Step] = []
    series = _Series()

    def close() -> _Series:
        steps.extend([*_as_slabs(series, uses, most_bytes), *series.postponed])
        return _Series()

    for step in schedule.steps:
        if not isinstance(step, Launch) or step.fallible:
            series = close()
            steps.append((isinstance(step, Scan) and _scan_in_slabs(step, most_bytes)) or step)
            continue
        cut, tied, held = cut_of(step), _conflicts(step, series.launches), _conflicts(step, series.postponed)
        if tied and not held and series.add(step, cut, _FEWEST_SLABS, _FEWEST_ROWS):
            continue
        small = cut is None or cut.work < _LEAST_WORK
        if series.launches and not tied and not held and small:
            steps.append(step)
        elif series.launches and tied and small:
            series.postponed.append(step)
        elif not (series.launches and not held and not tied and series.add(step, cut, _FEWEST_SLABS, _FEWEST_ROWS)):
            series = close()
            if not series.add(step, cut, _FEWEST_SLABS, _FEWEST_ROWS):
                steps.append(step)
    close()
    schedule.steps = steps


def _conflicts(launch: Launch, others: Sequence[Launch]) -> bool:
    """Whether the order matters."""
    used, written = set(launch.buffers), set(launch.outputs)
    return any(not used.isdisjoint(other.outputs) or not written.isdisjoint(other.buffers) for other in others)


def _counts(units: int, cuts: Sequence[Cut], fewest_rows: int) -> list[int]:
    most = min([_MOST_SLABS, units, *(cut.rows // fewest_rows for cut in cuts if cut.rows)])
    return [count for count in range(2, most + 1) if units % count == 0]


def _as_slabs(series: _Series, uses: Counter[Buffer], most_bytes: int) -> Sequence[Step]:
    counts = [count for count in _counts(series.units, series.cuts, _FEWEST_ROWS) if count >= _FEWEST_SLABS]
    counts = [count for count in counts if series.work >= count * _LEAST_WORK]
    if len(series.launches) < 2 or not counts:
        return series.launches
    widest = max(sum(abs(reach.span) for reach in cut.reaches.values()) for cut in series.cuts)
    enough = (count for count in counts if widest <= count * _CACHED_BYTES and count >= 4 * _FEWEST_SLABS)
    count = next(enough, counts[-1])
    inside = Counter(buffer for launch in series.launches for buffer in set(launch.buffers))
    private = [b for b in series.written if inside[b] == uses[b] and series.reaches[b] == Reach(b.nbytes, True)]
    for kept_private in (private, []):
        names = {b: Buffer(b.nbytes // count if b in kept_private else b.nbytes) for b in series.reaches}
        body = [_sliced(launch, count, names) for launch in series.launches]
        outside = {b: reach.span for b, reach in series.reaches.items() if b not in kept_private}
        if _arena_bytes(body, [names[buffer] for buffer in outside]) <= most_bytes:
            break
    return [_slabs(body, count, outside, names, series.written)]


def _scan_in_slabs(scan: Scan, most_bytes: int) -> Slabs | None:
    series, body = _Series(), scan.body
    for step in body.steps:
        if not isinstance(step, Launch) or not series.add(step, cut_of(step), 2, _FEWEST_ROWS_IN_A_LOOP):
            return None
    counts = _counts(series.units, series.cuts, _FEWEST_ROWS_IN_A_LOOP) if series.launches else []
    counts = [count for count in counts if series.work * scan.length >= count * _LEAST_WORK]
    counts = [count for count in counts if series.work >= count * _LEAST_WORK // 20]
    if not counts or (series.work > _MOST_WORK_IN_A_STEP and counts[-1] < _FEWEST_SLABS):
        return None
    count = max(count for count in counts if count <= 4 * _FEWEST_SLABS or count == counts[0])
    inner = [*body.args, *body.results[len(scan.carries) :]]
    pairs = list(zip([*scan.carries, *scan.xs, *scan.captured, *scan.ys], inner, strict=True))
    reaches = joined((outer, series.reaches.get(buffer, Reach(0, False))) for outer, buffer in pairs)
    temporaries = [buffer for buffer in series.reaches if buffer not in inner]
    own = [*temporaries, *(buffer for buffer in inner if buffer in series.written)]
    if reaches is None or any(series.reaches[b] != Reach(b.nbytes, True) for b in own if b.array is None):
        return None
    if any(buffer.array is not None and series.reaches[buffer].span for buffer in temporaries):
        return None
    smaller = {buffer: Buffer(buffer.nbytes // count) for buffer in temporaries if buffer.array is None}
    launches = [_sliced(launch, count, smaller) for launch in series.launches]
    if _arena_bytes(launches, inner) > most_bytes // 2:
        return None
    names = {buffer: Buffer(buffer.nbytes) for buffer in reaches}
    lists = {key: [names[buffer] for buffer in getattr(scan, key)] for key in ("carries", "xs", "captured", "ys")}
    sliced = dataclasses.replace(scan, body=Schedule(body.args, body.results, list(launches)), **lists)  # type: ignore[arg-type]
    return _slabs([sliced], count, {buffer: reach.span for buffer, reach in reaches.items()}, names, scan.outputs)


def _sliced(launch: Launch, count: int, names: dict[Buffer, Buffer]) -> Launch:
    buffers = [names.get(buffer, buffer) for buffer in launch.buffers]
    return Launch(first_slab(launch.kernel, count), buffers, launch.source, launch.origins)


def _arena_bytes(steps: Sequence[Launch], outside: Collection[Buffer]) -> int:
    """A trial, which leaves the buffers without offsets."""
    nbytes = plan_arena(steps, outside)
    for step in steps:
        for buffer in step.buffers:
            buffer.offset = None
    return nbytes


def _slabs(
    steps: Sequence[Step],
    count: int,
    spans: dict[Buffer, int],
    names: dict[Buffer, Buffer],
    written: Collection[Buffer],
) -> Slabs:
    parts, captured = ([buffer for buffer, span in spans.items() if bool(span) == moves] for moves in (True, False))
    body = Schedule([names[buffer] for buffer in parts + captured], [], list(steps))
    outputs = [buffer for buffer in spans if buffer in written]
    return Slabs(body, count, parts, [spans[buffer] // count for buffer in parts], captured, outputs)
