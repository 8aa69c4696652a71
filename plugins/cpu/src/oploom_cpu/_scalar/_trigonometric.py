"""Trigonometric functions and their inverses."""

import math
from collections.abc import Callable
from fractions import Fraction

from .._llvm import Value
from ._series import FORMATS, bits_of, fma, minus_multiple, or_library, polynomial, split_constant

_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")


def _sine(x: Value, name: str, shift: float) -> Value:
    """`sin(x + shift * pi)`, from the nearest zero of that function."""
    format = FORMATS[x.type.element]
    shifted = fma(x, float(1 / _PI), shift) + format.rounder if shift else fma(x, float(1 / _PI), format.rounder)
    turns = shifted - format.rounder
    r = minus_multiple(x, turns - shift if shift else turns, _PI, 3)
    square = r * r
    series = polynomial(square, [(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(format.sin_terms)])
    odd = bits_of(shifted) << (x.type.bits - 1)
    result = (bits_of(fma(r * square, series, r)) ^ odd).convert("bitcast", x.type.element)
    return or_library(abs(x) > format.largest_angle, result, name, x)


def sin(x: Value) -> Value:
    return x.equals(0).select(x, _sine(x, "sin", 0))


def cos(x: Value) -> Value:
    return _sine(x, "cos", 0.5)


def tan(x: Value) -> Value:
    """From the nearest multiple of pi/2. So near it both series are short, and their quotient loses little."""
    format = FORMATS[x.type.element]
    shifted = fma(x, float(2 / _PI), format.rounder)
    r = minus_multiple(x, shifted - format.rounder, _PI / 2, 3)
    square, terms = r * r, range(format.sin_terms - 2)
    sine = fma(r * square, polynomial(square, [(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in terms]), r)
    rest = polynomial(square, [(-1) ** k / math.factorial(2 * k + 4) for k in terms])
    cosine = fma(square, fma(square, rest, -0.5), 1)
    odd = (bits_of(shifted) & 1).differs(0)
    result = odd.select(-cosine, sine) / odd.select(sine, cosine)
    return x.equals(0).select(x, or_library(abs(x) > format.largest_angle, result, "tan", x))


def _turned(part: Fraction, angle: Value) -> Value:
    high, low = split_constant(_PI * part, angle, 2)
    return angle + low + high


def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    low, high = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    # Past an eighth of a half turn, measure from the diagonal instead. Halving keeps the sum from overflowing.
    diagonal, scale = low > high * math.tan(math.pi / 8), (high > 1).select(high.like(0.5), 1)
    r = diagonal.select((low - high) * scale, low) / diagonal.select(fma(low, scale, high * scale), high)
    r = low.equals(high).select(0, r)  # both zero, or both infinite
    square = r * r
    series = polynomial(square, [(-1) ** (k + 1) / (2 * k + 3) for k in range(FORMATS[x.type.element].atan_terms)])
    angle = fma(r * square, series, r)
    angle = (diagonal | low.equals(math.inf)).select(_turned(Fraction(1, 4), angle), angle)
    angle = steep.select(_turned(Fraction(1, 2), -angle), angle)
    return (bits_of(x) < 0).select(_turned(Fraction(1), -angle), angle).with_sign_of(y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _other_leg(x: Value) -> Value:
    return fma(-x, x, 1).intrinsic("sqrt")


def asin(x: Value) -> Value:
    return atan2(x, _other_leg(x))


def acos(x: Value) -> Value:
    return atan2(_other_leg(x), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function for function in (sin, cos, tan, asin, acos, atan, atan2)
}
