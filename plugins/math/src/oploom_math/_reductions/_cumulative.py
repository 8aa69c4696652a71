"""Running sums and products: the primitive `cumulate`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_inexact, promoted

from .._base import Rng, Sample, check_axes, imaginary, logical, one_axis, real, replaced, whole
from .._control import scan
from .._elementwise import accumulated, conjugated
from .._shapes import concat, flip, full, moveaxis, reshape, slice_axis

Function = Literal["sum", "prod"]


def _cumulated(x: ol.Spec, *, function: Function, axis: int) -> ol.Spec:
    check_axes([axis], x.ndim)
    return x


def _with_initial(totals: ol.Var, function: Function, axis: int) -> ol.Var:
    return concat([full(replaced(totals.shape, axis, 1), function == "prod", dtype=totals.dtype), totals], axis=axis)


def _products_before(products: ol.Var, axis: int) -> ol.Var:
    return slice_axis(_with_initial(products, "prod", axis), axis, 0, products.shape[axis])


def _cumulate_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var, function: Function, axis: int) -> ol.Var:
    if function == "sum":
        return flip(cumulate(flip(out_grad, axis=axis), function="sum", axis=axis), axis=axis)

    def step(later: ol.Var, here: tuple[ol.Var, ol.Var]) -> tuple[ol.Var, ol.Var]:
        total = here[0] + later
        return total * here[1], total

    # Dividing the product by x would be shorter, but wrong where x is 0.
    lines = moveaxis(out_grad, axis, 0), moveaxis(conjugated(x), axis, 0)
    _, totals = scan(step, full(lines[1].shape[1:], 0, dtype=x.dtype), lines, reverse=True)
    return moveaxis(totals, 0, axis) * _products_before(conjugated(out), axis)


def _cumulate_batch(batch: ol.Batch, x: ol.Var, function: Function, axis: int) -> Any:
    return cumulate(x, function=function, axis=axis + 1)


@ol.kernel(
    _cumulated,
    grad=_cumulate_grad,
    complex=True,
    samples=lambda rng: [
        (x, {"function": function, "axis": 1})
        for function in ("sum", "prod")
        for x in (real(rng, (2, 4, 11)), np.array([[2.0, 0, 3, 0]]), whole(rng, (2, 5)), imaginary(rng, (2, 3)))
    ],
    vmap=_cumulate_batch,
    reference=lambda x, function, axis: np.stack(
        [getattr(x[:, : end + 1], function)(axis) for end in range(x.shape[axis])], axis
    ),
)
def cumulate(x: ol.Array, *, function: Function, axis: int) -> ol.Array:
    """The running sum or product along an axis, in the same dtype."""
    if function == "prod":
        return np.cumprod(x, axis, x.dtype)
    return np.cumsum(x, axis, promoted(x, np.float64) if is_inexact(x) else x.dtype).astype(x.dtype, copy=False)


def product_of_others(x: ol.Var, axes: Sequence[int]) -> ol.Var:
    """For each element, the product of the others along `axes`."""
    front = moveaxis(x, axes, range(len(axes)))
    line = reshape(front, (dims.size(front.shape[: len(axes)]), *front.shape[len(axes) :]))
    before, after = (_products_before(cumulate(v, function="prod", axis=0), 0) for v in (line, flip(line, axis=0)))
    return moveaxis(reshape(before * flip(after, axis=0), front.shape), range(len(axes)), axes)


def _running(x: ol.Var, function: Function, axis: int | None, dtype: Any, include_initial: bool) -> ol.Var:
    if axis is None and x.ndim > 1:
        raise ValueError("an axis is required for an array of more than one dimension")
    x = x if x.ndim else reshape(x, 1)
    axis = one_axis(axis or 0, x.ndim)
    totals: ol.Var = cumulate(accumulated(x, dtype), function=function, axis=axis)
    return _with_initial(totals, function, axis) if include_initial else totals


def _samples(rng: Rng) -> list[Sample]:
    return [
        (real(rng, 5),),
        (real(rng, (3, 4)), {"axis": -2, "include_initial": True}),
        (logical(rng, 4),),
        (real(rng, 0),),
    ]


@ol.composite(samples=_samples, reference=np.cumulative_sum)
def cumulative_sum(
    x: ol.Var, *, axis: int | None = None, dtype: np.dtype[Any] | None = None, include_initial: bool = False
) -> ol.Var:
    """The running sum along an axis."""
    return _running(x, "sum", axis, dtype, include_initial)


@ol.composite(samples=_samples, reference=np.cumulative_prod)
def cumulative_prod(
    x: ol.Var, *, axis: int | None = None, dtype: np.dtype[Any] | None = None, include_initial: bool = False
) -> ol.Var:
    """The running product along an axis."""
    return _running(x, "prod", axis, dtype, include_initial)
