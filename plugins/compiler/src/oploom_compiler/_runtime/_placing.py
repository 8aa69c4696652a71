"""The walk over a schedule that native devices share: it gives each buffer of each step its address."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ..steps import Branch, Buffer, Scan, Schedule, Step, While

Address: TypeAlias = tuple[int, int]
"""A slot in the run's table of addresses, and a byte offset from the address there."""


class Placed(NamedTuple):
    """A step, with an address for each of its `buffers`. The `flag` of a loop or a branch is at `flag`.

    `inner` has the steps of a scan's body, of a loop's condition and body, or of a branch's two sides. Each of a scan's
    `slices` is a slot, the address that it starts at, and the bytes that it moves by after each step.
    """

    step: Step
    operands: list[Address]
    inner: Sequence[list[Placed]] = ()
    flag: Address = (0, 0)
    slices: Sequence[tuple[int, Address, int]] = ()


class Placer:
    """`constant` gives the address of a buffer that has an array. `slots` counts those that are taken."""

    def __init__(self, constant: Callable[[Buffer], Address], slots: int) -> None:
        self._constant, self.slots = constant, slots

    def new_slot(self) -> int:
        """One more slot."""
        self.slots += 1
        return self.slots - 1

    def steps(self, schedule: Schedule, outside: Sequence[Address], arena: Address) -> list[Placed]:
        """`outside` has the addresses of the arguments and then of the results. A scan of no steps is left out."""
        known = dict(zip([*schedule.args, *schedule.results], outside, strict=True))

        def address(buffer: Buffer) -> Address:
            if buffer.array is not None:
                return self._constant(buffer)
            return known[buffer] if buffer.offset is None else (arena[0], arena[1] + buffer.offset)

        return [self._placed(step, address) for step in schedule.steps if not isinstance(step, Scan) or step.length]

    def _placed(self, step: Step, address: Callable[[Buffer], Address]) -> Placed:
        operands = list(map(address, step.buffers))
        if not isinstance(step, Scan | While | Branch):
            return Placed(step, operands)

        def inside(schedule: Schedule, *buffers: Buffer | Address) -> list[Placed]:
            outside = [address(item) if isinstance(item, Buffer) else item for item in buffers]
            return self.steps(schedule, outside, address(step.workspace))

        if isinstance(step, Branch):
            sides = [inside(side, *step.inputs, *step.outputs) for side in (step.then, step.otherwise)]
            return Placed(step, operands, sides, address(step.flag))
        if isinstance(step, While):
            given = [*step.carries, *step.captured]
            parts = [inside(step.condition, *given, step.flag), inside(step.body, *given, *step.carries)]
            return Placed(step, operands, parts, address(step.flag))
        slices = []
        for buffer in [*step.xs, *step.ys]:
            (slot, offset), size = address(buffer), buffer.nbytes // step.length
            start = slot, offset + (buffer.nbytes - size) * step.reverse
            slices.append((self.new_slot(), start, -size if step.reverse else size))
        moving, count = [(slot, 0) for slot, _, _ in slices], len(step.xs)
        body = inside(step.body, *step.carries, *moving[:count], *step.captured, *step.carries, *moving[count:])
        return Placed(step, operands, [body], slices=slices)
