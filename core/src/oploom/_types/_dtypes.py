"""The table of dtypes. Other code asks it, and not NumPy, which knows nothing of a dtype from another library."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from .._base import OploomError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

DType: TypeAlias = np.dtype[Any]


class Row(NamedTuple):
    name: str
    kind: Literal["b", "i", "u", "f", "c"]
    safetensors: str
    limits: Callable[[Any], Any] = np.iinfo
    tolerance: float = 0
    """How far the conformance kit lets a result be from its reference."""
    computed_in: str | None = None
    """For a dtype that is too narrow to add up in."""


_TABLE = [
    Row("bool", "b", "BOOL"),
    *(Row(f"int{bits}", "i", f"I{bits}") for bits in (8, 16, 32, 64)),
    *(Row(f"uint{bits}", "u", f"U{bits}") for bits in (8, 16, 32, 64)),
    Row("float16", "f", "F16", np.finfo, 4e-3, computed_in="float32"),
    Row("bfloat16", "f", "BF16", ml_dtypes.finfo, 3e-2, computed_in="float32"),
    Row("float32", "f", "F32", np.finfo, 2e-5),
    Row("float64", "f", "F64", np.finfo, 1e-11),
    Row("complex64", "c", "C64", np.finfo, 2e-5),
    Row("complex128", "c", "C128", np.finfo, 1e-11),
]
ROWS = {np.dtype(row.name): row for row in _TABLE}
ALL = tuple(ROWS)
_NATIVE = {dtype.newbyteorder(order): dtype for dtype in ALL for order in ("<", ">")}
_HALF = np.dtype(np.float16)


def as_dtype(dtype: DTypeLike) -> DType:
    try:
        return _NATIVE[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise OploomError(f"the dtype {dtype} is not supported; use one of {', '.join(map(str, ALL))}") from None


def _held(x: Any) -> DType:
    return dtype if isinstance(dtype := getattr(x, "dtype", x), np.dtype) else as_dtype(x)


def kind_of(x: Any) -> str:
    """`"b"` for bool, `"i"` and `"u"` for signed and unsigned integers, `"f"` for floats and `"c"` for complex."""
    row = ROWS.get(dtype := _held(x))
    return row.kind if row else dtype.kind


def is_float(x: Any) -> bool:
    """Whether it is real and floating-point."""
    return kind_of(x) == "f"


def is_complex(x: Any) -> bool:
    """Whether it is complex."""
    return kind_of(x) == "c"


def is_inexact(x: Any) -> bool:
    """Whether it is a float or complex, and so can have a gradient."""
    return kind_of(x) in "fc"


def part_of(x: Any) -> DType:
    """The dtype of its real part."""
    dtype = _held(x)
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def promoted(*values: Any) -> DType:
    """As `np.result_type`, Python numbers included. bfloat16 does as float16 would, and those two give float32."""
    given = [value if type(value) in (bool, int, float, complex) else _held(value) for value in values]
    others = [value for value in given if getattr(value, "kind", "") != "V"]
    if len(others) == len(given):
        return np.result_type(*given)
    if (result := np.result_type(_HALF, *others)) != _HALF:
        return result
    return np.dtype(np.float32 if any(getattr(value, "kind", "") == "f" for value in others) else ml_dtypes.bfloat16)


def fits(source: Any, target: Any) -> bool:
    """Whether the first promotes to the second, so that a cast is safe."""
    return promoted(source, target) == _held(target)


def is_integer(x: Any) -> bool:
    """Whether it is a signed or an unsigned integer. A bool is neither."""
    return kind_of(x) in "iu"


def is_narrow(x: Any) -> bool:
    """Whether it is a float that is stored in fewer bits than it is computed in, as float16 is."""
    return ROWS[as_dtype(_held(x))].computed_in is not None


def computed_in(x: Any) -> DType:
    """The dtype to take its sums and formulas in: float32 for float16, and otherwise its own."""
    dtype = as_dtype(_held(x))
    return np.dtype(ROWS[dtype].computed_in or dtype)


def limits_of(x: Any) -> Any:
    """As `np.finfo` or `np.iinfo` gives them."""
    return ROWS[dtype := as_dtype(_held(x))].limits(dtype)


def extremes(x: Any) -> tuple[float, float]:
    """The lowest value and the highest, which for a float are infinite."""
    if is_inexact(x):
        return -math.inf, math.inf
    return (False, True) if kind_of(x) == "b" else (limits_of(x).min, limits_of(x).max)
