"""From a block's dimensions to the compiler's sizes."""

from collections.abc import Iterator
from typing import Any

import oploom as ol
from oploom.dims import Symbol, is_known
from oploom.internal import Assumptions, owned_blocks

from .._base import Size, Space, greatest, least


class Dims:
    """Gives a number or a `Size` for each dimension of a block and of those inside it. Each `Size` is 1 or more."""

    def __init__(self, block: ol.BlockDesc, assumptions: Assumptions | None) -> None:
        self.space: Space | None = None
        self._known: dict[str, int] = {}
        if assumptions is None or not (axes := check_axes(block)):
            return
        while not (samples := assumptions.samples()):  # So few sizes pass the guards that each gets its own plan.
            int(axes[0])
        self.space = Space([assumptions.values, *samples])
        self.space.axes = [size.terms for size in map(self.size, axes) if isinstance(size, Size)]

    def size(self, value: Any) -> Any:
        """Of a dimension, or of each in an attribute."""
        if isinstance(value, tuple):
            return tuple(map(self.size, value)) if self.space else value
        if not isinstance(value, Symbol):
            return value
        if self.space is None or not is_known(value):
            return int(value)
        if (text := str(value)) not in self._known:
            self._known[text] = value.evaluate(self.space.named, greatest, least)
        return self._known[text]

    def shape(self, spec: ol.Spec) -> tuple[int, ...]:
        return self.size(spec.shape) if self.space else tuple(map(int, spec.shape))


def check_axes(block: ol.BlockDesc) -> list[Symbol]:
    """The symbolic dimensions, now guarded to be positive. One that is 0 makes the plan start again, knowing it."""
    axes = list({str(dim): dim for dim in _symbols(block)}.values())
    if any(is_known(dim) and dim < 1 and dim != 0 for dim in axes):
        raise ol.OploomError("a dimension is negative")
    return list(filter(is_known, axes))


def _symbols(block: ol.BlockDesc) -> Iterator[Symbol]:
    for spec in dict.fromkeys(var.spec for var in block.vars.values()):
        yield from (dim for dim in spec.shape if isinstance(dim, Symbol))
    for op in block.ops:
        yield from (value for value in op.attrs.values() if op.type == "math.scan" and isinstance(value, Symbol))
        for inner in owned_blocks(op):
            yield from _symbols(inner)
