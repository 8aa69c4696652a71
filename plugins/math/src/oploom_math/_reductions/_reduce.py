"""Reductions: the primitive `reduce`, and the statistics built on it."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import computed_in, is_complex, is_inexact, part_of, promoted

from .._base import (
    Axes,
    Draw,
    Rng,
    Sample,
    all_axes,
    check_axes,
    check_real,
    imaginary,
    inside_unit,
    logical,
    one_axis,
    real,
    shifted,
    whole,
)
from .._elementwise import (
    accumulated,
    astype,
    conjugated,
    exp,
    floating,
    imag_op,
    isfinite,
    isnan,
    log1p,
    real_op,
    sqrt,
    where,
)
from .._shapes import arange, broadcast_to, reshape
from ._cumulative import product_of_others

Function = Literal["sum", "prod", "max", "min"]
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_LONGEST_NARROW_SUM = 32


def _reduced(x: ol.Spec, *, function: Function, axes: tuple[int, ...]) -> ol.Spec:
    check_axes(axes, x.ndim)
    if function in ("max", "min"):
        check_real(x)
    if function in ("max", "min") and builtins.any(dims.same(x.shape[axis], 0) for axis in axes):
        raise ValueError(f"an empty axis has no {function}")
    return ol.Spec((size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)


def kept(reduced: ol.Var, x: ol.Var, axes: Sequence[int]) -> ol.Var:
    """A reduction of `x` with its reduced axes put back, at size 1."""
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _reduce_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var, function: Function, axes: tuple[int, ...]) -> ol.Var:
    g = kept(out_grad, x, axes)
    if function == "sum":
        return broadcast_to(g, x.shape)
    if function == "prod":
        return g * conjugated(product_of_others(x, axes))
    ties = astype(x == kept(out, x, axes), x.dtype)
    return ties * (g / sum(ties, axis=axes, keepdims=True))


def _reduce_batch(batch: ol.Batch, x: ol.Var, function: Function, axes: tuple[int, ...]) -> Any:
    return reduce(x, function=function, axes=shifted(axes))


@ol.kernel(
    _reduced,
    grad=_reduce_grad,
    complex=True,
    vmap=_reduce_batch,
    samples=lambda rng: (
        [
            (draw(rng, (3, 2, 19)), {"function": function, "axes": axes})
            for function in _UFUNCS
            for draw, axes in [(inside_unit if function == "prod" else real, (0, 2)), (real, (1,)), (whole, (2,))]
        ]
        + [(imaginary(rng, (3, 5)), {"function": function, "axes": (1,)}) for function in ("sum", "prod")]
    ),
    reference=lambda x, function, axes: getattr(np, function)(x, axes),
)
def reduce(x: ol.Array, *, function: Function, axes: tuple[int, ...]) -> Any:
    """Combine the elements along `axes`, which are removed. The dtype stays; on bools, a sum is `any`."""
    wide: Any = computed_in(x)
    if function == "sum" and is_inexact(x) and math.prod(x.shape[axis] for axis in axes) > _LONGEST_NARROW_SUM:
        wide = promoted(x, np.float64)  # Across rows NumPy adds one term after another, which drifts.
    return _UFUNCS[function].reduce(x, axes, wide).astype(x.dtype, copy=False)


def _reduce(x: ol.Var, function: Function, axis: Axes, keepdims: bool) -> ol.Var:
    axes = all_axes(axis, x.ndim)
    out: ol.Var = reduce(x, function=function, axes=axes)
    return kept(out, x, axes) if keepdims else out


def over_axes(*draws: Draw, empty: bool = False) -> Callable[[Rng], list[Sample]]:
    cases: list[tuple[Any, dict[str, Any]]] = [
        ((3, 7), {}),
        ((3, 19), {"axis": -1}),
        ((3, 2, 5), {"axis": (0, 2), "keepdims": True}),
        ((), {}),
        ((2, 0) if empty else (0, 2), {"axis": 1}),
    ]
    return lambda rng: [(draw(rng, shape), attrs) for draw in draws for shape, attrs in cases]


@ol.composite(samples=over_axes(real, whole, logical, empty=True), reference=np.sum)
def sum(x: ol.Var, *, axis: Axes = None, dtype: np.dtype[Any] | None = None, keepdims: bool = False) -> ol.Var:
    """The sum over the given axes, or all of them."""
    return _reduce(accumulated(x, dtype), "sum", axis, keepdims)


@ol.composite(samples=over_axes(real, logical, empty=True), reference=np.prod)
def prod(x: ol.Var, *, axis: Axes = None, dtype: np.dtype[Any] | None = None, keepdims: bool = False) -> ol.Var:
    """The product over the given axes, or all of them."""
    return _reduce(accumulated(x, dtype), "prod", axis, keepdims)


@ol.composite(samples=over_axes(whole, empty=True), reference=np.count_nonzero)
def count_nonzero(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """How many elements are not zero."""
    return sum(astype(x, bool), axis=axis, keepdims=keepdims)


def _logsumexp_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var, axis: Axes) -> ol.Var:
    g, total = (kept(value, x, all_axes(axis, x.ndim)) for value in (out_grad, out))
    return g * exp(x - where(total == -np.inf, 0, total))  # so a row that is all -inf gets 0, not NaN


@ol.composite(
    grad=_logsumexp_grad,
    samples=over_axes(real),
    reference=lambda x, **attrs: np.log(np.sum(np.exp(x), **attrs)),
)
def logsumexp(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """`log(sum(exp(x)))`, without overflow."""
    x, dtype = _for_statistics(floating(x))
    shift = sum(x, axis=axis, keepdims=True) if dims.same(x.size, 0) else max(x, axis=axis, keepdims=True)
    shift = where(isfinite(shift), shift, 0)
    # The largest terms are exactly 1. Left in the sum, they would round away what the tiny ones add.
    ones = astype(x - shift == 0, x.dtype)
    rest, count = (sum(terms, axis=axis, keepdims=keepdims) for terms in (exp(x - shift) - ones, ones))
    total = log1p(rest + (count - 1))
    return astype(total + reshape(shift, total.shape), dtype)


@ol.composite(samples=over_axes(real, whole, logical), reference=np.max)
def max(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """The largest element, or NaN if there is one. Ties share the gradient equally."""
    return _reduce(x, "max", axis, keepdims)


@ol.composite(samples=over_axes(real, whole, logical), reference=np.min)
def min(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """The smallest element, or NaN if there is one. Ties share the gradient equally."""
    return _reduce(x, "min", axis, keepdims)


@ol.composite(samples=over_axes(logical, whole, empty=True), reference=np.any)
def any(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """Whether any element is true."""
    return _reduce(astype(x, bool), "sum", axis, keepdims)


@ol.composite(samples=over_axes(logical, whole, empty=True), reference=np.all)
def all(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """Whether every element is true."""
    return ~any(~astype(x, bool), axis=axis, keepdims=keepdims)


def _count(x: ol.Var, axis: Axes) -> Dim:
    return dims.size(x.shape[a] for a in all_axes(axis, x.ndim))


def _for_statistics(x: ol.Var) -> tuple[ol.Var, np.dtype[Any]]:
    """`x` in a dtype that can hold its sums, and the dtype of the result."""
    dtype = x.dtype if is_inexact(x) else np.dtype(np.float64)
    return astype(x, computed_in(dtype)), dtype


@ol.composite(samples=over_axes(real, whole), reference=np.mean)
def mean(x: ol.Var, *, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """The average over the given axes, or all of them."""
    x, dtype = _for_statistics(x)
    return astype(sum(x, axis=axis, keepdims=keepdims) / _count(x, axis), dtype)


def _spread_samples(rng: Rng) -> list[Sample]:
    return [
        (real(rng, (3, 7)),),
        (real(rng, (3, 19)), {"axis": -1, "correction": 1.0}),
        (whole(rng, 9),),
        (imaginary(rng, 9),),
    ]


@ol.composite(samples=_spread_samples, reference=np.var)
def var(x: ol.Var, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> ol.Var:
    """The variance: the sum of squared deviations, over the count less `correction`."""
    x, dtype = _for_statistics(x)
    deviation = x - mean(x, axis=axis, keepdims=True)
    freedom = astype(_count(x, axis) - correction, part_of(x))
    total = sum(squared_size(deviation), axis=axis, keepdims=keepdims)
    return astype(total / where(freedom < 0, 0, freedom), part_of(dtype))


def squared_size(x: ol.Var) -> ol.Var:
    """`abs(x) ** 2`, smooth at 0."""
    return squared_size(real_op(x)) + squared_size(imag_op(x)) if is_complex(x) else x * x


def root(squares: ol.Var) -> ol.Var:
    """The square root of a sum of squares, with slope 0 at 0."""
    return where(squares == 0, 0, sqrt(where(squares == 0, 1, squares)))


@ol.composite(samples=_spread_samples, reference=np.std)
def std(x: ol.Var, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> ol.Var:
    """The standard deviation, with slope 0 where it is 0."""
    x, dtype = _for_statistics(x)
    return astype(root(var(x, axis=axis, correction=correction, keepdims=keepdims)), part_of(dtype))


def positions(x: ol.Var, axis: int) -> ol.Var:
    """Each element's index along one axis, in a shape that broadcasts against `x`."""
    return reshape(arange(x.shape[axis]), [size if a == axis else 1 for a, size in enumerate(x.shape)])


def _first_extreme(x: ol.Var, function: Function, axis: int | None, keepdims: bool) -> ol.Var:
    if axis is None:
        return reshape(_first_extreme(reshape(x, -1), function, 0, False), [1] * (x.ndim * keepdims))
    axis = one_axis(axis, x.ndim)
    found = (x == _reduce(x, function, axis, True)) | isnan(x)
    return min(where(found, positions(x, axis), x.shape[axis]), axis=axis, keepdims=keepdims)


def _search_samples(rng: Rng) -> list[Sample]:
    nans = np.array([1, np.nan, 3, np.nan])
    return [(real(rng, (3, 7)),), (whole(rng, (3, 19)), {"axis": -1, "keepdims": True}), (nans, {"axis": 0})]


@ol.composite(samples=_search_samples, reference=np.argmax)
def argmax(x: ol.Var, *, axis: int | None = None, keepdims: bool = False) -> ol.Var:
    """The index of the first largest element, or of the first NaN."""
    return _first_extreme(x, "max", axis, keepdims)


@ol.composite(samples=_search_samples, reference=np.argmin)
def argmin(x: ol.Var, *, axis: int | None = None, keepdims: bool = False) -> ol.Var:
    """The index of the first smallest element, or of the first NaN."""
    return _first_extreme(x, "min", axis, keepdims)


def _summed_to(x: ol.Spec, *, shape: tuple[Dim, ...]) -> ol.Spec:
    for a, b in zip(dims.broadcast_shapes(shape, x.shape), x.shape, strict=True):
        dims.unify(a, b, f"the shape {dims.format_shape(shape)}, once broadcast, and that of the input")
    return ol.Spec(shape, x.dtype)


@ol.composite(
    name="sum_to",
    shape=_summed_to,
    grad=lambda x, out_grad: broadcast_to(out_grad, x.shape),
    complex=True,
    samples=lambda rng: [(real(rng, (2, 3, 4)), {"shape": (3, 1)})],
    reference=lambda x, shape: x.sum(axis=(0, 2)).reshape(shape),
)
def sum_to_op(x: ol.Var, *, shape: tuple[Dim, ...]) -> ol.Var:
    """The adjoint of `broadcast_to`. Which axes it sums is settled when a plan is made."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if not dims.same(padded[axis], x.shape[axis]))
    return reshape(_reduce(x, "sum", axes, False), shape)
