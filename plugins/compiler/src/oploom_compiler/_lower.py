"""From a block of primitives to a graph of nodes. This is the only place that knows the primitives by name."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import oploom as ol

from ._graph import Graph, constant_value
from ._layout import Layout, row_major
from ._nodes import Argument, Call, DType, Gather, Iota, Node, Output, Piece, Product, Reduction
from ._rewrite import CONTROL_FLOW, is_control_flow
from ._simplify import COPIES

_COMPARISONS = ("equal", "not_equal", "less", "less_equal")
_ALONG_LINES = ("math.cumulate", "math.sort_order")
_LARGEST_UNROLLED_POWER = 4


@dataclass(frozen=True)
class Target:
    """What a device generates code for. Any other op becomes a call to its kernel."""

    device: ol.Device
    functions: Collection[str]
    dtypes: Collection[DType]

    def generates(self, op_type: str) -> bool:
        family, _, name = op_type.partition(".")
        return op_type in (*_RULES, *_ALONG_LINES, *COPIES, *CONTROL_FLOW) or (
            family == "math" and name in self.functions
        )


class Value(NamedTuple):
    node: Node
    shape: tuple[int, ...]


class Use(NamedTuple):
    """One op being lowered."""

    graph: Graph
    inputs: list[Value]
    shape: tuple[int, ...]
    dtype: DType
    source: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def strided(self, strides: Sequence[int], offset: int = 0) -> Node:
        return self.graph.view(self.inputs[0].node, Layout.of(self.shape, strides, offset))

    def broadcast(self, value: Value, shape: Sequence[int] | None = None) -> Node:
        shape = self.shape if shape is None else shape
        strides = [stride * (size > 1) for size, stride in zip(value.shape, row_major(value.shape), strict=True)]
        return self.graph.view(value.node, Layout.of(shape, [0] * (len(shape) - len(strides)) + strides))

    def fill(self, value: Any) -> Node:
        return self.graph.fill(value, self.size, self.dtype)

    def sum_of_one(self, node: Node) -> Node:
        """A sum starts from 0.0, so even with one term it never gives -0.0."""
        if node.dtype.kind != "f":
            return node
        return self.graph.map("add", node.dtype, node, self.graph.fill(0, node.size, node.dtype))

    def whole(self, node: Node) -> Piece:
        return Piece(node, Layout.identity(self.size))


def lower(block: ol.BlockDesc, target: Target) -> tuple[Graph, list[Node], list[Node]]:
    """The graph, its arguments and its results."""
    graph = Graph()
    shapes = {name: tuple(map(int, var.spec.shape)) for name, var in block.vars.items()}
    nodes: dict[str, Node] = {
        name: graph.add(Argument(math.prod(shapes[name]), block.spec(name).dtype, ())) for name in block.args
    }
    for op in block.ops:
        names, graph.origin = op.output_vars, op.origin
        generated = target.generates(op.type) and not target.device.has_kernel(op, block)
        supported = all(block.spec(name).dtype in target.dtypes for name in op.input_vars + names)
        whole_buffers = generated and (is_control_flow(op) or (supported and op.type in _ALONG_LINES))
        if generated and supported and op.type not in (*CONTROL_FLOW, *_ALONG_LINES):
            inputs = [Value(nodes[name], shapes[name]) for name in op.input_vars]
            source = block.describe(op) + (f"\n  at {op.origin}" if op.origin else "")
            use = Use(graph, inputs, shapes[names[0]], block.spec(names[0]).dtype, source)
            if (node := _primitive(use, op)) is not None:
                nodes[names[0]] = node
                continue
        slots = ol.op(op.type).schema.inputs
        read = tuple(nodes[name] for slot in slots if not slot.shape_only for name in op.inputs[slot.name])
        call = graph.add(Call(0, np.dtype(bool), read, op, block, whole_buffers))
        for position, name in enumerate(names):
            nodes[name] = graph.add(Output(math.prod(shapes[name]), block.spec(name).dtype, (call,), position))
    return graph, [nodes[name] for name in block.args], [nodes[name] for name in block.results]


def _primitive(use: Use, op: ol.OpDesc) -> Node | None:
    name = op.type.partition(".")[2]
    if name in ("gather", "scatter") and not use.inputs[0].node.size:
        return None  # Any index is out of range, and the kernel says so.
    if use.size == 0:
        return use.fill(0)
    return _RULES[op.type](use, **op.attrs) if op.type in _RULES else _scalar(use, name)


def _scalar(use: Use, function: str) -> Node | None:
    graph, dtypes = use.graph, [value.node.dtype for value in use.inputs]
    if function == "nextafter" and use.dtype == np.float16:
        return None  # Devices compute float16 in float32, whose neighbours are nearer.
    if function in _COMPARISONS:
        common = np.result_type(*dtypes)
        if common.kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
            return None  # int64 beside uint64, which no common dtype compares exactly
        dtypes = [common] * 2
    elif function != "astype":
        dtypes = [dtypes[0], use.dtype, use.dtype] if function == "where" else [use.dtype] * len(dtypes)
    inputs = [use.broadcast(Value(graph.cast(v.node, t), v.shape)) for v, t in zip(use.inputs, dtypes, strict=True)]
    if function == "pow":
        return _power(use, *inputs)
    return graph.cast(inputs[0], use.dtype) if function == "astype" else graph.map(function, use.dtype, *inputs)


def _power(use: Use, base: Node, exponent: Node) -> Node | None:
    known = constant_value(exponent)
    if known is not None and known in range(_LARGEST_UNROLLED_POWER + 1) and use.dtype != np.float16:
        multiply = functools.partial(use.graph.map, "multiply", use.dtype)
        return functools.reduce(multiply, [base] * int(known), use.fill(1))
    if known == 0.5 and use.inputs[1].node.size == 1 and use.dtype != np.float16:
        return use.graph.map("sqrt", use.dtype, base)  # As in NumPy. It differs from C's pow at -0.0 and -inf.
    # A negative power of an integer is an error, which the kernel raises.
    return use.graph.map("pow", use.dtype, base, exponent) if use.dtype.kind == "f" else None


def _accumulate(use: Use) -> Node:
    return functools.reduce(functools.partial(use.graph.map, "add", use.dtype), (value.node for value in use.inputs))


def _permute(use: Use, axes: Sequence[int]) -> Node:
    return use.strided([row_major(use.inputs[0].shape)[axis] for axis in axes])


def _flip(use: Use, axes: Sequence[int]) -> Node:
    strides = row_major(use.shape)
    offset = sum((use.shape[axis] - 1) * strides[axis] for axis in axes)
    return use.strided([-stride if axis in axes else stride for axis, stride in enumerate(strides)], offset)


def _region(outer: Sequence[int], sizes: Sequence[int], starts: Sequence[int], steps: Sequence[int]) -> Layout:
    strides = row_major(outer)
    offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
    return Layout.of(sizes, [step * stride for step, stride in zip(steps, strides, strict=True)], offset)


def _slice(use: Use, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]) -> Node:
    return use.graph.view(use.inputs[0].node, _region(use.inputs[0].shape, sizes, starts, steps))


def _pad(use: Use, low: Sequence[int], high: Sequence[int], steps: Sequence[int], value: float) -> Node:
    (x,) = use.inputs
    if x.node.size in (0, use.size):
        return x.node if x.node.size else use.fill(value)
    return use.graph.assemble(
        use.size, [use.whole(use.fill(value)), Piece(x.node, _region(use.shape, x.shape, low, steps))]
    )


def _concat(use: Use, axis: int) -> Node:
    pieces, start, strides = [], 0, row_major(use.shape)
    for x in use.inputs:
        if x.node.size:
            pieces.append(Piece(x.node, Layout.of(x.shape, strides, start * strides[axis])))
        start += x.shape[axis]
    return use.graph.assemble(use.size, pieces)


def _window_strides(
    shape: Sequence[int], axes: Sequence[int], steps: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    strides, along = row_major(shape), dict(zip(axes, steps, strict=True))
    within = [strides[axis] * dilation for axis, dilation in zip(axes, dilations, strict=True)]
    return [stride * along.get(axis, 1) for axis, stride in enumerate(strides)] + within


def _windows(use: Use, axes: Sequence[int], sizes: Any, steps: Sequence[int], dilations: Sequence[int]) -> Node:
    return use.strided(_window_strides(use.inputs[0].shape, axes, steps, dilations))


def _fold(use: Use, axes: Sequence[int], lengths: Any, steps: Sequence[int], dilations: Sequence[int]) -> Node:
    (x,) = use.inputs
    layout = Layout.of(x.shape, _window_strides(use.shape, axes, steps, dilations))
    if x.node.size == use.size and (back := layout.inverse()) is not None:
        return use.graph.view(use.sum_of_one(x.node), back)  # The windows tile the array exactly.
    return use.graph.assemble(use.size, [use.whole(use.fill(0)), Piece(x.node, layout, add=True)])


def _reduce(use: Use, function: str, axes: Sequence[int]) -> Node:
    (x,) = use.inputs
    if not x.node.size:
        return use.fill(function == "prod")
    if x.node.size == use.size:
        return use.sum_of_one(x.node) if function == "sum" else x.node
    strides = iter(row_major(use.shape))
    layout = Layout.of(x.shape, [0 if axis in axes else next(strides) for axis in range(len(x.shape))])
    wide = _for_sums(use.dtype)
    return use.graph.cast(
        use.graph.shared(Reduction, use.size, wide, (use.graph.cast(x.node, wide),), function, layout), use.dtype
    )


def _for_sums(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _contract(use: Use, subscripts: str) -> Node:
    graph, wide = use.graph, _for_sums(use.dtype)
    *terms, out = subscripts.replace("->", ",").split(",")
    sizes = dict(zip("".join(terms), use.inputs[0].shape + use.inputs[1].shape, strict=True))
    if 0 in sizes.values():
        return use.fill(0)
    operands = list(zip(terms, (graph.cast(value.node, wide) for value in use.inputs), strict=True))
    # The operand with the output's last free axis gives the columns, so that the result is usually in order.
    free = [c for c in out if sizes[c] > 1 and subscripts.count(c) == 2]
    (left, a), (right, b) = operands[::-1] if free and free[-1] in terms[0] else operands
    batch, summed = [c for c in out if c in left and c in right], [c for c in left if c not in out]
    rows, columns = [c for c in out if c not in right], [c for c in out if c not in left]

    def ordered(node: Node, labels: Sequence[str], order: Sequence[str]) -> Node:
        strides = dict(zip(labels, row_major([sizes[c] for c in labels]), strict=True))
        return graph.view(node, Layout.of([sizes[c] for c in order], [strides.get(c, 0) for c in order]))

    counts = [math.prod(sizes[c] for c in group) for group in (batch, rows, columns, summed)]
    if counts[3] == 1 or counts[1] == counts[2] == 1 or wide.kind == "b":
        # With no reuse to tile for, a fused multiply and sum is faster than a matrix product.
        product = graph.map("multiply", wide, ordered(a, left, [*out, *summed]), ordered(b, right, [*out, *summed]))
        if counts[3] == 1:
            return graph.cast(use.sum_of_one(product), use.dtype)
        layout = Layout.of([use.size, counts[3]], [1, 0])
        return graph.cast(graph.shared(Reduction, use.size, wide, (product,), "sum", layout), use.dtype)
    inputs = ordered(a, left, batch + rows + summed), ordered(b, right, batch + summed + columns)
    return graph.cast(
        ordered(graph.shared(Product, use.size, wide, inputs, *counts), batch + rows + columns, out), use.dtype
    )


def _indices(use: Use, indices: Sequence[Value], shape: Sequence[int]) -> list[Node]:
    """Each index, for every element of the gathered `shape`."""
    trailing = (1,) * (len(use.inputs[0].shape) - len(indices))
    return [use.broadcast(Value(index.node, index.shape + trailing), shape) for index in indices]


def _gather(use: Use) -> Node:
    x, *indices = use.inputs
    inputs = (x.node, *_indices(use, indices, use.shape))
    return use.graph.shared(Gather, use.size, use.dtype, inputs, x.shape[: len(indices)], use.source)


def _scatter(use: Use, mode: str) -> Node:
    x, *indices, updates = use.inputs
    if not updates.node.size:
        return x.node
    rest = math.prod(x.shape[len(indices) :])
    where = tuple(zip(_indices(use, indices, updates.shape), x.shape, row_major(x.shape), strict=False))
    piece = Piece(updates.node, Layout.of([updates.node.size // rest, rest], [0, 1]), mode == "add", where)
    return use.graph.assemble(use.size, [use.whole(x.node), piece], use.source)


_RULES: dict[str, Callable[..., Node]] = {
    "core.constant": lambda use, value: use.graph.constant(value),
    "core.dim_value": lambda use, value: use.fill(value),
    "core.zeros_like": lambda use: use.fill(0),
    "core.ones_like": lambda use: use.fill(1),
    "core.accumulate": _accumulate,
    "math.iota": lambda use, size: use.graph.shared(Iota, size, use.dtype, ()),
    "math.reshape": lambda use, shape: use.inputs[0].node,
    "math.broadcast_to": lambda use, shape: use.broadcast(use.inputs[0]),
    "math.permute_dims": _permute,
    "math.flip": _flip,
    "math.slice": _slice,
    "math.pad": _pad,
    "math.concat": _concat,
    "math.windows": _windows,
    "math.fold": _fold,
    "math.reduce": _reduce,
    "math.contract": _contract,
    "math.gather": _gather,
    "math.scatter": _scatter,
}
