"""Making arrays from nothing. As in NumPy, the default dtypes are float64 and int64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_integer, promoted
from oploom.internal import as_array, current_trace, from_producer

from .._base import Rng, Sample, array, as_dtype, as_size, check_device, operand
from .._elementwise import astype, where
from ._views import broadcast_to, reshape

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


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: str | None = None, copy: bool | None = None
) -> ol.Var:
    """`obj` as a variable while a function is traced, and as an array otherwise."""
    check_device(device)
    if current_trace() is None and not isinstance(obj, ol.Var | dims.Symbol):
        new: Any = as_array(array(obj, dtype))
        return np.asarray(from_producer(obj) if copy is False else new, new.dtype, copy=copy)  # type: ignore[return-value]
    made = _traced(obj, dtype)
    return made if copy is False or (isinstance(obj, ol.Var | np.ndarray) and not copy) else writable(made)


def writable(x: ol.Var) -> ol.Var:
    """A variable that stands for new memory, so `x[key] = values` can mean what it does in NumPy."""
    return ol.Var(x.block, x.name, writable=True) if isinstance(x, ol.Var) else x


def _traced(obj: Any, dtype: DTypeLike | None) -> ol.Var:
    if isinstance(obj, ol.Var | dims.Symbol):
        x = operand(obj)
        return astype(x, x.dtype if dtype is None else dtype)
    if isinstance(obj, list | tuple) and any(isinstance(x, ol.Var | dims.Symbol) for x in ol.tree.leaves(obj)):
        strong = [x.dtype for x in ol.tree.leaves(obj) if hasattr(x, "dtype") and not getattr(x, "weak", False)]
        weak = [
            operand(x).dtype.type(0).item()
            for x in ol.tree.leaves(obj)
            if not hasattr(x, "dtype") or getattr(x, "weak", False)
        ]
        rows = (asarray(x, dtype=promoted(*strong, *weak) if dtype is None else dtype) for x in obj)
        return ol.op("math.concat")([reshape(x, (1, *x.shape)) for x in rows], axis=0)  # type: ignore[no-any-return]
    return ol.op("core.constant")(value=array(obj, dtype))  # type: ignore[no-any-return]


def arange(
    start: Dim | float,
    /,
    stop: Dim | float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> ol.Var:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to `start`."""
    check_device(device)
    first: Any = 0 if stop is None else start
    extent = (start if stop is None else stop) - first
    if step == 0:
        raise ol.OploomError("the step of arange cannot be 0")
    if any(isinstance(value, ol.Var) for value in (extent, step)):
        raise ol.OploomError("the length of arange cannot depend on a traced value; use `start + step * arange(count)`")
    if isinstance(extent, dims.Symbol) and isinstance(step, int):
        count = extent if stop is None and step == 1 else dims.maximum(-(-extent // step), 0)
    elif not math.isfinite(extent / step):
        raise ol.OploomError(f"arange needs a finite range, got {extent} in steps of {step}")
    else:
        count = max(math.ceil(extent / step), 0)
    values: ol.Var = iota(size=count)
    values = values if isinstance(step, int) and step == 1 else values * step
    values = values if isinstance(first, int) and first == 0 else values + first
    return writable(astype(values, dtype or (np.float64 if isinstance(extent, float) else values.dtype)))


def full(
    shape: Dim | Sequence[Dim], fill_value: ol.Operand, *, dtype: DTypeLike | None = None, device: str | None = None
) -> ol.Var:
    """An array of that shape with every element `fill_value`."""
    return writable(broadcast_to(asarray(fill_value, dtype=dtype, device=device), shape))


def zeros(shape: Dim | Sequence[Dim], *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """An array of zeros."""
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Dim | Sequence[Dim], *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """An array of ones."""
    return full(shape, 1.0, dtype=dtype, device=device)


def full_like(
    x: ol.Operand, /, fill_value: ol.Operand, *, dtype: DTypeLike | None = None, device: str | None = None
) -> ol.Var:
    """An array with the shape and dtype of `x`, with every element `fill_value`."""
    x = operand(x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


def zeros_like(x: ol.Operand, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """Zeros with the shape and dtype of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: ol.Operand, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """Ones with the shape and dtype of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty(shape: Dim | Sequence[Dim], *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """An array whose values are not specified."""
    return zeros(shape, dtype=dtype, device=device)


def empty_like(x: ol.Operand, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> ol.Var:
    """An array with the shape and dtype of `x`, whose values are not specified."""
    return zeros_like(x, dtype=dtype, device=device)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> ol.Var:
    """The array that a DLPack producer on the CPU holds."""
    return asarray(x, device=device, copy=copy)


def _diagonals(rows: Dim, columns: Dim) -> ol.Var:
    """Which diagonal each element of a matrix is on."""
    return arange(columns) - reshape(arange(rows), (rows, 1))


def eye(
    n_rows: Dim, n_cols: Dim | None = None, /, *, k: int = 0, dtype: DTypeLike | None = None, device: str | None = None
) -> ol.Var:
    """Ones on diagonal `k`, and zeros elsewhere."""
    rows, columns = (as_size(n, "the size of eye") for n in (n_rows, n_rows if n_cols is None else n_cols))
    return writable(astype(_diagonals(rows, columns) == k, as_dtype(dtype), device=device))


def _triangle(x: ol.Var, sign: int, k: int) -> ol.Var:
    if x.ndim < 2:
        raise ValueError("a triangle needs a matrix, or a stack of them")
    return where(sign * (_diagonals(x.shape[-2], x.shape[-1]) - k) >= 0, x, x.dtype.type(0))


def _triangle_samples(rng: Rng) -> list[Sample]:
    return [(rng.normal(size=(2, 3, 4)), {"k": k}) for k in (-1, 0, 2)]


@ol.composite(samples=_triangle_samples, reference=np.tril)
def tril(x: ol.Var, *, k: int = 0) -> ol.Var:
    """`x` with zeros above diagonal `k`."""
    return _triangle(x, -1, k)


@ol.composite(samples=_triangle_samples, reference=np.triu)
def triu(x: ol.Var, *, k: int = 0) -> ol.Var:
    """`x` with zeros below diagonal `k`."""
    return _triangle(x, 1, k)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: Dim,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> ol.Var:
    """`num` evenly spaced values from `start` to `stop`."""
    index, gaps = arange(as_size(num, "the number of values"), device=device), dims.maximum(num - endpoint, 1)
    values = where(index == gaps, stop, index * ((stop - start) / gaps) + start)
    dtype = as_dtype(promoted(values, np.float64) if dtype is None else dtype)
    return writable(astype(values // 1 if is_integer(dtype) else values, dtype))


def meshgrid(*arrays: ol.Operand, indexing: Literal["xy", "ij"] = "xy") -> tuple[ol.Var, ...]:
    """Coordinate arrays from vectors. With `xy`, the first two axes are swapped, as x runs along a row."""
    if indexing not in ("xy", "ij"):
        raise ol.OploomError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    xs, axes = list(map(operand, arrays)), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [xs[axis].size for axis in axes]
    lines = (reshape(x, [x.size if a == axis else 1 for a in range(len(xs))]) for x, axis in zip(xs, axes, strict=True))
    return tuple(broadcast_to(line, shape) for line in lines)
