"""Symbolic sizes as ONNX arithmetic on the shapes of the inputs."""

import ast
import itertools
from collections.abc import Sequence

import numpy as np

import oploom as ol
from oploom.dims import Dim

from ._graph import Graph

_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}


def vector(graph: Graph, sizes: Sequence[Dim]) -> str:
    """An int64 vector of the sizes."""
    parts = []
    for fixed, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
        if fixed:
            parts.append(graph.constant(np.array(list(run), np.int64)))
        else:
            parts += [_computed(graph, ast.parse(str(size), mode="eval").body) for size in run]
    if len(parts) > 1:
        return graph.add("Concat", *parts, axis=0)
    return parts[0] if parts else graph.constant(np.zeros(0, np.int64))


def scalar(graph: Graph, size: Dim) -> str:
    if isinstance(size, int):
        return graph.constant(np.array(size, np.int64))
    return graph.add("Squeeze", vector(graph, [size]), vector(graph, [0]))


def reshaped(graph: Graph, value: str, shape: Sequence[Dim]) -> str:
    fixed = [size for size in shape if isinstance(size, int)]
    if len(fixed) >= len(shape) - 1 and all(fixed):
        return graph.add("Reshape", value, vector(graph, [size if isinstance(size, int) else -1 for size in shape]))
    return graph.add("Reshape", value, vector(graph, shape), allowzero=1)


def _computed(graph: Graph, expression: ast.expr) -> str:
    """A size, from the text that it prints as, as a vector of one element."""
    match expression:
        case ast.Constant(value=int(value)):
            return vector(graph, [value])
        case ast.UnaryOp(operand=ast.Constant(value=int(value))):
            return vector(graph, [-value])
        case ast.Name(id=name):
            if name not in graph.axes:
                raise ol.OploomError(f"cannot export the program: no input has an axis of size {name!r}")
            holder, axis = graph.axes[name]
            return graph.add("Shape", holder, start=axis, end=axis + 1)
        case ast.BinOp(left=left, op=op, right=right):
            a, b = _computed(graph, left), _computed(graph, right)
            if isinstance(op, ast.FloorDiv):  # `Div` truncates, but `Mod` has the divisor's sign
                return graph.add("Div", graph.add("Sub", a, graph.add("Mod", a, b)), b)
            return graph.add(_OPERATORS[type(op)], a, b)
        case ast.Call(func=ast.Name(id=function), args=[left, right]):
            a, b = _computed(graph, left), _computed(graph, right)
            if function == "broadcast":
                return graph.add("Where", graph.add("Equal", a, vector(graph, [1])), b, a)
            return graph.add({"max": "Max", "min": "Min"}[function], a, b)
    raise ol.OploomError(f"cannot export the size {ast.unparse(expression)}")
