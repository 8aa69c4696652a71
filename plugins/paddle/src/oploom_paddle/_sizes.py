"""Working out small tensors of sizes, such as a reshape's target, while the program is built."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims

_MOST_ELEMENTS = 256


def _cast(x: Any, *, dtype: np.dtype[Any]) -> Any:
    # A symbol stays whole, so a float that is computed from one is refused by the arithmetic below.
    return np.frompyfunc(lambda n: n if isinstance(n, dims.Symbol) else np.array(n).astype(dtype).item(), 1, 1)(x)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Any:
    def checked(a: Any, b: Any) -> Any:
        if {type(a), type(b)} == {dims.Symbol, float}:
            raise LookupError
        if isinstance(result := function(a, b), int) and result.bit_length() > 64:
            raise LookupError  # The program's integer wraps round, where Python's would grow without bound.
        return result

    return np.frompyfunc(checked, 2, 1, identity=None)


_MULTIPLY = _arithmetic(operator.mul)


def _slice(x: Any, *, starts: Any, sizes: Any, steps: Any) -> Any:
    return x[
        tuple(slice(start, start + size * step, step) for start, size, step in zip(starts, sizes, steps, strict=True))
    ]


_RULES: dict[str, Callable[..., Any]] = {
    "core.constant": lambda *, value: value,
    "core.dim_value": lambda *, value: value,
    "core.identity": lambda x: x,
    "core.narrow": _cast,
    "math.astype": _cast,
    "math.reshape": lambda x, *, shape: x.reshape(shape),
    "math.broadcast_to": lambda x, *, shape: np.broadcast_to(x, shape),
    "math.slice": _slice,
    "math.concat": lambda *xs, axis: np.concatenate(xs, axis),
    "math.split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "math.take": lambda x, indices, *, axis: np.take(x, indices.astype(np.int64), axis),
    "math.prod": lambda x, *, axis, dtype, keepdims: _MULTIPLY.reduce(x, axis, keepdims=keepdims, initial=1),
    "math.add": _arithmetic(operator.add),
    "math.subtract": _arithmetic(operator.sub),
    "math.multiply": _MULTIPLY,
    "math.floor_divide": _arithmetic(operator.floordiv),
    "math.remainder": _arithmetic(operator.mod),
    "math.maximum": _arithmetic(dims.maximum),
    "math.minimum": _arithmetic(dims.minimum),
}


def known_values(var: ol.Var, state: dict[str, ol.Array]) -> list[Any] | None:
    """The elements of a variable, as numbers and symbols, if it depends only on shapes and constants."""
    makers = {name: op for op in var.block.ops for name in op.output_vars}

    @functools.cache
    def value(name: str) -> Any:
        count = dims.size(var.block.spec(name).shape)
        if not isinstance(count, int) or count > _MOST_ELEMENTS:
            raise LookupError
        if name not in makers:
            return state[name].astype(object)
        op = makers[name]
        result = _RULES[op.type](*map(value, op.input_vars), **op.attrs)
        return np.array(result[op.output_vars.index(name)] if isinstance(result, list) else result, object)

    try:
        return list(value(var.name).flat)
    except LookupError:
        return None
