"""Special functions, as formulas of the primitives, so that they fuse. Each is worked out in float64."""

import math
from typing import Any

import numpy as np

import oploom as ol

from ._composed import floating, round
from ._scalar import astype, copysign, erf, exp, floor, log, log1p, sin, sqrt, tan, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)  # B2, B4, ...
_FAR = 12  # from which those series reach float64's precision
_TAIL = 1.5
_ROOT_PI = math.sqrt(math.pi)


def _checked(reference: Any, *ranges: tuple[float, float], **attrs: Any) -> dict[str, Any]:
    return {
        "vmap": "elementwise",
        "samples": lambda rng: [(rng.uniform(*span, (2, 7)), attrs) for span in ranges],
        "reference": np.vectorize(reference, otypes=[float]),
    }


def _wide(x: ol.Var) -> ol.Var:
    return astype(x, np.float64)


def _like(value: ol.Var, x: ol.Var) -> ol.Var:
    return astype(value, floating(x).dtype)


def _series(coefficients: Any, x: ol.Var) -> Any:
    """Lowest power first."""
    total: Any = float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + float(coefficient)
    return total


def _polygamma_reference(x: float, order: int) -> float:
    terms = (x + np.arange(200_000)) ** -(order + 1.0)
    rest = (x + len(terms) - 0.5) ** -order / order
    return float((-1) ** (order + 1) * math.factorial(order) * (terms.sum() + rest))


def _polygamma_grad(x: ol.Var, out_grad: ol.Var, order: int) -> ol.Var:
    return out_grad * polygamma(x, order=order + 1)


@ol.composite(grad=_polygamma_grad, **_checked(_polygamma_reference, (0.3, 30), (-2.8, -2.2), order=1))
def polygamma(x: ol.Var, *, order: int) -> ol.Var:
    """The derivative of that order of `digamma`."""
    if not 0 <= order <= _FAR:
        raise ValueError(f"the order must be from 0 to {_FAR}, got {order}")
    wide, far, sign = _wide(x), _FAR + order, (-1) ** (order + 1)
    near = where(wide < 0, 1 - wide, wide)
    inverse = 1 / (near + far)
    factors = [b * math.factorial(2 * k + order - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    total = math.factorial(order) / 2 * inverse + inverse * inverse * _series(factors, inverse * inverse)
    total = (total + math.factorial(order - 1)) * inverse**order if order else total + log(inverse)
    for step in reversed(range(far)):
        total = total + math.factorial(order) * (1 / (near + step)) ** (order + 1)
    cotangent = np.polynomial.Polynomial(
        [0, math.pi]
    )  # Each derivative of pi cot(pi x) is a polynomial in the cotangent.
    for _ in range(order):
        cotangent = cotangent.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    reflected = -total - _series(cotangent.coef, 1 / tan(math.pi * (wide - round(wide))))
    pole = np.inf if order % 2 else np.nan
    return _like(where(wide < 0, where(wide == floor(wide), pole, reflected), sign * total), x)


def digamma(x: ol.Operand, /) -> ol.Var:
    """The derivative of `lgamma`."""
    return polygamma(x, order=0)


def _lgamma_reference(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


@ol.composite(grad=lambda x, out_grad: out_grad * digamma(x), **_checked(_lgamma_reference, (0.1, 30), (-3.8, -3.2)))
def lgamma(x: ol.Var) -> ol.Var:
    """The logarithm of the size of the gamma function."""
    wide = _wide(x)
    near = where(wide < 0, 1 - wide, wide)
    far, product = where(near < _FAR, near + _FAR, near), math.prod(near + step for step in range(_FAR))
    factors = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = (far - 0.5) * (log(far) - 1) + (math.log(2 * math.pi) - 1) / 2 + _series(factors, 1 / (far * far)) / far
    total = where((near == 1) | (near == 2), 0, stirling - log(where(near < _FAR, product, 1)))
    reflected = math.log(math.pi) - log(abs(sin(math.pi * (wide - round(wide))))) - total
    return _like(where(abs(wide) == np.inf, np.inf, where(wide < 0, reflected, total)), x)


@ol.composite(grad=lambda x, out_grad: out_grad * (-2 / _ROOT_PI) * exp(-x * x), **_checked(math.erfc, (-3, 3), (3, 9)))
def erfc(x: ol.Var) -> ol.Var:
    """`1 - erf(x)`, which stays accurate where that is tiny."""
    wide = _wide(x)
    tail = where(wide > 30, 30, wide)
    twice, terms = 2 * tail * tail, 44 if floating(x).dtype == np.float64 else 12
    fraction = twice + (4 * terms + 1)
    for k in range(terms, 0, -1):  # Laplace's continued fraction, two steps at a time
        fraction = twice + (4 * k - 3) - 2 * k * (2 * k - 1) / fraction
    return _like(where(wide < _TAIL, 1 - erf(wide), 2 / _ROOT_PI * tail * exp(-tail * tail) / fraction), x)


def _erfinv_reference(y: float) -> float:
    from statistics import NormalDist

    return NormalDist().inv_cdf((y + 1) / 2) / math.sqrt(2) if abs(y) < 1 else y * np.inf if abs(y) == 1 else np.nan


@ol.composite(
    grad=lambda out, out_grad: out_grad * (_ROOT_PI / 2) * exp(out * out), **_checked(_erfinv_reference, (-0.95, 0.95))
)
def erfinv(x: ol.Var) -> ol.Var:
    """The inverse of `erf`, from -1 to 1."""
    size = abs(_wide(x))
    logarithm = log1p(-size) + log1p(size)
    middle = 2 / (math.pi * 0.147) + logarithm / 2  # Winitzki's approximation, which Halley's method then refines
    root = where(size < 0.01, size * (_ROOT_PI / 2), sqrt(sqrt(middle * middle - logarithm / 0.147) - middle))
    for _ in range(3 if floating(x).dtype == np.float64 else 2):
        step = where(size < 0.5, erf(root) - size, (1 - size) - erfc(root)) * (_ROOT_PI / 2) * exp(root * root)
        root = root - step / (1 + root * step)
    return _like(copysign(where(size == 1, np.inf, root), _wide(x)), x)
