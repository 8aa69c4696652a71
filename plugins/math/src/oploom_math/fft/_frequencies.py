"""Which frequency each element of a transform stands for."""

from collections.abc import Sequence
from typing import Any

import oploom as ol
from oploom.dims import Dim

from .._base import all_axes, as_dtype, as_size, operand, unchanged
from .._elementwise import astype
from .._shapes import arange, concat, slice_axis


def fftfreq(n: Dim, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ol.Var:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    n = as_size(n, "the number of samples")
    return astype(((arange(n) + n // 2) % n - n // 2) / n / d, as_dtype(dtype), device=device)


def rfftfreq(n: Dim, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> ol.Var:
    """The frequencies of `rfft`."""
    return astype(arange(as_size(n, "the number of samples") // 2 + 1) / n / d, as_dtype(dtype), device=device)


def _turned(x: ol.Var, axes: int | Sequence[int] | None, extra: int) -> ol.Var:
    for axis in all_axes(axes, x.ndim):
        first = (x.shape[axis] + extra) // 2
        x = concat([slice_axis(x, axis, first, x.shape[axis] - first), slice_axis(x, axis, 0, first)], axis=axis)
    return unchanged(x)


def fftshift(x: ol.Operand, /, axes: int | Sequence[int] | None = None) -> ol.Var:
    """With frequency 0 moved to the middle."""
    return _turned(operand(x), axes, 1)


def ifftshift(x: ol.Operand, /, axes: int | Sequence[int] | None = None) -> ol.Var:
    """The inverse of `fftshift`."""
    return _turned(operand(x), axes, 0)
