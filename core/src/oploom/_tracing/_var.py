"""The stand-in for an array while a function is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._base import OploomError, suggest, user_line
from .._ir import BlockDesc
from .._plugins import namespace
from .._types import Array, Dim, DType, Shape, Spec, Symbol, _shapes

_UFUNC_NAMES = {"absolute": "abs", "power": "pow", "rint": "round"} | {
    name: f"bitwise_{name}" for name in ("invert", "left_shift", "right_shift")
}


def is_weak(value: object) -> bool:
    """Whether a value promotes as a Python scalar does, taking the dtype of the arrays that it meets."""
    return value.weak if isinstance(value, Var) else type(value) in (bool, int, float, complex, Symbol)


def _call(name: str, *operands: Any) -> Var:
    result: Var = getattr(namespace(), name)(*operands)
    return Var(result.block, result.name, weak=True) if all(map(is_weak, operands)) else result


def _unary(name: str) -> Callable[[Var], Var]:
    return lambda self: _call(name, self)


def _binary(name: str) -> Callable[[Var, Any], Var]:
    return lambda self, other: _call(name, self, other)


def _reflected(name: str) -> Callable[[Var, Any], Var]:
    return lambda self, other: _call(name, other, self)


def _augmented(name: str) -> Callable[[Var, Any], Var]:
    """As in JAX, `x += y` gives the name a new value, and changes nothing that another name refers to."""

    def method(self: Var, other: Any) -> Var:
        result = _call(name, self, other)
        return Var(result.block, result.name, writable=True) if self.writable else result

    return method


class Var:
    """A variable of the block being built. Its operators and indexing go to the array namespace, which adds ops.

    A `weak` one promotes as a Python number does, taking the dtype of the arrays that it meets. A `writable` one
    stands for new memory, and comes to name another variable when a part of it is assigned to.
    """

    __slots__ = ("block", "name", "weak", "writable")

    def __init__(self, block: BlockDesc, name: str, *, weak: bool = False, writable: bool = False) -> None:
        self.block, self.name, self.weak, self.writable = block, name, weak, writable

    @property
    def spec(self) -> Spec:
        return self.block.vars[self.name].spec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return _shapes.size(self.shape)

    @property
    def T(self) -> Var:
        """The axes in reverse order."""
        return _call("permute_dims", self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Var:
        """The last two axes swapped."""
        return _call("matrix_transpose", self)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version > namespace().__array_api_version__:
            raise OploomError(f"the array namespace follows the standard up to {namespace().__array_api_version__}")
        return namespace()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Var:
        """NumPy's operators and elementwise functions go to the namespace too."""
        name = _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
        if method != "__call__" or options or not hasattr(namespace(), name):
            self._has_no_value()
        return _call(name, *operands)

    def __getitem__(self, key: Any) -> Var:
        return _call("getitem", self, key)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a variable of rank 0 has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Var]:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        """NumPy's methods, and `at`, come from the array namespace."""
        known = {} if name.startswith("_") else getattr(namespace(), "_var_attributes", {})
        if name in known:
            return known[name](self)
        is_function = bool(known) and hasattr(namespace(), name)
        hint = f"Use the function, as in `xp.{name}(x)`." if is_function else suggest(name, known) if known else ""
        raise AttributeError(f"a traced variable has no attribute {name!r}. {hint}".strip())

    def __repr__(self) -> str:
        return f"Var({self.name}: {self.spec})"

    def __format__(self, how: str) -> str:
        return self._has_no_value() if how else repr(self)

    def __hash__(self) -> int:
        return id(self)

    def _has_no_value(self, *args: object, **kwargs: object) -> NoReturn:
        raise OploomError(
            f"{self!r} has no value while its function is traced, so Python cannot branch on it and NumPy cannot "
            "compute with it. Use the array namespace, as in `xp.sum`, `xp.where` and `xp.cond`. If it is a count or "
            f"an axis, close over it instead of passing it in.\n  at {user_line()}"
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        """Nothing else can see the change, as a caller or the array behind a view would in NumPy."""
        if not self.writable or (changed := self.at[key].set(value)).block is not self.block:
            raise OploomError(
                f"{self!r} cannot be changed in place, as only a new array or a `copy()` can, outside any loop or "
                "branch that it came before. Use `x.at[key].set(values)`."
            )
        self.name = changed.name

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __array__ = _has_no_value
    __neg__, __pos__, __abs__ = _unary("negative"), _unary("positive"), _unary("abs")
    __invert__ = _unary("bitwise_invert")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __iadd__, __isub__ = _augmented("add"), _augmented("subtract")
    __imul__, __itruediv__ = _augmented("multiply"), _augmented("divide")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__ = _binary("equal")  # type: ignore[assignment]
    __ne__ = _binary("not_equal")  # type: ignore[assignment]


Operand: TypeAlias = Var | Array | np.generic | Symbol | complex
"""Whatever an op accepts as an input."""
