"""The scalar primitives on single elements of a shape computation.

An element is a number, a dimension, a ratio of two dimensions, or a `Runtime`. A truth value is 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_float, is_integer, kind_of, limits_of


@dataclass(frozen=True, eq=False)
class Runtime:
    """An element that depends on the data: that of `var` at a flat `index`, times `scale`, plus `offset`."""

    var: ol.Var
    index: int
    scale: int = 1
    offset: int = 0

    @property
    def source(self) -> tuple[ol.BlockDesc, str, int, int]:
        """Elements with one source differ only by their offsets."""
        return self.var.block, self.var.name, self.index, self.scale


@dataclass(frozen=True, eq=False)
class Ratio:
    """The denominator is positive."""

    top: Dim
    bottom: Dim = 1


@dataclass(frozen=True, eq=False)
class _Inexact:
    """A positive float that may just miss the whole number that its ratio is, as 100 times 0.53 does in float32."""

    ratio: Ratio
    sides: set[str]


class _Pair(NamedTuple):
    """Two ratios over one denominator."""

    a: Dim
    b: Dim
    bottom: Dim


def _ratio(element: Any) -> Ratio:
    if not isinstance(element, float):
        return element if isinstance(element, Ratio) else Ratio(element + 0)
    # A scale of 0.7 is stored a little low, yet in floats 10 times it is 7.
    meant = Fraction(element).limit_denominator(4096)
    return Ratio(*(meant if np.float32(float(meant)) == np.float32(element) else Fraction(element)).as_integer_ratio())


def _errors(name: str, factors: Sequence[Any], dtype: np.dtype[Any]) -> set[str]:
    """On which sides of a whole number a float product or quotient can land, where that of the ratios is whole."""
    harmless, exact = Fraction(float(limits_of(dtype).eps)) / 4, [_ratio(factor) for factor in factors]
    for position, (factor, ratio, other) in enumerate(zip(factors, exact, exact[::-1], strict=True)):
        if _is_power_of_two(ratio.bottom) or (_is_power_of_two(other.top) and _is_power_of_two(other.bottom)):
            continue
        if not isinstance(factor, float) or not _is_power_of_two(other.bottom):
            return {"below", "above"}
        if abs(error := Fraction(factor) / Fraction(int(ratio.top), int(ratio.bottom)) - 1) > harmless:
            return {"below" if (error < 0) != ((name, position) == ("divide", 1)) else "above"}
    return set()


def _is_power_of_two(number: Dim) -> bool:
    return isinstance(number, int) and number.bit_count() == 1


def _pair(x: Ratio, y: Ratio) -> _Pair:
    if dims.same(x.bottom, y.bottom):
        return _Pair(x.top, y.top, x.bottom)
    return _Pair(x.top * y.bottom, y.top * x.bottom, x.bottom * y.bottom)


class Arithmetic:
    """On dimensions, with what is known of their signs."""

    def __init__(self) -> None:
        self.sizes: set[str] = set()
        """The text of each dimension that is some axis's size, and so cannot be negative whatever its form."""

    def is_size(self, dim: Dim) -> bool:
        """Whether it cannot be negative."""
        return repr(dim) in self.sizes or dims.same(dims.maximum(dim, 0), dim)

    def less(self, a: Dim, b: Dim) -> Dim:
        if self.is_size(a - b) or (self.is_size(a) and self.is_size(-b)):
            return 0
        return 1 if self.is_size(b) and self.is_size(-a - 1) else dims.minimum(dims.maximum(b - a, 0), 1)

    def maximum(self, a: Dim, b: Dim) -> Dim:
        return a if dims.same(self.less(a, b), 0) else b if dims.same(self.less(b, a), 0) else dims.maximum(a, b)

    def minimum(self, a: Dim, b: Dim) -> Dim:
        return b if dims.same(self.less(a, b), 0) else a if dims.same(self.less(b, a), 0) else dims.minimum(a, b)

    def apply(self, name: str, dtype: np.dtype[Any], *elements: Any) -> Any:
        """The result of the primitive `name`, which has that dtype, or None if it cannot be expressed."""
        if name == "where" and isinstance(elements[0], int):
            return elements[1] if elements[0] else elements[2]
        if isinstance(first := elements[0], _Inexact):
            fatal = "above" if name == "ceil" else "below"
            if (name in ("floor", "ceil") or (name == "astype" and is_integer(dtype))) and fatal not in first.sides:
                elements = (first.ratio,)
        if any(element is None or isinstance(element, Runtime | _Inexact) for element in elements):
            return _affine(name, dtype, *elements)
        if any(isinstance(element, float) and not math.isfinite(element) for element in elements):
            return None
        try:
            result = self._computed(name, dtype, *map(_ratio, elements))
        except ZeroDivisionError:
            return None
        if not isinstance(result, Ratio):
            return result
        if isinstance(result.top, int) and not is_float(dtype) and result.top.bit_length() > 64:
            return None  # The program's integer wraps round, where Python's would grow without bound.
        if name in ("multiply", "divide") and is_float(dtype) and (sides := _errors(name, elements, dtype)):
            if all(isinstance(element, int | float) for element in elements):
                return float(getattr(np, name)(*map(dtype.type, elements)))
            return _Inexact(result, sides) if self.is_size(result.top) else None
        if dims.same(result.top % result.bottom, 0):
            return result.top // result.bottom
        return result.top / result.bottom if isinstance(result.top, int) and isinstance(result.bottom, int) else result

    def _computed(self, name: str, dtype: np.dtype[Any], x: Ratio, *others: Ratio) -> Dim | Ratio | None:
        if name == "astype" and not is_float(dtype):
            negative = self.less(x.top, 0)
            return (
                negative + self.less(0, x.top)
                if kind_of(dtype) == "b"
                else (x.top + negative * (x.bottom - 1)) // x.bottom
            )
        if name == "where":
            pair = _pair(*others)
            return Ratio(pair.b + x.top * (pair.a - pair.b), pair.bottom)
        if name in _UNARY and not others:
            return _UNARY[name](self, x)
        if kind_of(dtype) == "b" and name in _LOGICAL:
            return _LOGICAL[name](x.top, *(y.top for y in others))
        if name == "multiply":
            return Ratio(x.top * others[0].top, x.bottom * others[0].bottom)
        return _BINARY[name](self, *_pair(x, others[0])) if name in _BINARY else None


def _affine(name: str, dtype: np.dtype[Any], x: Any, y: Any = None, *_: Any) -> Runtime | None:
    if name in ("add", "multiply") and isinstance(x, int):
        x, y = y, x
    if not isinstance(x, Runtime) or kind_of(x.var) != "i" or kind_of(dtype) != "i":
        return None
    if name in ("add", "subtract") and isinstance(y, int):
        return replace(x, offset=x.offset + (y if name == "add" else -y))
    if name == "multiply" and isinstance(y, int):
        return replace(x, scale=x.scale * y, offset=x.offset * y)
    return x if name == "astype" else None


_UNARY: dict[str, Callable[[Arithmetic, Ratio], Dim | Ratio]] = {
    "astype": lambda facts, x: x,
    "negative": lambda facts, x: Ratio(-x.top, x.bottom),
    "abs": lambda facts, x: x if facts.is_size(x.top) else Ratio(dims.maximum(x.top, -x.top), x.bottom),
    "sign": lambda facts, x: facts.less(0, x.top) - facts.less(x.top, 0),
    "floor": lambda facts, x: x.top // x.bottom,
    "ceil": lambda facts, x: (x.top + x.bottom - 1) // x.bottom,
}
_LOGICAL: dict[str, Callable[..., Dim]] = {
    "bitwise_invert": lambda a: 1 - a,
    "bitwise_and": dims.minimum,
    "bitwise_or": dims.maximum,
    "bitwise_xor": lambda a, b: a + b - 2 * a * b,
    "add": dims.maximum,
}
_BINARY: dict[str, Callable[[Arithmetic, Dim, Dim, Dim], Dim | Ratio | None]] = {
    "add": lambda facts, a, b, bottom: Ratio(a + b, bottom),
    "subtract": lambda facts, a, b, bottom: Ratio(a - b, bottom),
    "divide": lambda facts, a, b, bottom: (
        Ratio(a, b) if facts.is_size(b) else Ratio(-a, -b) if facts.is_size(-b) else None
    ),
    "floor_divide": lambda facts, a, b, bottom: a // b,
    "remainder": lambda facts, a, b, bottom: Ratio(a % b, bottom),
    "maximum": lambda facts, a, b, bottom: Ratio(facts.maximum(a, b), bottom),
    "minimum": lambda facts, a, b, bottom: Ratio(facts.minimum(a, b), bottom),
    "less": lambda facts, a, b, bottom: facts.less(a, b),
    "less_equal": lambda facts, a, b, bottom: 1 - facts.less(b, a),
    "not_equal": lambda facts, a, b, bottom: facts.less(a, b) + facts.less(b, a),
    "equal": lambda facts, a, b, bottom: 1 - facts.less(a, b) - facts.less(b, a),
}
SCALAR = {"where", "multiply", *_UNARY, *_LOGICAL, *_BINARY}
