"""The Array API's questions about dtypes, shapes and the namespace itself."""

from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import fits, is_inexact, is_integer, kind_of, limits_of, promoted
from oploom.internal import suggest

from .._base import as_dtype, check_device

__array_api_version__ = "2025.12"
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype(x: Any) -> Any:
    if isinstance(x, ol.Var):
        return x.dtype.type(0).item() if x.weak else x.dtype
    return x.dtype if isinstance(x, np.ndarray) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that these promote to."""
    return promoted(*map(_dtype, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether one dtype promotes to the other."""
    return fits(result_type(from_), to)


def finfo(type: Any, /) -> Any:
    """The limits of a floating-point dtype."""
    if not is_inexact(dtype := result_type(type)):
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


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether it is that dtype, or of a kind such as "real floating", or any of a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _KINDS:
        raise ol.OploomError(f"there is no kind of dtype called {kind!r}. {suggest(kind, _KINDS)}")
    return kind_of(dtype) in _KINDS[kind]


class __array_namespace_info__:
    """What this namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str]:
        return ("cpu",)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        check_device(device)
        return dict(np.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, Any]:
        check_device(device)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))
