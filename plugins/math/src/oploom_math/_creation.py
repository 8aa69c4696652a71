"""Making arrays from nothing. As in NumPy, the default dtypes are float64 and int64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from ._common import operand
from ._scalar import astype
from ._views import broadcast_to

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@ol.kernel(
    lambda *, size: ol.Spec([size], np.int64),
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [({"size": 19},), ({"size": 0},)],
    reference=lambda size: np.array(range(size), np.int64),
)
def iota(*, size: Dim) -> ol.Array:
    """0, 1, ... up to `size`, as int64."""
    return np.arange(int(size), dtype=np.int64)


def asarray(obj: Any, /, *, dtype: DTypeLike | None = None, copy: bool | None = None) -> ol.Var:
    """`obj` as a variable while a function is traced, and as an array otherwise."""
    if isinstance(obj, ol.Var | dims.Symbol):
        x = operand(obj)
        return astype(x, x.dtype if dtype is None else dtype)
    return ol.op("core.constant")(value=np.asarray(obj, dtype))  # type: ignore[no-any-return]


def arange(
    start: Dim | float, /, stop: Dim | float | None = None, step: float = 1, *, dtype: DTypeLike | None = None
) -> ol.Var:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to `start`."""
    first: Any = 0 if stop is None else start
    extent = (start if stop is None else stop) - first
    if step == 0:
        raise ol.OploomError("the step of arange cannot be 0")
    if isinstance(extent, dims.Symbol) and isinstance(step, int):
        count = extent if stop is None and step == 1 else dims.maximum(-(-extent // step), 0)
    else:
        count = max(math.ceil(extent / step), 0)
    values: ol.Var = iota(size=count)
    values = values if isinstance(step, int) and step == 1 else values * step
    values = values if isinstance(first, int) and first == 0 else values + first
    return astype(values, dtype or (np.float64 if isinstance(extent, float) else values.dtype))


def full(shape: Dim | Sequence[Dim], fill_value: ol.Operand, *, dtype: DTypeLike | None = None) -> ol.Var:
    """An array of that shape with every element `fill_value`."""
    return broadcast_to(asarray(fill_value, dtype=dtype), shape)


def zeros(shape: Dim | Sequence[Dim], *, dtype: DTypeLike | None = None) -> ol.Var:
    """An array of zeros."""
    return full(shape, 0.0, dtype=dtype)


def ones(shape: Dim | Sequence[Dim], *, dtype: DTypeLike | None = None) -> ol.Var:
    """An array of ones."""
    return full(shape, 1.0, dtype=dtype)


def full_like(x: ol.Operand, /, fill_value: ol.Operand, *, dtype: DTypeLike | None = None) -> ol.Var:
    """An array with the shape and dtype of `x`, with every element `fill_value`."""
    x = operand(x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)


def zeros_like(x: ol.Operand, /, *, dtype: DTypeLike | None = None) -> ol.Var:
    """Zeros with the shape and dtype of `x`."""
    return full_like(x, 0, dtype=dtype)


def ones_like(x: ol.Operand, /, *, dtype: DTypeLike | None = None) -> ol.Var:
    """Ones with the shape and dtype of `x`."""
    return full_like(x, 1, dtype=dtype)
