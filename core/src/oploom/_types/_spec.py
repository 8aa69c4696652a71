"""The static type of a value: its shape and dtype."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._base import OploomError, _limits
from ._dtypes import ROWS, DType, as_dtype, kind_of
from ._shape_text import parse_dim, parse_shape
from ._shapes import Shape, format_shape, unify
from ._symbol import Dim, Symbol

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_HOST_MEMORY = (1, 3, 11)  # DLPack's kDLCPU, kDLCUDAHost and kDLROCMHost

UNKNOWN = Symbol("_")
"""Stands for `None` in a shape until the variable is declared, when the axis gets a symbol of its own."""


def is_remote(value: Any) -> bool:
    """Whether DLPack says that `value` is an array in an accelerator's memory."""
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] not in _HOST_MEMORY


def from_producer(value: Any) -> Any:
    """An array that NumPy can reach only through DLPack, as NumPy's. Anything else is left as it is."""
    if is_remote(value):
        if str(getattr(value, "dtype", "")) == "bfloat16":  # which NumPy's side of DLPack lacks
            return np.from_dlpack(value.view(np.uint16), device="cpu").view(value.dtype)
        return np.from_dlpack(value, device="cpu")
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") else value


def as_array(value: Any) -> Array:
    """`value` as a NumPy array of a supported dtype, in the machine's byte order."""
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise OploomError("the array has masked values, which would count like any others; give array.filled(value)")
    try:
        array = np.asarray(from_producer(value))
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise OploomError(f"cannot make an array of this {type(value).__name__}: {error}") from None
    if kind_of(array) in "OUS":
        raise OploomError(f"expected an array of numbers, got {type(value).__name__} (dtype {array.dtype})")
    return array.astype(as_dtype(array.dtype), copy=False)


def _as_dim(dim: Dim | str | None) -> Dim:
    dim = parse_dim(dim) if isinstance(dim, str) else dim
    if dim is None or repr(dim) == repr(UNKNOWN):
        return UNKNOWN
    if isinstance(dim, Symbol):
        return dim
    if not isinstance(dim, int | np.integer) or dim < 0:
        raise OploomError(f"a dimension is a size of 0 or more, a name, or None for unknown; got {dim!r}")
    return operator.index(dim)


class Spec:
    """A shape and a dtype, such as `Spec(("batch", 64), "float32")`. A dimension of `None` is unknown."""

    __slots__ = ("_key", "dtype", "shape")

    def __init__(self, shape: Iterable[Dim | str | None], dtype: DTypeLike = "float32") -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise OploomError(f"a shape is a sequence of dimensions such as ('batch', 64), got {shape!r}")
        self.shape: Shape = tuple(dim if type(dim) is int and dim >= 0 else _as_dim(dim) for dim in shape)
        self.dtype: DType = as_dtype(dtype)
        self._key = (self.dtype, *(dim._text if type(dim) is Symbol else dim for dim in self.shape))

    @staticmethod
    def of(value: Any) -> Spec:
        """The spec of an array or a variable, or the one that text such as `"float32[batch,64]"` describes."""
        if isinstance(value, Spec):
            return value
        if isinstance(value, str):
            if not (match := re.fullmatch(r"\s*(\w+)\s*\[(.*)\]\s*", value)):
                raise OploomError(f"expected a dtype and a shape, such as 'float32[batch,64]', got {value!r}")
            return Spec(parse_shape(match[2]), match[1])
        if not hasattr(value, "shape"):
            raise OploomError(f"expected a Spec, text such as 'float32[batch,64]' or an example array, got {value!r}")
        if not isinstance(getattr(value, "dtype", None), np.dtype):  # a tensor or a table of another library
            value = as_array(value)
        return Spec(value.shape, value.dtype)

    @staticmethod
    def check_all(expected: Sequence[Spec], actual: Sequence[Spec], what: str) -> None:
        """For shape rules: raise ValueError if the two lists cannot be equal, whatever their symbols stand for."""
        try:
            for a, b in zip(expected, actual, strict=True):
                a.unify(b)
        except ValueError:
            raise ValueError(f"{what} must be {list(expected)}, got {list(actual)}") from None

    def unify(self, other: Spec) -> Spec:
        """The better known of two specs that must be equal. Raises ValueError if they cannot be."""
        if self == other:
            return self
        if (self.dtype, self.ndim) != (other.dtype, other.ndim):
            raise ValueError(f"expected {self}, got {other}")
        what = f"the sizes of {self} and {other}"
        return Spec((unify(a, b, what) for a, b in zip(self.shape, other.shape, strict=True)), self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def symbols(self) -> set[str]:
        """The names of the dimensions that the shape depends on."""
        names: set[str] = set()
        for dim in self.shape:
            if isinstance(dim, Symbol):
                names |= dim.names
        return names

    def substitute(self, values: Mapping[str, Dim]) -> Spec:
        """This spec with named dimensions replaced."""
        if not values:
            return self
        return Spec((dim.substitute(values) if isinstance(dim, Symbol) else dim for dim in self.shape), self.dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{ROWS[self.dtype].name}{format_shape(self.shape)}"


def check_spec(spec: Spec) -> None:
    if spec.ndim > _limits.MAX_RANK:
        raise OploomError(
            f"a value has {spec.ndim} axes, and the limit is {_limits.MAX_RANK}. Merge some with `reshape`."
        )
    # Empty axes are left out, as they are in NumPy's own limit, because the others still have strides.
    count = math.prod(size for size in spec.shape if isinstance(size, int) and size)
    if count > _limits.MAX_ELEMENTS:
        what = spec if count < 10**100 else "a value"
        raise OploomError(f"{what} is too large: the limit is 2**48 elements. Check how its shape is computed.")
