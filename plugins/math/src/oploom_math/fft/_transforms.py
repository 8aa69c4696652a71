"""The transforms as NumPy spells them. `n` or `s` cuts the input, or pads it with zeros."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_complex, is_inexact, promoted

from .._base import all_axes, as_size, one_axis, operand, replaced, unchanged
from .._elementwise import astype
from .._elementwise._complex import conj
from .._shapes import pad_op, reshape, slice_axis
from ._primitives import OPPOSITE, Norm, fft_op, irfft_op, rfft_op

_Norm: TypeAlias = Norm | None
_Sizes: TypeAlias = Sequence[Dim] | None
_Axes: TypeAlias = Sequence[int] | None


def _prepared(x: ol.Operand, n: Dim | None, axis: int, least: Any) -> tuple[ol.Var, int]:
    """With `n` elements along the axis, in a dtype that holds `least` too."""
    x = operand(x)
    dtype, axis = promoted(x if is_inexact(x) else np.float64, least), one_axis(axis, x.ndim)
    x = x if x.dtype == dtype else astype(x, dtype)
    if n is None or dims.same(n := as_size(n, "the length of a transform"), x.shape[axis]):
        return x, axis
    zeros, kept = (0,) * x.ndim, dims.minimum(n, x.shape[axis])
    padded = pad_op(slice_axis(x, axis, 0, kept), low=zeros, high=replaced(zeros, axis, n - kept), steps=(1,) * x.ndim)
    return reshape(padded, replaced(x.shape, axis, n)), axis


def fft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The transform along an axis. `norm` says which way is divided by `n`; with "ortho", each is by its root."""
    x, axis = _prepared(x, n, axis, np.complex64)
    return fft_op(x, axis=axis, norm=norm or "backward", inverse=False)  # type: ignore[no-any-return]


def ifft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The inverse of `fft`."""
    x, axis = _prepared(x, n, axis, np.complex64)
    return fft_op(x, axis=axis, norm=norm or "backward", inverse=True)  # type: ignore[no-any-return]


def rfft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The first `n // 2 + 1` elements of the `fft` of real numbers."""
    if is_complex(operand(x)):
        raise ol.OploomError("rfft takes real numbers; use `fft` for complex ones")
    x, axis = _prepared(x, n, axis, np.float32)
    return rfft_op(x, axis=axis, norm=norm or "backward")  # type: ignore[no-any-return]


def irfft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The inverse of `rfft`, with `n` samples. By default that number is even."""
    x = operand(x)
    n = 2 * (x.shape[one_axis(axis, x.ndim)] - 1) if n is None else as_size(n, "the length of a transform")
    x, axis = _prepared(x, n // 2 + 1, axis, np.complex64)
    return irfft_op(x, axis=axis, norm=norm or "backward", size=n)  # type: ignore[no-any-return]


def hfft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The real transform of a Hermitian signal, from its first half."""
    return irfft(conj(x), n, axis, OPPOSITE.get(norm or "backward", norm))


def ihfft(x: ol.Operand, /, n: Dim | None = None, axis: int = -1, norm: _Norm = "backward") -> ol.Var:
    """The inverse of `hfft`."""
    return conj(rfft(x, n, axis, OPPOSITE.get(norm or "backward", norm)))


def _steps(x: ol.Operand, s: _Sizes, axes: _Axes) -> list[tuple[Dim | None, int]]:
    """The length and the axis of each transform. A length of -1 is the input's own."""
    shape = operand(x).shape
    axes = all_axes(range(-len(s), 0) if axes is None and s is not None else axes, len(shape))
    if s is not None and len(s) != len(axes):
        raise ol.OploomError(f"there are {len(axes)} axes to transform, but {len(s)} lengths")
    lengths = (
        [None] * len(axes) if s is None else [shape[a] if dims.same(n, -1) else n for n, a in zip(s, axes, strict=True)]
    )
    return list(zip(lengths, axes, strict=True))


def _along(function: Any, x: ol.Operand, steps: Sequence[tuple[Dim | None, int]], norm: _Norm) -> ol.Var:
    for n, axis in steps:
        x = function(x, n, axis, norm)
    return operand(x) if steps else unchanged(operand(x))


def _with_last(steps: list[tuple[Dim | None, int]]) -> tuple[list[tuple[Dim | None, int]], tuple[Dim | None, int]]:
    if not steps:
        raise ol.OploomError("a transform of real numbers needs an axis")
    return steps[:-1], steps[-1]


def fftn(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = None, norm: _Norm = "backward") -> ol.Var:
    """`fft` along several axes, or all."""
    return _along(fft, x, _steps(x, s, axes), norm)


def ifftn(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = None, norm: _Norm = "backward") -> ol.Var:
    """The inverse of `fftn`."""
    return _along(ifft, x, _steps(x, s, axes), norm)


def rfftn(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = None, norm: _Norm = "backward") -> ol.Var:
    """`rfft` along the last of the axes, and `fft` along the others."""
    others, last = _with_last(_steps(x, s, axes))
    return _along(fft, rfft(x, *last, norm), others, norm)


def irfftn(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = None, norm: _Norm = "backward") -> ol.Var:
    """The inverse of `rfftn`."""
    others, last = _with_last(_steps(x, s, axes))
    return irfft(_along(ifft, x, others, norm), *last, norm)


def fft2(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = (-2, -1), norm: _Norm = "backward") -> ol.Var:
    """`fftn` of the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = (-2, -1), norm: _Norm = "backward") -> ol.Var:
    """The inverse of `fft2`."""
    return ifftn(x, s, axes, norm)


def rfft2(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = (-2, -1), norm: _Norm = "backward") -> ol.Var:
    """`rfftn` of the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: ol.Operand, /, s: _Sizes = None, axes: _Axes = (-2, -1), norm: _Norm = "backward") -> ol.Var:
    """The inverse of `rfft2`."""
    return irfftn(x, s, axes, norm)
