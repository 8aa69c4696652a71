"""The Array API's questions about dtypes, shapes and the namespace itself."""

from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_float, is_integer, limits_of

from .._base import operand, unchanged
from ._creation import zeros_like

__array_api_version__ = "2025.12"


def _dtype(x: Any) -> Any:
    if isinstance(x, ol.Var):
        return x.dtype.type(0).item() if x.weak else x.dtype
    return x.dtype if isinstance(x, np.ndarray) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that these promote to."""
    return np.result_type(*map(_dtype, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether one dtype promotes to the other."""
    return bool(np.can_cast(result_type(from_), to))


def finfo(type: Any, /) -> Any:
    """The limits of a floating-point dtype."""
    if not is_float(dtype := result_type(type)):
        raise ol.OploomError(f"finfo takes a floating-point dtype, got {dtype}")
    return limits_of(dtype)


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype."""
    if not is_integer(dtype := result_type(type)):
        raise ol.OploomError(f"iinfo takes an integer dtype, got {dtype}")
    return limits_of(dtype)


def broadcast_shapes(*shapes: dims.Shape) -> dims.Shape:
    """The shape that these broadcast to."""
    try:
        return dims.broadcast_shapes(*shapes)
    except ValueError as error:
        raise ol.OploomError(str(error)) from None


def real(x: ol.Operand, /) -> ol.Var:
    """The values of `x`, as every dtype is real."""
    return unchanged(operand(x))


def conj(x: ol.Operand, /) -> ol.Var:
    """The values of `x`, as every dtype is real."""
    return unchanged(operand(x))


def imag(x: ol.Operand, /) -> ol.Var:
    """Zeros, as every dtype is real."""
    return zeros_like(x)


class __array_namespace_info__:
    """What this namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> None:
        return None

    def devices(self) -> tuple[None]:
        return (None,)

    def default_dtypes(self, *, device: None = None) -> dict[str, Any]:
        return {"real floating": np.dtype(np.float64), "integral": np.dtype(np.int64), "indexing": np.dtype(np.int64)}

    def dtypes(self, *, device: None = None, kind: Any = None) -> dict[str, Any]:
        known = np.__array_namespace_info__().dtypes(kind=kind)
        return {name: dtype for name, dtype in known.items() if not name.startswith("complex")}
