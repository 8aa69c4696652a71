"""How a symbol behaves as a Python integer.

Whole arithmetic gives symbols. While a plan is made, comparisons are answered under guards. Code that was written for
numbers must never see a difference, so if it asks for anything more, the symbol's value is fixed and it gets that.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._base import OploomError, caller_expects_numbers
from .._plugins import namespace
from ._deciding import deciding

_LARGEST_POWER = 8
Binary = Callable[[Any, Any], Any]


def is_dim(value: object) -> bool:
    return isinstance(value, (LikeInt, int, np.integer))


def _is_number(value: object) -> bool:
    return isinstance(value, (LikeInt, numbers.Number, np.generic, np.ndarray))


def _binary(function: Binary, on_dims: Binary | None = None, *, reflected: bool = False) -> Binary:
    """`on_dims` is for two dimensions. What that cannot express is computed by the program, as from a Python number."""

    def method(self: LikeInt, other: Any) -> Any:
        is_whole = on_dims is not None and (type(other) is int or isinstance(other, LikeInt))
        if not is_whole and _is_number(other) and (number := self._number_for_caller()) is not None:
            other = int(other) if isinstance(other, LikeInt) else other
            return function(other, number) if reflected else function(number, other)
        if on_dims is not None and is_dim(other):
            return on_dims(other, self) if reflected else on_dims(self, other)
        if not is_dim(other) and not isinstance(other, float) and not hasattr(other, "dtype"):
            return NotImplemented  # A list is then repeated, through `__index__`.
        var = namespace().asarray(self)
        var.weak = True
        return function(other, var) if reflected else function(var, other)

    return method


def _both(function: Binary, on_dims: Binary | None = None) -> tuple[Binary, Binary]:
    return _binary(function, on_dims), _binary(function, on_dims, reflected=True)


def _as_number(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(int(self), *others)


def _comparison(function: Binary, on_dims: Binary) -> Binary:
    def method(self: LikeInt, other: Any) -> Any:
        if is_dim(other):
            return on_dims(self, other)
        return function(int(self), other) if _is_number(other) and self._is_known() else NotImplemented

    return method


class LikeInt:
    __slots__ = ()
    __array_ufunc__ = None
    _text: str
    substitute: Callable[[Mapping[str, int]], Any]
    _plus: Callable[[Any], Any]
    _times: Callable[[Any], Any]
    _traced_at: Callable[[], dict[str, int]]
    _divided: Binary

    __add__ = __radd__ = _binary(operator.add, lambda a, b: a._plus(b))
    __sub__, __rsub__ = _both(operator.sub, lambda a, b: a + -b)
    __mul__ = __rmul__ = _binary(operator.mul, lambda a, b: a._times(b))
    __floordiv__ = _binary(operator.floordiv, lambda a, b: a._divided(a, b))
    __rfloordiv__ = _binary(operator.floordiv, lambda a, b: b._divided(a, b), reflected=True)
    __mod__, __rmod__ = _both(operator.mod, lambda a, b: a - b * (a // b))
    __divmod__, __rdivmod__ = _both(divmod, lambda a, b: (a // b, a % b))
    __truediv__, __rtruediv__ = _both(operator.truediv)
    _power, __rpow__ = _both(operator.pow)

    __eq__ = _comparison(operator.eq, lambda a, b: a._decided("is_zero", a - b))
    __ne__ = _comparison(operator.ne, lambda a, b: not a._decided("is_zero", a - b))
    __lt__ = _comparison(operator.lt, lambda a, b: a._decided("is_negative", a - b))
    __ge__ = _comparison(operator.ge, lambda a, b: not a._decided("is_negative", a - b))
    __le__ = _comparison(operator.le, lambda a, b: a._decided("is_negative", a - b - 1))
    __gt__ = _comparison(operator.gt, lambda a, b: not a._decided("is_negative", a - b - 1))

    __and__ = __rand__ = _as_number(operator.and_)
    __or__ = __ror__ = _as_number(operator.or_)
    __xor__ = __rxor__ = _as_number(operator.xor)
    __lshift__, __rlshift__ = _as_number(operator.lshift), _as_number(lambda n, other: other << n)
    __rshift__, __rrshift__ = _as_number(operator.rshift), _as_number(lambda n, other: other >> n)
    __round__, __invert__ = _as_number(round), _as_number(operator.invert)

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and 0 < other <= _LARGEST_POWER and self._is_known():
            return self if other == 1 else self * self ** (other - 1)
        number = self._number_for_caller() if _is_number(other) else None
        return self._power(other) if number is None else number ** (int(other) if isinstance(other, LikeInt) else other)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return not self._decided("is_zero", self)

    def __index__(self) -> int:
        return int(self._decided("fixed", self))

    def __repr__(self) -> str:
        return self._text if (number := self._number_for_caller()) is None else repr(number)

    def __format__(self, spec: str) -> str:
        return format(self._text if (number := self._number_for_caller()) is None else number, spec)

    def __hash__(self) -> int:
        return hash(self._text if (number := self._number_for_caller()) is None else number)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(size, int)` asks this before it says no."""
        return type(self) if self._number_for_caller() is None else int

    def __getattr__(self, name: str) -> Any:
        """NumPy asks for `__array__` before it makes an array of objects."""
        if (name.startswith("_") and name != "__array__") or (number := self._number_for_caller()) is None:
            raise AttributeError(f"a symbolic dimension has no attribute {name!r}")
        return getattr(np.asarray(number) if name == "__array__" else number, name)

    def _number_for_caller(self) -> int | None:
        """Its value, if the method that asks was called by code that expects numbers."""
        has_value = deciding.get() is not None or self._traced_at()
        return int(self) if has_value and caller_expects_numbers() and self._is_known() else None

    def _is_known(self) -> bool:
        decider = deciding.get()
        return (decider is not None and decider.knows(self)) or _known_gap(self) is not None

    def _decided(self, question: str, gap: Any) -> Any:
        """The answer about `gap`, which is this symbol or its distance from another."""
        if (known := _known_gap(gap)) is None:
            raise OploomError(
                f"Python needs the value of the dimension '{self._text}', which is known only when the program runs. "
                "Use ops such as `where` instead of branching, or give this axis a fixed size."
            )
        if isinstance(known, LikeInt):
            return getattr(deciding.get(), question)(known)
        return {"is_zero": known == 0, "is_negative": known < 0, "fixed": known}[question]


def _known_gap(gap: Any) -> Any:
    """As a number, or with only names that the plan knows. A symbol that has outlived its trace keeps its value."""
    decider = deciding.get()
    if not isinstance(gap, LikeInt) or (decider is not None and decider.knows(gap)):
        return gap
    old = {name: value for name, value in gap._traced_at().items() if decider is None or name not in decider.values}
    return _known_gap(gap.substitute(old)) if old else None
