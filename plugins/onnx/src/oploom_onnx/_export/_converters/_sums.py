"""Reductions, running totals and products of matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_float

from .._use import Converter, ExportedOp, node
from ._dtypes import at_least_32_bits, from_ordered, modular, ordered

Axes = int | tuple[int, ...] | None


def _reduced(op_type: str, x: ol.Var, axes: Sequence[int]) -> ol.Var:
    out = ol.Spec((size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype)
    return node(op_type, x, list(axes), out=out, keepdims=0)  # type: ignore[no-any-return]


def _reduce(op: ExportedOp, x: ol.Var, function: str, axes: Sequence[int]) -> ol.Var:
    if not axes:
        return x
    if dims.same(x.size, 0):
        return xp.full(op.outputs[0].shape, function == "prod", dtype=x.dtype)
    if x.dtype == bool:
        if function in ("sum", "max"):
            return _reduced("ReduceSum", modular(x), axes) > 0
        return _reduced("ReduceSum", modular(~x), axes) == 0
    if function in ("max", "min"):
        extreme = from_ordered(_reduced(f"Reduce{function.capitalize()}", ordered(x), axes), x.dtype)
        return xp.where(xp.any(xp.isnan(x), axis=tuple(axes)), np.nan, extreme) if is_float(x) else extreme
    if is_float(x):
        return xp.astype(_reduced(f"Reduce{function.capitalize()}", at_least_32_bits(x), axes), x.dtype)
    return _reduce_integers(x, function, axes, op.outputs[0].shape)


def _reduce_integers(x: ol.Var, function: str, axes: Sequence[int], shape: Sequence[Dim]) -> ol.Var:
    """ONNX Runtime's `ReduceSum` and `ReduceProd` round large integers, and saturate where NumPy wraps."""
    count = dims.size(x.shape[axis] for axis in axes)
    rows = xp.reshape(xp.moveaxis(x, axes, range(len(axes))), (count, dims.size(shape)))
    if function == "sum":
        return xp.reshape(xp.ones((1, count), dtype=x.dtype) @ rows, shape)
    product, _ = xp.scan(lambda total, row: (total * row, None), xp.ones(rows.shape[1:], dtype=x.dtype), rows)
    return xp.reshape(product, shape)


def _listed(axis: Axes, x: ol.Var) -> list[int]:
    return [a % x.ndim for a in (range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis])]


def _sum(op: ExportedOp, x: ol.Var, axis: Axes, dtype: Any, keepdims: bool) -> Any:
    out, axes = op.outputs[0], _listed(axis, x)
    exact = out.dtype.name in ("float32", "float64") or (x.dtype.itemsize <= 2 and out.dtype == np.int64)
    if not exact or not axes or dims.same(x.size, 0):
        return None
    return op.node("ReduceSum", xp.astype(x, out.dtype), axes, keepdims=int(keepdims))


def _mean(op: ExportedOp, x: ol.Var, axis: Axes, keepdims: bool) -> Any:
    axes = _listed(axis, x)
    count = dims.size(x.shape[a] for a in axes)
    if x.dtype.name not in ("float32", "float64") or not axes or not isinstance(count, int) or not count:
        return None  # `ReduceMean` of nothing is undefined, not NaN.
    return op.node("ReduceMean", x, axes, keepdims=int(keepdims))


def _sum_to(op: ExportedOp, x: ol.Var, shape: tuple[Dim, ...]) -> ol.Var:
    """Whether a symbolic size is 1, and was broadcast, shows only when the model runs."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    for axis, size in enumerate(padded):
        if not dims.same(size, x.shape[axis]) and not dims.same(size, 1):
            spec = ol.Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
            # The sum is put in front of the elements, and the slice takes either the one or the others.
            both = xp.concat([xp.sum(x, axis=axis, dtype=x.dtype, keepdims=True), x], axis=axis)
            start = dims.minimum(dims.maximum(size - 1, 0), 1)
            x = node("Slice", both, [start], [start + size], [axis], out=spec)
    axes = tuple(axis for axis, size in enumerate(padded) if not dims.same(size, x.shape[axis]))
    return xp.reshape(xp.sum(x, axis=axes, dtype=x.dtype, keepdims=True), shape)


def _cumulate(op: ExportedOp, x: ol.Var, function: str, axis: int) -> ol.Var:
    if function == "sum":
        wide = at_least_32_bits(modular(x))
        return xp.astype(node("CumSum", wide, np.int64(axis), out=wide.spec), x.dtype)
    rows = xp.moveaxis(x, axis, 0)
    _, products = xp.scan(lambda total, row: (total * row,) * 2, xp.ones(rows.shape[1:], dtype=x.dtype), rows)
    return xp.moveaxis(products, 0, axis)


def _contract(op: ExportedOp, a: ol.Var, b: ol.Var, subscripts: str) -> ol.Var:
    left, right, out = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch, summed = [c for c in out if c in left and c in right], [c for c in left if c not in out]
    rows, columns = [c for c in out if c not in right], [c for c in out if c not in left]

    def matrices(x: ol.Var, labels: str, down: list[str], across: list[str]) -> ol.Var:
        groups = [*([c] for c in batch), down, across]
        x = xp.permute_dims(x, [labels.index(c) for group in groups for c in group])
        return modular(xp.reshape(x, [dims.size(sizes[c] for c in group) for group in groups]))

    if any(dims.same(sizes[c], 0) for c in summed):
        return xp.zeros(op.outputs[0].shape, dtype=a.dtype)
    first, second = matrices(a, left, rows, summed), matrices(b, right, summed, columns)
    product = node("MatMul", first, second, out=ol.Spec((*first.shape[:-1], second.shape[-1]), first.dtype))
    order = batch + rows + columns
    product = xp.reshape(xp.astype(product, a.dtype), [sizes[c] for c in order])
    return xp.permute_dims(product, [order.index(c) for c in out])


def _matmul(op: ExportedOp, a: ol.Var, b: ol.Var) -> Any:
    dtype = op.outputs[0].dtype
    if not is_float(dtype) or min(a.ndim, b.ndim) < 2 or dims.same(a.shape[-1], 0):
        return None
    return op.node("MatMul", xp.astype(a, dtype), xp.astype(b, dtype))


CONVERTERS: dict[str, Converter] = {
    "math.reduce": _reduce,
    "math.sum": _sum,
    "math.mean": _mean,
    "math.sum_to": _sum_to,
    "math.cumulate": _cumulate,
    "math.contract": _contract,
    "math.matmul": _matmul,
}
