"""Ops that make, rearrange and index tensors."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims

from ._node import Node, Results, converts
from ._proto import dtype_of

_FLOAT32 = 5
_NO_BOUND = 2**31 - 1


@converts("assign", "share_data", "rnn_memory_helper")
def _assign(node: Node) -> Results:
    return node["X"]


@converts("shape")
def _shape(node: Node) -> Results:
    sizes = [xp.asarray(size) for size in node["Input"].shape]
    return xp.astype(xp.stack(sizes), xp.int32) if sizes else xp.zeros(0, dtype=xp.int32)


def _filled(node: Node, shape: Any, dtype: np.dtype[Any]) -> ol.Var:
    if (given := node.get("ValueTensor")) is not None:
        return xp.broadcast_to(xp.astype(xp.reshape(given, ()), dtype), shape)
    value = node.attr("str_value", "") or node.attr("value", 0.0)  # the text is exact, and the number is float32
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdecimal() else float(value)
    with np.errstate(over="ignore"):
        return xp.broadcast_to(xp.asarray(np.array(value, dtype)), shape)


@converts("fill_constant")
def _fill_constant(node: Node) -> Results:
    shape = node.sizes("shape", "ShapeTensor", "ShapeTensorList", default=[])
    return _filled(node, shape, dtype_of(node.attr("dtype", _FLOAT32)))


@converts("fill_constant_batch_size_like")
def _fill_with_batch(node: Node) -> Results:
    shape = node.sizes("shape")
    shape[node.attr("output_dim_idx", 0)] = node["Input"].shape[node.attr("input_dim_idx", 0)]
    return _filled(node, shape, dtype_of(node.attr("dtype", _FLOAT32)))


@converts("fill_any_like", "fill_zeros_like")
def _fill_like(node: Node) -> Results:
    x, code = node["X"], node.attr("dtype", -1)
    return _filled(node, x.shape, x.dtype if code < 0 else dtype_of(code))


@converts("assign_value")
def _assign_value(node: Node) -> Results:
    names = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")
    values = [value for name in names for value in node.attr(name, [])]
    return xp.asarray(np.array(values, dtype_of(node.attr("dtype"))).reshape(node.attr("shape", [])))


@converts("range")
def _range(node: Node) -> Results:
    (start,), (end,), (step,) = (node.sizes(slot, slot) for slot in ("Start", "End", "Step"))
    return xp.arange(start, end, step, dtype=node["Start"].dtype)


@converts("reshape", "reshape2")
def _reshape(node: Node) -> Results:
    x, shape = node["X"], node.sizes("shape", "ShapeTensor", "Shape", default=[])
    return xp.reshape(x, [x.shape[axis] if dims.same(size, 0) else size for axis, size in enumerate(shape)])


@converts("flatten_contiguous_range")
def _flatten_range(node: Node) -> Results:
    shape = node["X"].shape or (1,)
    first, last = (node.attr(name, 1) % len(shape) for name in ("start_axis", "stop_axis"))
    return xp.reshape(node["X"], (*shape[:first], dims.size(shape[first : last + 1]), *shape[last + 1 :]))


@converts("flatten", "flatten2")
def _flatten(node: Node) -> Results:
    x, axis = node["X"], node.attr("axis", 1)
    return xp.reshape(x, (dims.size(x.shape[:axis]), dims.size(x.shape[axis:])))


@converts("unsqueeze", "unsqueeze2")
def _unsqueeze(node: Node) -> Results:
    x = node["X"]
    for axis in node.sizes("axes", "AxesTensorList", "AxesTensor"):
        x = xp.expand_dims(x, axis)
    return x


@converts("transpose", "transpose2")
def _transpose(node: Node) -> Results:
    return xp.permute_dims(node["X"], node.attr("axis"))


@converts("flip")
def _flip(node: Node) -> Results:
    return xp.flip(node["X"], axis=node.sizes("axis"))


@converts("roll")
def _roll(node: Node) -> Results:
    shifts, axes = node.sizes("shifts", "ShiftsTensor"), node.attr("axis", [])
    return xp.roll(node["X"], shifts, axis=axes) if axes else xp.roll(node["X"], shifts[0])


@converts("concat")
def _concat(node: Node) -> Results:
    return xp.concat(node.inputs("X"), axis=node.sizes("axis", "AxisTensor", default=0)[0])


@converts("stack")
def _stack(node: Node) -> Results:
    return {"Y": xp.stack(node.inputs("X"), axis=node.attr("axis", 0))}


def _along(x: ol.Var, axis: int, key: Any) -> ol.Var:
    return x[(*[slice(None)] * range(x.ndim)[axis], key)]


@converts("unstack", "unbind")
def _unstack(node: Node) -> Results:
    slot = "Y" if node.op.type == "unstack" else "Out"
    return {slot: [_along(node["X"], node.attr("axis", 0), i) for i in range(len(node.names(slot, output=True)))]}


@converts("split")
def _split(node: Node) -> Results:
    x, (axis,) = node["X"], node.sizes("axis", "AxisTensor", default=0)
    count = len(node.names("Out", output=True))
    sizes = node.sizes("sections", "SectionsTensorList", default=[]) or [x.shape[axis] // count] * count
    rest = x.shape[axis] - sum(size for size in sizes if not dims.same(size, -1))
    return {
        "Out": ol.op("math.split")(x, sizes=tuple(rest if dims.same(n, -1) else n for n in sizes), axis=axis % x.ndim)
    }


@converts("slice", "strided_slice")
def _slice(node: Node) -> Results:
    x, axes = node["Input"], node.attr("axes")
    starts, ends, steps = (
        node.sizes(name.lower(), f"{name}Tensor", f"{name}TensorList", default=[1] * len(axes))
        for name in ("Starts", "Ends", "Strides")
    )
    key: list[slice] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        dropped = axis in node.attr("decrease_axis", [])
        open_ended = isinstance(end, int) and (end >= _NO_BOUND or (dropped and (start, end) == (-1, 0)))
        open_ended = open_ended if step > 0 else dims.same(end, -1)  # going down, -1 is before the first element
        key[axis] = slice(start, None if open_ended else end, step)
    x = x[tuple(key)]
    return xp.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in node.attr("decrease_axis", [])])


@converts("gather")
def _gather(node: Node) -> Results:
    index = node["Index"]
    axis = node.sizes("axis", "Axis", default=0)[0]
    return xp.take(node["X"], xp.squeeze(index, 1) if index.ndim == 2 else index, axis=axis)


@converts("index_select")
def _index_select(node: Node) -> Results:
    return xp.take(node["X"], node["Index"], axis=node.attr("dim", 0))


@converts("gather_nd")
def _gather_nd(node: Node) -> Results:
    x, index = node["X"], node["Index"]
    if (count := int(index.shape[-1])) > x.ndim:
        raise ol.OploomError(f"its index names {count} axes, but its input is {x.spec}")
    return x[tuple(index[..., axis] for axis in range(count))]


@converts("expand_v2")
def _expand(node: Node) -> Results:
    x, shape = node["X"], node.sizes("shape", "Shape", "expand_shapes_tensor")
    return xp.broadcast_to(x, [x.shape[i - len(shape)] if dims.same(n, -1) else n for i, n in enumerate(shape)])


@converts("tile")
def _tile(node: Node) -> Results:
    return xp.tile(node["X"], node.sizes("repeat_times", "RepeatTimes", "repeat_times_tensor"))


@converts("tril_triu")
def _triangle(node: Node) -> Results:
    return (xp.tril if node.attr("lower", True) else xp.triu)(node["X"], k=node.attr("diagonal", 0))


@converts("pad")
def _pad(node: Node) -> Results:
    widths = node.attr("paddings")
    return xp.pad(
        node["X"], list(zip(widths[::2], widths[1::2], strict=True)), constant_values=node.attr("pad_value", 0)
    )


@converts("pad3d")
def _pad3d(node: Node) -> Results:
    left, right, top, bottom, front, back = node.sizes("paddings", "Paddings")
    widths = [(0, 0), (front, back), (top, bottom), (left, right)]
    widths.insert(1 if node.attr("data_format", "NCDHW") == "NCDHW" else 4, (0, 0))
    modes: Any = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    return xp.pad(node["X"], widths, node.choice("mode", modes, "constant"), constant_values=node.attr("value", 0.0))
