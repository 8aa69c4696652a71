"""NumPy's `x[key]`, translated to views and gathers."""

import operator
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from ._common import operand
from ._gather import gather
from ._manipulation import moveaxis
from ._views import flip, reshape, slice_op


def getitem(x: ol.Operand, key: Any, /) -> ol.Var:
    """`x[key]`, for integers, slices, `None`, `...` and integer arrays."""
    x = operand(x)
    items = list(map(_normalized, key if isinstance(key, tuple) else [key]))
    advanced = any(isinstance(item, ol.Var | np.ndarray) for item in items)
    indexed = [i for i, item in enumerate(items) if not (item is None or item is ... or isinstance(item, slice))]
    adjacent = not indexed or indexed[-1] - indexed[0] < len(indexed)

    ranges: list[tuple[Dim, Dim, int]] = []
    shape: list[Dim] = []
    arrays: dict[int, ol.Var] = {}
    for item in _one_for_each_axis(items, x):
        if item is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(item, slice):
            ranges.append(_range(item, size))
            shape.append(ranges[-1][1])
        elif advanced:
            arrays[len(shape)] = operand(item)
            ranges.append((0, size, 1))
            shape.append(size)
        else:
            ranges.append((_position(item, size, len(ranges)), 1, 1))

    starts, sizes, steps = zip(*ranges, strict=True) if ranges else ((), (), ())
    x = flip(x, axis=[axis for axis, step in enumerate(steps) if step < 0])
    if not dims.same(sizes, x.shape):
        x = slice_op(x, starts=starts, sizes=sizes, steps=tuple(map(abs, steps)))
    x = reshape(x, shape)
    if not advanced:
        return x
    picked: ol.Var = gather(moveaxis(x, list(arrays), range(len(arrays))), list(arrays.values()))
    rank, first = picked.ndim - x.ndim + len(arrays), min(arrays) if adjacent else 0
    return moveaxis(picked, range(rank), range(first, first + rank))


def _normalized(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice | dims.Symbol):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    index = operand(np.zeros(0, int) if isinstance(item, list) and not item else item)
    if index.dtype.kind not in "iu":
        raise ol.OploomError(f"an index is an integer, a slice, None, ... or an integer array; got {ol.Spec.of(index)}")
    return index


def _one_for_each_axis(items: list[Any], x: ol.Var) -> list[Any]:
    gaps = [i for i, item in enumerate(items) if item is ...]
    missing = x.ndim - sum(item is not None and item is not ... for item in items)
    if missing < 0 or len(gaps) > 1:
        raise ol.OploomError(f"too many indices for {ol.Spec.of(x)}")
    gap = gaps[0] if gaps else len(items)
    return items[:gap] + [slice(None)] * missing + items[gap + 1 :]


def _position(index: Dim, size: Dim, axis: int) -> Dim:
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        raise ol.OploomError(f"the index {index} is out of range for axis {axis}, of size {size}")
    return size + index if isinstance(index, int) and index < 0 else index


def _range(item: slice, size: Dim) -> tuple[Dim, Dim, int]:
    """Start, count and step. With a negative step, the start counts along the flipped axis."""
    if any(isinstance(bound, ol.Var) for bound in (item.start, item.stop, item.step)):
        raise ol.OploomError("a slice cannot depend on a traced value; index with `start + arange(count)` instead")
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ol.OploomError("the step of a slice cannot be 0")

    def bound(value: Any, default: Dim) -> Dim:
        if value is None:
            return default
        if not isinstance(value, dims.Symbol) and (value := operator.index(value)) < 0:
            value = size + value
        value = size - 1 - value if step < 0 else value
        return 0 if dims.same(value, 0) else dims.minimum(dims.maximum(value, 0), size)

    start, stop = bound(item.start, 0), bound(item.stop, size)
    extent = stop if dims.same(start, 0) else dims.maximum(stop - start, 0)
    return start, (extent + abs(step) - 1) // abs(step), step
