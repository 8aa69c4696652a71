"""Elementwise ops composed from the scalar primitives."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

import oploom as ol
from oploom.dtypes import computed_in, is_complex, is_inexact, limits_of, promoted

from .._base import (
    Binary,
    Draw,
    Unary,
    above_zero,
    binary_samples,
    check_real,
    imaginary,
    logical,
    real,
    unary_samples,
    whole,
)
from . import _scalar as s
from ._parts import imag_op, real_op
from ._scalar import partials


def unary(reference: Any, *draws: Draw, **options: Any) -> Callable[[Callable[[ol.Var], ol.Var]], Unary]:
    define = ol.composite(samples=unary_samples(*draws or [real]), reference=reference, **options)
    return lambda function: cast(Unary, define(function))


def binary(reference: Any, *draws: Draw, **options: Any) -> Callable[[Callable[[ol.Var, ol.Var], ol.Var]], Binary]:
    define = ol.composite(samples=binary_samples(*draws or [real]), reference=reference, **options)
    return lambda function: cast(Binary, define(function))


def floating(x: ol.Var) -> ol.Var:
    """`x` in the dtype that NumPy's floating-point functions would compute it in."""
    return s.astype(x, x.dtype if is_inexact(x) else promoted(x, np.float16))


def _with_specials(rng: Any, shape: Any) -> ol.Array:
    return np.asarray(rng.choice([np.nan, np.inf, -np.inf, -0.0, 1.5], shape))


@unary(np.positive, real, whole)
def positive(x: ol.Var) -> ol.Var:
    """`+x`."""
    return x


@unary(np.square, real, whole)
def square(x: ol.Var) -> ol.Var:
    """`x * x`."""
    return x * x


@unary(np.reciprocal, above_zero)
def reciprocal(x: ol.Var) -> ol.Var:
    """`1 / x`."""
    return 1 / x


@unary(np.round, real, whole, imaginary, grad=ol.EmptyGradOpMaker)
def round(x: ol.Var) -> ol.Var:
    """Round to the nearest whole number, with ties going to the even one."""
    return s.rint(x) if is_inexact(x) else x


@unary(np.trunc, real, whole, grad=ol.EmptyGradOpMaker)
def trunc(x: ol.Var) -> ol.Var:
    """Round towards zero."""
    return s.where(x < 0, s.ceil(x), s.floor(x))


@unary(np.isnan, _with_specials, whole)
def isnan(x: ol.Var) -> ol.Var:
    """Whether each element is NaN."""
    return x != x


@unary(np.isinf, _with_specials, whole)
def isinf(x: ol.Var) -> ol.Var:
    """Whether each element is infinite."""
    return isinf(real_op(x)) | isinf(imag_op(x)) if is_complex(x) else abs(floating(x)) == np.inf


@unary(np.isfinite, _with_specials, whole)
def isfinite(x: ol.Var) -> ol.Var:
    """Whether each element is neither infinite nor NaN."""
    return isfinite(real_op(x)) & isfinite(imag_op(x)) if is_complex(x) else abs(floating(x)) < np.inf


@unary(np.signbit, _with_specials, whole)
def signbit(x: ol.Var) -> ol.Var:
    """Whether the sign bit is set, as it is for -0.0."""
    return s.copysign(1, floating(x)) < 0


def _over_length(x: ol.Var, length: ol.Var) -> ol.Var:
    return x / s.where(length == 0, 1, length)


@binary(
    np.hypot, grad=partials(lambda g, x1, out: g * _over_length(x1, out), lambda g, x2, out: g * _over_length(x2, out))
)
def hypot(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    check_real(x1, x2)
    dtype = promoted(floating(x1), floating(x2))
    a, b = (abs(s.astype(x, computed_in(dtype))) for x in (x1, x2))
    limit, larger = 2.0 ** (limits_of(a).maxexp // 3), s.maximum(a, b)
    scale = s.where(larger > limit, limit**-2, s.where(larger < 1 / limit, limit**2, a.dtype.type(1)))
    length = s.sqrt(square(a * scale) + square(b * scale)) / scale
    return s.astype(s.where(isinf(a) | isinf(b), np.inf, length), dtype)


@binary(np.greater, real, whole)
def greater(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`x1 > x2`."""
    return x2 < x1


@binary(np.greater_equal, real, whole)
def greater_equal(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`x1 >= x2`."""
    return x2 <= x1


@unary(np.logical_not, logical, whole)
def logical_not(x: ol.Var) -> ol.Var:
    """Whether each element is false or zero."""
    return ~s.astype(x, bool)


@binary(np.logical_and, logical, whole)
def logical_and(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """Whether both are true."""
    return s.astype(x1, bool) & s.astype(x2, bool)


@binary(np.logical_or, logical, whole)
def logical_or(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """Whether either is true."""
    return s.astype(x1, bool) | s.astype(x2, bool)


@binary(np.logical_xor, logical, whole)
def logical_xor(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """Whether exactly one is true."""
    return s.astype(x1, bool) ^ s.astype(x2, bool)


@unary(lambda x: (1 + np.tanh(x / 2)) / 2, grad=lambda out, out_grad: out_grad * out * (1 - out))
def logistic(x: ol.Var) -> ol.Var:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + s.exp(-floating(x)))


def _gap(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`x1 - x2`, but 0 for equal infinities."""
    return s.where(isinf(x1) & (x1 == x2), 0, x1 - x2)


@binary(
    np.logaddexp,
    grad=partials(lambda g, x1, x2: g * logistic(_gap(x1, x2)), lambda g, x1, x2: g * logistic(_gap(x2, x1))),
)
def logaddexp(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    x1, x2 = floating(x1), floating(x2)
    return s.maximum(x1, x2) + s.log1p(s.exp(-abs(_gap(x1, x2))))


@ol.composite(
    name="clip",
    samples=lambda rng: [(real(rng, (3, 7)), np.array(-1.0), above_zero(rng, 7)), (whole(rng, 9), None, np.array(2))],
    reference=np.clip,
)
def clip_op(x: ol.Var, min: ol.Var | None = None, max: ol.Var | None = None) -> ol.Var:
    """`x`, kept between `min` and `max`. At a bound, the gradient goes to `x`."""
    x = x if min is None else s.where((x < min) | isnan(min), min, x)
    return x if max is None else s.where((x > max) | isnan(max), max, x)


clip = cast(Callable[..., ol.Var], clip_op)
