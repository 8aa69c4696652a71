"""Questions about dtypes. Each function takes a dtype, or an array, a variable or a spec. `ALL` lists the dtypes."""

from ._types._dtypes import ALL, DType, computed_in, extremes, is_float, is_integer, is_narrow, kind_of, limits_of

__all__ = ["ALL", "DType", "computed_in", "extremes", "is_float", "is_integer", "is_narrow", "kind_of", "limits_of"]
