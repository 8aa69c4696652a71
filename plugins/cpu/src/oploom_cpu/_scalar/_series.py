"""What the elementary functions share. They are inline vector code, since a call to the C library would end fusion.

Each reduces its argument to a small interval and evaluates a polynomial there: a Taylor series, unless noted.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._llvm import Operand, Value


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    atan_terms: int
    largest_angle: float  # beyond this, three floats no longer hold enough digits of pi

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves that number in the low bits."""
        return 1.5 * 2.0**self.mantissa


FORMATS = {
    "float": _Format("i32", 23, 127, 7, 4, 6, 8, 2.0**17),
    "double": _Format("i64", 52, 1023, 13, 10, 10, 20, 2.0**30),
}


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


def split_constant(number: Fraction, x: Value, count: int) -> list[float]:
    """Floats of `x`'s precision that add up to `number`."""
    parts: list[float] = []
    for _ in range(count):
        rest = float(number - sum(map(Fraction, parts)))
        parts.append(float(np.float32(rest)) if x.type.element == "float" else rest)
    return parts


def minus_multiple(x: Value, count: Value, unit: Fraction, parts: int) -> Value:
    for part in split_constant(unit, x, parts):
        x = fma(count, -part, x)
    return x


def bits_of(x: Value) -> Value:
    return x.convert("bitcast", FORMATS[x.type.element].integer)


def or_library(hard: Value, result: Value, name: str, *args: Value) -> Value:
    """The C library's answer in the `hard` lanes. It is called only if there are any."""
    with result.function.when(hard.any(), [result], rare=True) as final:
        final[0] = hard.select(args[0].intrinsic(name, *args[1:]), result)
    return final[0]
