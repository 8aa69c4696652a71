"""Functions of complex numbers. Each takes real ones too."""

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_complex, promoted

from .._base import check_real, common_dtype, imaginary
from .._base import real as real_draw
from ._composed import binary, unary
from ._parts import complex_op, conjugated, imag_op, real_op
from ._scalar import astype, atan2


@unary(np.real, imaginary, real_draw, name="real_part")
def real(x: ol.Var) -> ol.Var:
    """The real part."""
    return real_op(x) if is_complex(x) else x


@unary(np.imag, imaginary, real_draw, name="imaginary_part")
def imag(x: ol.Var) -> ol.Var:
    """The imaginary part."""
    return imag_op(x) if is_complex(x) else ol.op("core.zeros_like")(x)  # type: ignore[no-any-return]


@unary(np.conj, imaginary, real_draw)
def conj(x: ol.Var) -> ol.Var:
    """The complex conjugate."""
    return conjugated(x)


@unary(np.angle, imaginary, real_draw)
def angle(x: ol.Var) -> ol.Var:
    """The argument, from -pi to pi."""
    return atan2(imag(x), real(x))


@binary(lambda x1, x2: np.stack(np.broadcast_arrays(x1, x2), -1).view(np.complex128)[..., 0], name="from_parts")
def complex(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`x1 + 1j * x2`, with no arithmetic."""
    check_real(x1, x2)
    dtype, shape = promoted(common_dtype(x1, x2), np.float32), dims.broadcast_shapes(x1.shape, x2.shape)
    return complex_op(*(ol.op("math.broadcast_to")(astype(x, dtype), shape=shape) for x in (x1, x2)))  # type: ignore[no-any-return]
