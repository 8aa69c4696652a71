"""Arithmetic, comparisons and selection, with NumPy's promotion and its rules for division."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float, is_narrow, kind_of, limits_of

from .._use import Converter, ExportedOp
from ._dtypes import at_least_32_bits, elementwise, modular


def promoted(function: Callable[..., ol.Var]) -> Converter:
    """The converter for a function of operands that have the dtype of the result."""

    def convert(op: ExportedOp, *xs: ol.Var) -> ol.Var:
        dtype = op.outputs[0].dtype
        return xp.astype(function(*(xp.astype(x, dtype) for x in xs)), dtype)

    return convert


def direct(op_type: str, for_bools: str = "") -> Converter:
    return promoted(lambda *xs: elementwise(for_bools if xs[0].dtype == bool else op_type, *xs))


def _astype(op: ExportedOp, x: ol.Var, dtype: np.dtype[Any]) -> Any:
    return x if x.dtype == dtype else op.node("Cast", x, to=dtype)


def _extreme(op_type: str) -> Converter:
    def function(a: ol.Var, b: ol.Var) -> ol.Var:
        return elementwise(op_type, *(x if x.dtype.itemsize > 2 or is_float(x) else modular(x) for x in (a, b)))

    return promoted(function)


def _comparison(op_type: str) -> Converter:
    def convert(op: ExportedOp, a: ol.Var, b: ol.Var) -> ol.Var:
        common = xp.result_type(a.dtype, b.dtype)
        if is_float(common) and "f" not in (kind_of(a), kind_of(b)):  # No dtype holds both uint64 and int64.
            same_sign = convert(op, xp.astype(a, np.uint64), xp.astype(b, np.uint64))
            if kind_of(a) == "i" and op_type != "Equal":
                return same_sign | (a < 0)
            return same_sign & ((a if kind_of(a) == "i" else b) >= 0)
        common = np.dtype(np.int32) if kind_of(common) == "b" else common
        return elementwise(op_type, xp.astype(a, common), xp.astype(b, common), dtype=bool)

    return convert


def _not_equal(op: ExportedOp, a: ol.Var, b: ol.Var) -> ol.Var:
    return ~xp.equal(a, b)


def _isnan(op: ExportedOp, x: ol.Var) -> Any:
    return op.node("IsNaN", x) if is_float(x) else xp.zeros(x.shape, dtype=bool)


def _where(op: ExportedOp, condition: ol.Var, a: ol.Var, b: ol.Var) -> ol.Var:
    (out,) = op.outputs
    a, b = xp.astype(a, out.dtype), xp.astype(b, out.dtype)
    if (known := op.constant(condition)) is not None and known.size == 1:
        return xp.broadcast_to(a if known.item() else b, out.shape)
    if out.dtype == bool:
        return (condition & a) | (~condition & b)
    return xp.astype(elementwise("Where", condition, modular(a), modular(b)), out.dtype)


def _divide(op: ExportedOp, a: ol.Var, b: ol.Var) -> Any:
    """ONNX Runtime fuses `Div` of 1 with a following `Mul`, which can leave it with a graph that it refuses."""
    (out,), known = op.outputs, op.constant(a)
    if known is not None and known.size == 1 and known.item() == 1:
        return xp.broadcast_to(elementwise("Reciprocal", xp.astype(b, out.dtype)), out.shape)
    return direct("Div")(op, a, b)


def _floored_floats(a: ol.Var, b: ol.Var) -> tuple[ol.Var, ol.Var]:
    """The quotient comes from the exact remainder, as `a / b` can round up to a whole number."""
    a, b = at_least_32_bits(a), at_least_32_bits(b)
    rest = elementwise("Mod", a, b, fmod=1)
    short = (rest != 0) & ((b < 0) ^ (rest < 0))
    quotient = (a - rest) / b - xp.astype(short, a.dtype)
    whole = xp.floor(quotient)
    whole = whole + xp.astype(quotient - whole > 0.5, a.dtype)
    return xp.where(b == 0, a / b, whole), xp.where(short, rest + b, rest)


def _floored_integers(a: ol.Var, b: ol.Var) -> tuple[ol.Var, ol.Var]:
    """Dividing by 0, or the lowest integer by -1, would stop the runtime."""
    unsafe = (b == 0) | (b == -1) if kind_of(b) == "i" else b == 0
    divisor = xp.where(unsafe, 1, b)
    quotient, rest = elementwise("Div", a, divisor), elementwise("Mod", a, divisor)
    if kind_of(b) == "i":
        quotient = quotient - xp.astype((rest != 0) & ((a < 0) ^ (divisor < 0)), a.dtype)
    return quotient * xp.where(unsafe, b, 1), rest


def _floored(a: ol.Var, b: ol.Var) -> tuple[ol.Var, ol.Var]:
    return _floored_floats(a, b) if is_float(a) else _floored_integers(a, b)


def _power(op: ExportedOp, base: ol.Var, exponent: ol.Var) -> ol.Var:
    (out,), known = op.outputs, op.constant(exponent)
    base, exponent = xp.astype(base, out.dtype), xp.astype(exponent, out.dtype)
    single = known.item() if known is not None and known.size == 1 else np.nan
    if is_float(out):
        root = single == 0.5 and not is_narrow(out)  # As in NumPy. It differs from `Pow` at -0.0 and -inf.
        return xp.broadcast_to(xp.sqrt(base), out.shape) if root else elementwise("Pow", base, exponent)
    if single in range(1, 5):
        return xp.broadcast_to(functools.reduce(xp.multiply, [base] * int(single)), out.shape)

    def square(state: list[ol.Var]) -> list[ol.Var]:  # `Pow` rounds integers through float64
        product, factor, rest = state
        return [xp.where((rest & 1) == 1, product * factor, product), factor * factor, rest >> 1]

    start = [xp.ones(out.shape, dtype=out.dtype), base, exponent]
    return xp.while_loop(lambda state: xp.any(state[2] > 0), square, start)[0]  # type: ignore[no-any-return]


def _copysign(a: ol.Var, b: ol.Var) -> ol.Var:
    one = np.ones((), a.dtype)
    return abs(a) * xp.where((b < 0) | (1 / b < 0), -one, one)


def _nextafter(start: ol.Var, target: ol.Var) -> ol.Var:
    """Adding just over half of the spacing rounds to the neighbour. Small numbers are scaled to keep that exact."""
    limits, x, y = limits_of(start), at_least_32_bits(start), at_least_32_bits(target)
    eps, one = float(limits.eps), np.ones((), x.dtype)
    scale, towards = xp.where(abs(x) < 1, one / eps**2, one), xp.where(x < y, one, -one)
    moved = (x * scale + towards * (abs(x) * scale * (eps / 2 * (1 + eps)))) / scale
    if start.dtype != x.dtype:  # Veltkamp's rounding, as ONNX Runtime may skip a cast to float16.
        spread = moved * (eps / float(limits_of(x).eps) + 1)
        moved = xp.where(abs(moved) > float(limits.max), moved * np.inf, spread - (spread - moved))
    moved = xp.where(abs(x) < 2 * float(limits.tiny), x + towards * float(limits.smallest_subnormal), moved)
    moved = xp.where(xp.isinf(x), -towards * float(limits.max), moved)
    return xp.where((x == y) | xp.isnan(y), y, moved)


def _rounding(op_type: str) -> Converter:
    return promoted(lambda x: elementwise(op_type, x) if is_float(x) else x)


def _filled(value: int) -> Converter:
    return lambda op, x: xp.broadcast_to(np.array(value, x.dtype), x.shape)


CONVERTERS: dict[str, Converter] = {
    "core.accumulate": lambda op, *xs: functools.reduce(xp.add, xs),
    "core.narrow": _astype,
    "core.zeros_like": _filled(0),
    "core.ones_like": _filled(1),
    "math.astype": _astype,
    "math.add": direct("Add", "Or"),
    "math.subtract": direct("Sub"),
    "math.multiply": direct("Mul", "And"),
    "math.divide": _divide,
    "math.floor_divide": promoted(lambda a, b: _floored(a, b)[0]),
    "math.remainder": promoted(lambda a, b: _floored(a, b)[1]),
    "math.pow": _power,
    "math.negative": promoted(lambda x: 0 - x if kind_of(x) == "u" else elementwise("Neg", x)),
    "math.abs": promoted(lambda x: x if kind_of(x) in "bu" else elementwise("Abs", x)),
    "math.sign": promoted(lambda x: elementwise("Sign", at_least_32_bits(x))),
    "math.floor": _rounding("Floor"),
    "math.ceil": _rounding("Ceil"),
    "math.rint": _rounding("Round"),
    "math.maximum": _extreme("Max"),
    "math.minimum": _extreme("Min"),
    "math.copysign": promoted(_copysign),
    "math.nextafter": promoted(_nextafter),
    "math.equal": _comparison("Equal"),
    "math.not_equal": _not_equal,
    "math.less": _comparison("Less"),
    "math.less_equal": _comparison("LessOrEqual"),
    "math.isnan": _isnan,
    "math.where": _where,
}
