"""exp, log, sin and their relatives as inline vector code, since a call to the C library would end the fusion.

Each reduces its argument to a small interval and evaluates a polynomial there: a Taylor series, unless noted.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ._ir import Operand, Value

_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")
_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    largest_angle: float  # beyond this, three floats no longer hold enough digits of pi

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves that number in the low bits."""
        return 1.5 * 2.0**self.mantissa


_FORMATS = {"float": _Format("i32", 23, 127, 7, 4, 6, 2.0**17), "double": _Format("i64", 52, 1023, 13, 10, 10, 2.0**30)}


def fma(a: Value, b: Operand, c: Operand) -> Value:
    return a.intrinsic("fma", b, c)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. Even and odd powers form two chains, which halves the wait for the result."""
    if len(coefficients) < 5:
        total = x.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = fma(total, x, coefficient)
        return total
    square, pairs = x * x, [polynomial(x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
    total = pairs.pop()
    for pair in reversed(pairs):
        total = fma(total, square, pair)
    return total


def at_most(x: Value, limit: float) -> Value:
    return (x > limit).select(limit, x)  # NaN passes through


def at_least(x: Value, limit: float) -> Value:
    return (x < limit).select(limit, x)


def _parts(number: Fraction, x: Value, count: int) -> list[float]:
    """Floats of `x`'s precision that add up to `number`."""
    parts: list[float] = []
    for _ in range(count):
        rest = float(number - sum(map(Fraction, parts)))
        parts.append(float(np.float32(rest)) if x.type.element == "float" else rest)
    return parts


def _minus_multiple(x: Value, count: Value, unit: Fraction, parts: int) -> Value:
    for part in _parts(unit, x, parts):
        x = fma(count, -part, x)
    return x


def _bits(x: Value) -> Value:
    return x.convert("bitcast", _FORMATS[x.type.element].integer)


def _power_of_two(exponent: Value, like: Value) -> Value:
    format = _FORMATS[like.type.element]
    return ((exponent + format.bias) << format.mantissa).convert("bitcast", like.type.element)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """An integer `n` and a float `q` such that `exp(x) = 2**n * (1 + q)`."""
    format = _FORMATS[x.type.element]
    shifted = fma(x, float(1 / _LN2), format.rounder)
    r = _minus_multiple(x, shifted - format.rounder, _LN2, 2)
    series = polynomial(r, [1 / math.factorial(power) for power in range(2, format.exp_terms + 1)])
    return _bits(shifted) - _bits(x.like(format.rounder)), fma(r * r, series, r)


def exp(x: Value) -> Value:
    format = _FORMATS[x.type.element]
    limit = (format.bias + format.mantissa + 2) * float(_LN2)
    n, q = _exp_parts(at_least(at_most(x, limit), -limit))
    half = n >> 1  # Two factors, because 2**n itself may not be a normal float.
    scale = _power_of_two(half, x)
    return fma(q, scale, scale) * _power_of_two(n - half, x)


def _keep_tiny(x: Value, result: Value) -> Value:
    """For a function that is `x` near 0: keeps the sign of zero and every bit of a subnormal."""
    return (abs(x) < 2.0 ** -(_FORMATS[x.type.element].mantissa + 2)).select(x, result)


def expm1(x: Value) -> Value:
    n, q = _exp_parts(at_least(at_most(x, (_FORMATS[x.type.element].bias + 1.25) * float(_LN2)), -50))
    half = _power_of_two(n - 1, x)
    return _keep_tiny(x, fma(half, q, half - 0.5) * 2)


def tanh(x: Value) -> Value:
    n, q = _exp_parts(at_most(abs(x), 20) * 2)
    scale = _power_of_two(n, x)
    grown = fma(scale, q, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _exponent(x: Value) -> Value:
    """The `e` that puts `x / 2**e` between sqrt(1/2) and sqrt(2)."""
    return (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> _FORMATS[x.type.element].mantissa


def _as_float(integer: Value, like: Value) -> Value:
    return integer.convert("trunc", "i32").convert("sitofp", like.type.element)


def _log_near_one(f: Value) -> Value:
    """`log(1 + f)`, as `2 atanh(s)` with `s = f / (2 + f)`."""
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, [2 / (2 * k + 3) for k in range(_FORMATS[f.type.element].log_terms)])
    return fma(-s, fma(-square, series, f), f)


def _log_edges(x: Value, result: Value) -> Value:
    inside = (x < math.inf).select(result, x)
    return (x > 0).select(inside, x.equals(0).select(x.like(-math.inf), math.nan))


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Floats `e` and `l` such that `log(x) = e log(2) + l`."""
    format = _FORMATS[x.type.element]
    subnormal = x < 2.0 ** (1 - format.bias)
    scaled = subnormal.select(x * 2.0**format.mantissa, x)
    e = _exponent(scaled)
    mantissa = (_bits(scaled) - (e << format.mantissa)).convert("bitcast", x.type.element)
    return _as_float(e, x) - subnormal.select(x.like(format.mantissa), 0), _log_near_one(mantissa - 1)


def _plus_twos(e: Value, rest: Value, unit: Fraction = _LN2) -> Value:
    high, low = _parts(unit, e, 2)
    return fma(e, high, fma(e, low, rest))


def log(x: Value) -> Value:
    return _log_edges(x, _plus_twos(*_log_parts(x)))


def log1p(x: Value) -> Value:
    grown = x + 1
    e = _exponent(grown)
    scale = _power_of_two(2 - e, x)  # 4 / 2**e, which is a normal float even for the largest x
    f = fma(x * 0.25, scale, fma(scale, 0.25, -1))
    return _keep_tiny(x, _log_edges(grown, _plus_twos(_as_float(e, x), _log_near_one(f))))


def _sine(x: Value, name: str, shift: float) -> Value:
    """`sin(x + shift * pi)`, from the nearest zero of that function."""
    format = _FORMATS[x.type.element]
    shifted = fma(x, float(1 / _PI), shift) + format.rounder if shift else fma(x, float(1 / _PI), format.rounder)
    turns = shifted - format.rounder
    r = _minus_multiple(x, turns - shift if shift else turns, _PI, 3)
    square = r * r
    series = polynomial(square, [(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(format.sin_terms)])
    odd = _bits(shifted) << (x.type.bits - 1)
    result = (_bits(fma(r * square, series, r)) ^ odd).convert("bitcast", x.type.element)
    huge = abs(x) > format.largest_angle
    with x.function.when(huge.any(), [result], rare=True) as final:
        final[0] = huge.select(x.intrinsic(name), result)
    return final[0]


def sin(x: Value) -> Value:
    return x.equals(0).select(x, _sine(x, "sin", 0))


def cos(x: Value) -> Value:
    return _sine(x, "cos", 0.5)


# Chebyshev interpolants, worked out with 50 digits. The first is of erf(x)/x - 1 in x*x, up to x = 1.
# The second is of erfc(x) exp(x*x) in 1/(x + 2) - 1/4, from there up to the x at which erf rounds to 1.
# fmt: off
_ERF = {
    "float": (
        [0.12837916584835093, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412, 0.005189087423433974,
         -0.000801686428716587, 7.875875062685488e-05],
        [0.25539564033045964, 1.7087435531482615, 3.866624400985395, 5.054204946800315, 0.9197236993746757,
         -7.001463590490393],
        4,
    ),
    "double": (
        [0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
         -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121368e-06,
         -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11],
        [0.25539567631050575, 1.7087433896558315, 3.866531107879518, 5.054629185014562, 0.9556204552940134,
         -7.165400829699659, -3.4698985393194697, 16.088716424201866, 2.8543682119405336, -45.70925559433623,
         28.881063180413665, 115.96120381135542, -236.01403460406522, -122.14774219921223, 1051.4775993545124],
        6,
    ),
}
# fmt: on


def erf(x: Value) -> Value:
    near, far, saturated = _ERF[x.type.element]
    size = at_most(abs(x), saturated)
    square = size * size
    n, q = _exp_parts(-square)
    scale = _power_of_two(n, x)
    tail = fma(-fma(q, scale, scale), polynomial(1 / (size + 2) - 0.25, far), 1)
    return (size < 1).select(fma(size, polynomial(square, near), size), tail).intrinsic("copysign", x)
