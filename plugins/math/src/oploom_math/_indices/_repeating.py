"""Ops that repeat, shift or extend an array."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_integer

from .._base import as_size, integer, one_axis, operand, replaced, unchanged
from .._elementwise import astype, maximum, minimum, remainder, where
from .._reductions import cumulative_sum
from .._shapes import arange, broadcast_to, concat, expand_dims, pad_op, reshape, slice_axis
from ._gather import take
from ._searching import searchsorted


def tile(x: ol.Operand, repetitions: Sequence[dims.Dim], /) -> ol.Var:
    """The whole array, repeated along each axis."""
    x = operand(x)
    rank = max(x.ndim, len(repetitions))
    shape, counts = ((1,) * (rank - len(sizes)) + tuple(sizes) for sizes in (x.shape, repetitions))
    pairs = list(zip(counts, shape, strict=True))
    spread = broadcast_to(reshape(x, [n for size in shape for n in (1, size)]), [n for pair in pairs for n in pair])
    return reshape(spread, [count * size for count, size in pairs])


@ol.kernel(
    lambda counts, *, size: ol.Spec([size], np.int64),
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [(np.array([2, 0, 3]), {"size": dims.data_size()})],
    reference=lambda counts, size: np.array(range(sum(counts)), np.int64),
)
def count_up(counts: ol.Array, *, size: dims.Dim) -> ol.Array:
    """0, 1, ... up to the sum of `counts`, which settles `size`."""
    if (counts < 0).any():
        raise ValueError(f"a count cannot be negative, got {counts.min()}")
    return np.arange(counts.sum(dtype=np.int64))


def repeat(x: ol.Operand, repeats: ol.Operand | Sequence[int], /, *, axis: int | None = None) -> ol.Var:
    """Each element, repeated. With an array of counts, the result's size depends on the data."""
    x = reshape(x, -1) if axis is None else operand(x)
    axis = one_axis(axis or 0, x.ndim)
    if isinstance(repeats, int | np.integer | dims.Symbol):
        repeats = as_size(repeats, "the count")
        spread = broadcast_to(expand_dims(x, axis + 1), (*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]))
        return reshape(spread, replaced(x.shape, axis, x.shape[axis] * repeats))
    if not is_integer(operand(repeats)):
        raise ol.OploomError(f"the counts must be integers, got {operand(repeats).dtype}")
    counts = astype(broadcast_to(operand(repeats), x.shape[axis]), np.int64)
    positions = count_up(counts, size=dims.data_size())
    return take(x, searchsorted(cumulative_sum(counts), positions, side="right"), axis=axis)


def roll(x: ol.Operand, /, shift: int | Sequence[int], *, axis: int | Sequence[int] | None = None) -> ol.Var:
    """The elements moved along the given axes, or the flattened array, with those that fall off coming round."""
    x = operand(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, axis=0), x.shape)
    if np.size(shift) != np.size(axis) and 1 not in (np.size(shift), np.size(axis)):
        raise ol.OploomError(f"roll needs one shift, or one for each axis; got {shift} and {axis}")
    for by, along in np.broadcast(shift, axis):
        size, by = x.shape[along := one_axis(along, x.ndim)], integer(by, "a shift")
        kept = size - by + dims.maximum(size, 1) * (by // dims.maximum(size, 1))
        x = concat([slice_axis(x, along, kept, size - kept), slice_axis(x, along, 0, kept)], axis=along)
    return unchanged(x)


def diff(
    x: ol.Operand, /, *, axis: int = -1, n: int = 1, prepend: ol.Operand | None = None, append: ol.Operand | None = None
) -> ol.Var:
    """The `n`-th differences of neighbours along an axis."""
    x = operand(x)
    axis = one_axis(axis, x.ndim)
    if n < 0:
        raise ol.OploomError(f"the order of diff cannot be negative, got {n}")
    parts = [operand(part) for part in ([prepend, x, append] if n else [x]) if part is not None]
    x = concat([part if part.ndim else broadcast_to(part, replaced(x.shape, axis, 1)) for part in parts], axis=axis)
    for _ in range(n):
        size = dims.maximum(x.shape[axis] - 1, 0)
        before, after = slice_axis(x, axis, 0, size), slice_axis(x, axis, x.shape[axis] - size, size)
        x = after != before if x.dtype == bool else after - before
    return x


def pad(
    x: ol.Operand,
    /,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: float = 0,
) -> ol.Var:
    """As NumPy's. `pad_width` is one width, one `(before, after)` pair, or a pair for each axis."""
    x = operand(x)
    try:
        widths = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).tolist()
    except ValueError:
        raise ol.OploomError(
            f"cannot pad {ol.Spec.of(x)} by {pad_width}: give a (before, after) for each axis"
        ) from None
    widths = [[as_size(width, "padding") for width in pair] for pair in widths]
    padded = [axis for axis, pair in enumerate(widths) if not dims.same(tuple(pair), (0, 0))]
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ol.OploomError(f"the mode of pad is constant, edge, reflect, symmetric or wrap; got {mode!r}")
    if not padded:
        return unchanged(x)
    if mode == "constant":
        low, high = zip(*widths, strict=True)
        return pad_op(x, low=low, high=high, steps=(1,) * x.ndim, value=constant_values)  # type: ignore[no-any-return]
    for axis in padded:
        (before, after), n = widths[axis], x.shape[axis]
        period = {"reflect": dims.maximum(2 * n - 2, 1), "symmetric": 2 * n}.get(mode, n)
        index = arange(before + n + after) - before
        index = minimum(maximum(index, 0), n - 1) if mode == "edge" else remainder(index, period)
        x = take(x, where(index < n, index, period - (mode == "symmetric") - index), axis=axis)
    return x
