"""Functions that NumPy's users reach for, and that the Array API lacks or spells otherwise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_complex, is_float, is_inexact, is_integer, limits_of, part_of, promoted

from .._base import one_axis, operand, unchanged
from .._elementwise import astype, complex_op, imag_op, isfinite, isnan, maximum, minimum, real_op, where
from .._indices._gather import gather
from .._indices._searching import searchsorted
from .._products._einsum import tensordot
from .._reductions._cumulative import cumulative_prod, cumulative_sum
from .._reductions._reduce import sum
from .._shapes._creation import arange
from .._shapes._manipulation import concat, moveaxis
from .._shapes._slicing import pad_op
from .._shapes._views import permute_dims, reshape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def concatenate(arrays: Sequence[ol.Operand], /, axis: int | None = 0) -> ol.Var:
    """`concat`."""
    return concat(arrays, axis=axis)


def transpose(x: ol.Operand, /, axes: Sequence[int] | None = None) -> ol.Var:
    """The axes in that order, or reversed."""
    return permute_dims(x, range(operand(x).ndim)[::-1] if axes is None else axes)


def swapaxes(x: ol.Operand, axis1: int, axis2: int, /) -> ol.Var:
    """Two axes in each other's place."""
    ndim = operand(x).ndim
    a, b = one_axis(axis1, ndim), one_axis(axis2, ndim)
    return permute_dims(x, [b if axis == a else a if axis == b else axis for axis in range(ndim)])


def ravel(x: ol.Operand, /) -> ol.Var:
    """The elements as a vector."""
    return reshape(x, operand(x).size)


def _running(function: Callable[..., ol.Var], x: ol.Operand, axis: int | None, dtype: Any) -> ol.Var:
    return function(ravel(x) if axis is None else x, axis=axis or 0, dtype=dtype)


def cumsum(x: ol.Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> ol.Var:
    """The running sum along an axis, or of the flattened array."""
    return _running(cumulative_sum, x, axis, dtype)


def cumprod(x: ol.Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> ol.Var:
    """The running product along an axis, or of the flattened array."""
    return _running(cumulative_prod, x, axis, dtype)


def dot(a: ol.Operand, b: ol.Operand, /) -> ol.Var:
    """The sum of products over the last axis of `a` and the last but one of `b`, or its only one."""
    if not operand(a).ndim or not operand(b).ndim:
        return ol.op("math.multiply")(a, b)  # type: ignore[no-any-return]
    return tensordot(a, b, axes=([-1], [max(operand(b).ndim - 2, 0)]))


def outer(a: ol.Operand, b: ol.Operand, /) -> ol.Var:
    """Each element of `a` times each of `b`, as a matrix."""
    return ravel(a)[:, None] * ravel(b)


def diagonal(x: ol.Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ol.Var:
    """The elements whose index along `axis2` is `offset` more than along `axis1`, in a new last axis."""
    x = moveaxis(x, (axis1, axis2), (0, 1))
    row, column = max(-offset, 0), max(offset, 0)
    along = arange(dims.maximum(dims.minimum(x.shape[0] - row, x.shape[1] - column), 0))
    return moveaxis(gather(x, [along + row, along + column]), 0, -1)


def trace(x: ol.Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> ol.Var:
    """The sum of a `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), axis=-1, dtype=dtype)


def diag(x: ol.Operand, /, k: int = 0) -> ol.Var:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal; `k` above the main one."""
    if (x := operand(x)).ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ol.OploomError(f"diag takes a vector or a matrix, got {ol.Spec.of(x)}")
    line, places = pad_op(x, low=(max(k, 0),), high=(max(-k, 0),), steps=(1,)), arange(x.shape[0] + abs(k))
    return where(places[:, None] + k == places, line, np.zeros((), x.dtype))


def one_hot(x: ol.Operand, /, count: Dim, *, axis: int = -1, dtype: DTypeLike = np.float32) -> ol.Var:
    """A new axis of `count` elements, with 1 at each class number. A number that is no class gives only zeros."""
    if not is_integer(x := operand(x)):
        raise ol.OploomError(f"one_hot takes integers, got {x.dtype}")
    return moveaxis(astype(x[..., None] == arange(count), dtype), -1, axis)


def nan_to_num(
    x: ol.Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> ol.Var:
    """With those in the place of NaN and the infinities, which by default become the largest finite values."""
    if is_complex(x := operand(x)):
        parts = (nan_to_num(part(x), nan=nan, posinf=posinf, neginf=neginf) for part in (real_op, imag_op))
        return complex_op(*parts)  # type: ignore[no-any-return]
    if not is_float(x):
        return unchanged(x)
    largest = float(limits_of(x).max)
    finite = where(x == np.inf, largest if posinf is None else posinf, x)
    return where(isnan(x), nan, where(x == -np.inf, -largest if neginf is None else neginf, finite))


def interp(
    x: ol.Operand, xp: ol.Operand, fp: ol.Operand, /, left: ol.Operand | None = None, right: ol.Operand | None = None
) -> ol.Var:
    """The line through the points `(xp, fp)` at each `x`, for rising `xp`. Outside them it is `left` or `right`."""
    exact = [part if is_float(part) else np.float64 for part in map(operand, (x, xp))]
    x, xp = (astype(part, promoted(*exact, np.float32)) for part in (x, xp))
    fp = astype(fp, promoted(operand(fp) if is_inexact(operand(fp)) else xp, np.float32))
    if xp.ndim != 1 or fp.ndim != 1 or dims.same(xp.size, 0):
        raise ol.OploomError(f"interp needs two vectors with some points, got {ol.Spec.of(xp)} and {ol.Spec.of(fp)}")
    ol.Spec.check_all([ol.Spec(xp.shape, fp.dtype)], [ol.Spec.of(fp)], "the values, one for each point,")
    after = minimum(searchsorted(xp, x, side="right"), xp.size - 1)
    before = maximum(after - 1, 0)
    start, end, low, high = (gather(values, [index]) for values in (xp, fp) for index in (before, after))
    inside = where((x < xp[0]) | (x > xp[-1]), start, x)
    share = astype((inside - start) / where(end == start, 1, end - start), part_of(fp))
    is_beside_infinity = (share == 0) & ~isfinite(high - low)
    line = low + where(is_beside_infinity, 0, high - low) * share
    line = where((x == end) & (end == start), high, line)
    return where(
        x < xp[0], fp[0] if left is None else left, where(x > xp[-1], fp[-1] if right is None else right, line)
    )
