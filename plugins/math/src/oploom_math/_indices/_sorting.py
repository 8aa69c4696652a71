"""Sorting. It is always stable, and NaN counts as the largest value."""

from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import computed_in, extremes, is_float

from .._base import Rng, Sample, check_real, logical, one_axis, operand, real, whole
from .._elementwise import isnan, where
from .._reductions import max, min
from .._shapes import arange, flip, moveaxis, pad_op, reshape, slice_axis
from ._gather import take_along_axis

_GROUP = 32


def _order(x: Any, descending: bool = False) -> Any:
    def line(values: Any) -> Any:
        keys = [(np.isnan(value), np.nan_to_num(value)) for value in values]
        return np.array(sorted(range(len(values)), key=keys.__getitem__, reverse=descending), np.int64)

    return np.apply_along_axis(line, -1, x)


def _positions(x: ol.Spec) -> ol.Spec:
    check_real(x)
    if not x.ndim:
        raise ValueError("a scalar has no axis to sort along")
    return ol.Spec(x.shape, np.int64)


@ol.kernel(
    _positions,
    vmap="leading",
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [
        (real(rng, (2, 37)),),
        (whole(rng, 50),),
        (logical(rng, 9),),
        (np.array([np.nan, 1, np.nan, -2]),),
    ],
    reference=_order,
)
def sort_order(x: ol.Array) -> ol.Array:
    """The indices that sort each line along the last axis, rising."""
    return np.argsort(x.astype(computed_in(x), copy=False), kind="stable").astype(np.int64, copy=False)


def _samples(rng: Rng) -> list[Sample]:
    return [(real(rng, (3, 7)),), (whole(rng, (30, 2)), {"axis": 0, "descending": True}), (real(rng, (2, 0)),)]


def _argsort_reference(x: Any, axis: int = -1, descending: bool = False) -> Any:
    return np.moveaxis(_order(np.moveaxis(x, axis, -1), descending), -1, axis)


@ol.composite(samples=_samples, reference=_argsort_reference)
def argsort(x: ol.Var, *, axis: int = -1, descending: bool = False, stable: bool = True) -> ol.Var:
    """The indices that sort along an axis. Equal elements keep their order."""
    lines = moveaxis(x, axis, -1)
    order = lines.shape[-1] - 1 - flip(sort_order(flip(lines, axis=-1)), axis=-1) if descending else sort_order(lines)
    return moveaxis(order, -1, axis)


@ol.composite(
    samples=_samples,
    reference=lambda x, axis=-1, descending=False: np.flip(np.sort(x, axis), axis if descending else ()),
)
def sort(x: ol.Var, *, axis: int = -1, descending: bool = False, stable: bool = True) -> ol.Var:
    """The elements in order along an axis."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def _top_spec(x: ol.Spec, *, k: Dim, largest: bool) -> ol.Spec:
    if dims.is_known(k) and (k < 0 or (dims.is_known(size := x.shape[-1]) and k > size)):
        raise ValueError(f"k must be from 0 to the size of the axis, {x.shape[-1]}; got {k}")
    return ol.Spec((*x.shape[:-1], k), np.int64)


def _top_samples(rng: Rng) -> list[Sample]:
    gaps = np.where(rng.random((2, 300)) < 0.99, np.nan, real(rng, (2, 300)))
    lines = real(rng, 5), whole(rng, (2, 9000)), logical(rng, 999), gaps, np.where(np.isnan(gaps), -np.inf, np.nan)
    return [(x, {"k": 2, "largest": largest}) for x in lines for largest in (True, False)]


@ol.composite(
    shape=_top_spec,
    vmap="leading",
    grad=ol.EmptyGradOpMaker,
    samples=_top_samples,
    reference=lambda x, k, largest: _order(x, largest)[..., :k],
)
def top_order(x: ol.Var, *, k: Dim, largest: bool) -> ol.Var:
    """The first `k` indices of each line's falling or rising order. They lie in the `k` groups whose best are best."""
    *rows, size = x.shape
    if not (dims.is_known(k) and dims.is_known(size)) or size < 4 * _GROUP * k or not k >= 1:
        return slice_axis(argsort(x, descending=largest), x.ndim - 1, 0, k)
    count, (low, high) = (size + _GROUP - 1) // _GROUP, extremes(x.dtype)
    worst = low if largest else np.nan if is_float(x) else high  # It comes last, and so loses ties too.
    spare = (0,) * len(rows) + (count * _GROUP - size,)
    padded = pad_op(x, low=(0,) * x.ndim, high=spare, steps=(1,) * x.ndim, value=worst)
    groups = reshape(padded, (*rows, count, _GROUP))
    if largest:
        best = max(groups, axis=-1)
    else:
        best = min(where(isnan(groups), high, groups), axis=-1) if is_float(x) else min(groups, axis=-1)
        best = where(min(isnan(groups), axis=-1), worst, best) if is_float(x) else best
    chosen = sort(top_order(best, k=k, largest=largest))
    places = reshape(chosen[..., None] * _GROUP + arange(_GROUP), (*rows, k * _GROUP))
    return take_along_axis(places, top_order(take_along_axis(padded, places), k=k, largest=largest))


@ol.composite(
    name="top_k",
    outputs=["values", "indices"],
    samples=lambda rng: [(real(rng, (3, 7)), {"k": 2})],
    reference=lambda x, k: (np.sort(x)[:, : -k - 1 : -1], np.argsort(-x)[:, :k]),
)
def top_k_op(x: ol.Var, *, k: Dim, axis: int = -1, largest: bool = True) -> tuple[ol.Var, ol.Var]:
    """The `k` largest or smallest elements along an axis, best first, and their indices."""
    axis = one_axis(axis, x.ndim)
    indices = moveaxis(top_order(moveaxis(x, axis, -1), k=k, largest=largest), -1, axis)
    return take_along_axis(x, indices, axis=axis), indices


def top_k(x: ol.Operand, k: Dim, /, *, axis: int = -1, largest: bool = True) -> tuple[ol.Var, ol.Var]:
    """The `k` largest or smallest elements along an axis, best first, and their indices. Of ties, the first wins."""
    return top_k_op(operand(x), k=k, axis=axis, largest=largest)
