"""Questions about dtypes. Each function takes a dtype, or an array, a variable or a spec. `ALL` lists the dtypes."""

# ruff: noqa: I001 - Long lists of names stay in rows.

from ._types._dtypes import (
    ALL, DType, computed_in, extremes, fits, is_complex, is_float, is_inexact, is_integer, is_narrow, kind_of,
    limits_of, part_of, promoted,
)  # fmt: skip

__all__ = [
    "ALL", "DType", "computed_in", "extremes", "fits", "is_complex", "is_float", "is_inexact", "is_integer",
    "is_narrow", "kind_of", "limits_of", "part_of", "promoted",
]  # fmt: skip
