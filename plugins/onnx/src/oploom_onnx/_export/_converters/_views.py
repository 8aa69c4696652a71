"""The ops that rearrange elements without computing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim

from .._use import Converter, ExportedOp, node
from ._dtypes import modular

Ints = Sequence[int]


def _iota(op: ExportedOp, size: Dim) -> Any:
    return op.node("Range", np.int64(0), xp.asarray(size), np.int64(1))


def _flip(op: ExportedOp, x: ol.Var, axes: Ints) -> Any:
    return op.node("Slice", x, [-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes)) if axes else x


def _slice(op: ExportedOp, x: ol.Var, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Ints) -> Any:
    axes = [axis for axis in range(x.ndim) if not dims.same(sizes[axis], x.shape[axis])]
    ends = [starts[axis] + sizes[axis] * steps[axis] for axis in axes]
    return op.node("Slice", x, [starts[axis] for axis in axes], ends, axes, [steps[a] for a in axes]) if axes else x


def _concat(op: ExportedOp, xs: Sequence[ol.Var], axis: int) -> Any:
    return op.node("Concat", *xs, axis=axis) if len(xs) > 1 else xs[0]


def _pad(op: ExportedOp, x: ol.Var, low: Sequence[Dim], high: Sequence[Dim], steps: Ints, value: float) -> ol.Var:
    (out,), fill = op.outputs, xp.asarray(np.full((), value, x.dtype))
    if dims.same(x.size, 0):
        return xp.broadcast_to(fill, out.shape)
    for axis, step in enumerate(steps):
        if step > 1:  # Each element is followed by its gap, and the last gap is cut off.
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            gaps = [(0, (step - 1) * (other == axis + 1)) for other in range(x.ndim + 1)]
            spread = xp.pad(xp.expand_dims(x, axis=axis + 1), gaps, constant_values=value)
            x = xp.reshape(spread, (*before, x.shape[axis] * step, *after))
            sizes = (*before, out.shape[axis] - low[axis] - high[axis], *after)
            x = ol.op("math.slice")(x, starts=[0] * x.ndim, sizes=sizes, steps=[1] * x.ndim)
    if all(dims.same(width, 0) for width in (*low, *high)):
        return x
    x = modular(x)
    return xp.astype(node("Pad", x, [*low, *high], modular(fill), out=ol.Spec(out.shape, x.dtype)), out.dtype)


def _window_positions(count: Dim, size: Dim, step: int, dilation: int) -> ol.Var:
    return xp.reshape(xp.arange(count) * step, (count, 1)) + xp.arange(size) * dilation


def _windows(op: ExportedOp, x: ol.Var, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Var:
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        positions = _window_positions(op.outputs[0].shape[axis], size, step, dilation)
        x = xp.moveaxis(xp.take(x, positions, axis=axis), axis + 1, -1)
    return x


def _fold(op: ExportedOp, x: ol.Var, axes: Ints, lengths: Sequence[Dim], steps: Ints, dilations: Ints) -> ol.Var:
    for axis, length, step, dilation in reversed(list(zip(axes, lengths, steps, dilations, strict=True))):
        x = xp.moveaxis(x, (axis, -1), (0, 1))
        positions = _window_positions(x.shape[0], x.shape[1], step, dilation)
        x = xp.moveaxis(
            xp.scatter(xp.zeros((length, *x.shape[2:]), dtype=x.dtype), [positions], x, mode="add"), 0, axis
        )
    return x


CONVERTERS: dict[str, Converter] = {
    "math.iota": _iota,
    "math.permute_dims": lambda op, x, axes: op.node("Transpose", x, perm=axes) if axes else x,
    "math.broadcast_to": lambda op, x, shape: op.node("Expand", x, shape),
    "math.flip": _flip,
    "math.slice": _slice,
    "math.concat": _concat,
    "math.split": lambda op, x, sizes, axis: op.node("Split", x, sizes, axis=axis % x.ndim),
    "math.pad": _pad,
    "math.windows": _windows,
    "math.fold": _fold,
}
