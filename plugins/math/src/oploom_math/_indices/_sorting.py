"""Sorting. It is always stable, and NaN counts as the largest value."""

from typing import Any

import numpy as np

import oploom as ol

from .._base import Rng, Sample, logical, one_axis, operand, real, whole
from .._shapes import flip, moveaxis, slice_axis
from ._gather import take_along_axis


def _order(x: Any, descending: bool = False) -> Any:
    def line(values: Any) -> Any:
        keys = [(np.isnan(value), np.nan_to_num(value)) for value in values]
        return np.array(sorted(range(len(values)), key=keys.__getitem__, reverse=descending), np.int64)

    return np.apply_along_axis(line, -1, x)


@ol.kernel(
    "x[...,n] -> out[...,n]:int64",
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
    return np.argsort(x, kind="stable").astype(np.int64, copy=False)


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


@ol.composite(
    name="top_k",
    outputs=["values", "indices"],
    samples=lambda rng: [(real(rng, (3, 7)), {"k": 2})],
    reference=lambda x, k: (np.sort(x)[:, : -k - 1 : -1], np.argsort(-x)[:, :k]),
)
def top_k_op(x: ol.Var, *, k: ol.dims.Dim, axis: int = -1, largest: bool = True) -> tuple[ol.Var, ol.Var]:
    """The `k` largest or smallest elements along an axis, best first, and their indices."""
    axis = one_axis(axis, x.ndim)
    if ol.dims.is_known(k) and (k < 0 or (ol.dims.is_known(size := x.shape[axis]) and k > size)):
        raise ValueError(f"k must be from 0 to the size of the axis, {x.shape[axis]}; got {k}")
    indices = slice_axis(argsort(x, axis=axis, descending=largest), axis, 0, k)
    return take_along_axis(x, indices, axis=axis), indices


def top_k(x: ol.Operand, k: ol.dims.Dim, /, *, axis: int = -1, largest: bool = True) -> tuple[ol.Var, ol.Var]:
    """The `k` largest or smallest elements along an axis, best first, and their indices. Of ties, the first wins."""
    return top_k_op(operand(x), k=k, axis=axis, largest=largest)
