"""Reading dimensions and shapes back from the text that they print as."""

import ast
import operator
from collections.abc import Callable

from .._base import MAX_RANK, OploomError, check_size, too_complex_a_size
from ._symbol import Dim, Symbol, broadcast, maximum, minimum, total

_OPERATORS: dict[type[ast.operator], Callable[[Dim, Dim], Dim]] = {
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_FUNCTIONS = {"max": maximum, "min": minimum, "broadcast": broadcast}


def parse_dim(text: str) -> Dim:
    if len(shape := parse_shape(text)) != 1:
        raise OploomError(f"expected one dimension, got {text!r}")
    return shape[0]


def parse_shape(text: str) -> tuple[Dim, ...]:
    """Read dimensions as they are printed, with commas between them. The text is parsed, never evaluated."""

    def read(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return value
            case ast.Constant(value=None):
                return Symbol("_")
            case ast.Name(id=name):
                return Symbol(name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                parts = []
                while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):  # as deep as it is long
                    parts.append(read(node.right) * (1 if isinstance(node.op, ast.Add) else -1))
                    node = node.left
                return total([read(node), *parts])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(left), read(right))
            case ast.Call(func=ast.Name(id=name), args=[a, b]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](read(a), read(b))
        raise SyntaxError

    check_size(characters=len(text) // MAX_RANK)
    try:
        listed = ast.parse(f"[{text.replace('?', '_')}]", mode="eval").body
        return tuple(map(read, listed.elts if isinstance(listed, ast.List) else [listed]))
    except (RecursionError, MemoryError):  # Python's parser raises either for deep nesting.
        raise too_complex_a_size() from None
    except (SyntaxError, ZeroDivisionError, ValueError):
        raise OploomError(
            f"{text[:200]!r} is not a shape; a dimension is a size, a name, `?`, or e.g. '2*batch + 1'"
        ) from None
