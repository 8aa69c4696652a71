"""Helpers for shape rules. A dimension is an `int` or a `Symbol`, and these accept both."""

from ._types._shapes import Shape, broadcast_shapes, format_shape, size, unify
from ._types._symbol import Dim, Symbol, data_size, is_known, maximum, minimum, same, stand_in

__all__ = [
    "Dim", "Shape", "Symbol", "broadcast_shapes", "data_size", "format_shape", "is_known", "maximum", "minimum", "same",
    "size", "stand_in", "unify",
]  # fmt: skip
