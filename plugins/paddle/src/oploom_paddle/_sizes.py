"""Working out small tensors of sizes, such as a reshape's target, while the program is built."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims

_MOST_ELEMENTS = 256


def _cast(x: Any, *, dtype: np.dtype[Any]) -> Any:
    def cast(n: Any) -> Any:
        if not isinstance(n, dims.Symbol):
            return np.array(n).astype(dtype).item()
        if dtype.kind == "b":
            raise LookupError
        return n  # It stays whole, so a float that is computed from it is refused by the arithmetic below.

    return np.frompyfunc(cast, 1, 1)(x)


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


class Folder:
    def __init__(self, state: Mapping[str, ol.Array]) -> None:
        self._state = state
        self._indexed = Counter[ol.BlockDesc]()
        self._makers: dict[tuple[ol.BlockDesc, str], ol.OpDesc] = {}
        self._values: dict[tuple[ol.BlockDesc, str], Any] = {}

    def known(self, var: ol.Var) -> list[Any] | None:
        """The elements of a variable, as numbers and symbols, if it depends only on shapes and constants."""
        block = var.block
        self._makers.update(((block, n), op) for op in block.ops[self._indexed[block] :] for n in op.output_vars)
        self._indexed[block] = len(block.ops)
        try:
            return list(self._value(block, var.name).flat)
        except LookupError:
            return None

    def _value(self, block: ol.BlockDesc, name: str) -> Any:
        count = dims.size(block.spec(name).shape)
        if not isinstance(count, int) or count > _MOST_ELEMENTS:
            raise LookupError
        if (op := self._makers.get((block, name))) is None:
            return self._state[name].astype(object)
        if (block, name) not in self._values:
            result = _RULES[op.type](*(self._value(block, n) for n in op.input_vars), **op.attrs)
            result = result[op.output_vars.index(name)] if isinstance(result, list) else result
            self._values[block, name] = np.array(result, object)
        return self._values[block, name]
