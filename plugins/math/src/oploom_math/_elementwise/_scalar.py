"""The primitives that work element by element, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oploom as ol
from oploom.dtypes import is_complex, kind_of, limits_of, promoted
from oploom.internal import current_trace

from .._base import (
    Binary,
    Draw,
    Unary,
    above_zero,
    as_dtype,
    binary,
    check_device,
    check_real,
    common_dtype,
    imaginary,
    inside_unit,
    logical,
    operand,
    real,
    sum_to,
    ufunc_rule,
    unary,
    unary_samples,
    whole,
)
from ._parts import conjugated, imag_op, real_op

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def unbroadcast(grad: ol.Var, x: ol.Var) -> ol.Var:
    """The gradient of a broadcast and promoted operand, brought back to that operand's shape and dtype."""
    return _gradient_for(sum_to(grad, x.shape), x)


def _gradient_for(grad: ol.Var, x: ol.Var) -> ol.Var:
    return astype(real_op(grad) if is_complex(grad) and not is_complex(x) else grad, x.dtype)


def _analytic(name: str, ufunc: np.ufunc, doc: str, slope: Any, draws: Sequence[Draw] = (real,)) -> Unary:
    """`slope` is `out_grad` times the derivative. A complex gradient takes the conjugate of that derivative."""

    @functools.wraps(slope)
    def grad(out_grad: ol.Var, **values: ol.Var) -> ol.Var:
        return conjugated(slope(out_grad=conjugated(out_grad), **values))

    return unary(name, ufunc, doc, grad, (*draws, imaginary))


def partials(*rules: Callable[..., ol.Var]) -> Callable[..., list[ol.Var | None]]:
    """A binary op's gradient from one rule for each operand. A rule names what it needs of `g`, `x1`, `x2`, `out`."""
    asked = [list(inspect.signature(rule).parameters) for rule in rules]

    def grad(op: ol.GradOpDescMakerBase, x1: ol.Var, x2: ol.Var, out: ol.Var, out_grad: ol.Var) -> list[ol.Var | None]:
        known = {"g": conjugated(out_grad), "x1": astype(x1, out.dtype), "x2": astype(x2, out.dtype), "out": out}
        return [
            unbroadcast(conjugated(rule(*map(known.get, names))), x) if op.needs_grad(slot)[0] else None
            for rule, names, slot, x in zip(rules, asked, ("x1", "x2"), (x1, x2), strict=True)
        ]

    return grad


def _share(g: ol.Var, mine: ol.Var, loses: ol.Var, other: ol.Var) -> ol.Var:
    return where(loses, 0, where(mine == other, g / 2, g))


def _over_square(a: ol.Var, b: ol.Var) -> ol.Var:
    """`a / (a*a + b*b)`, and 0 at the origin."""
    squares = a * a + b * b
    return a / where(squares == 0, 1, squares)


def _base(x: ol.Var, exponent: ol.Var) -> ol.Var:
    """`x`, or 1 where the slope of `x ** 0` would be `0 * inf`. Masking the slope itself would spoil the next order."""
    return where((exponent == 0) & ~(abs(x) >= limits_of(x).tiny), 1, x)


def _sign_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var) -> Any:
    if not is_complex(x):
        return None
    return 1j * out * imag_op(conjugated(out) * out_grad) / where(x == 0, 1, abs(x))


_FLAT = ol.EmptyGradOpMaker
_NUMBERS = (real, whole, imaginary)

negative: Unary = unary("negative", np.negative, "`-x`.", lambda out_grad: -out_grad, _NUMBERS)
abs: Unary = unary("abs", np.abs, "`|x|`, with slope 0 at 0.", lambda x, out_grad: out_grad * sign(x), _NUMBERS)
sign: Unary = unary("sign", np.sign, "`x / |x|`, but 0 for 0.", _sign_grad, _NUMBERS)
floor: Unary = unary("floor", np.floor, "Round down.", _FLAT, (real, whole))
ceil: Unary = unary("ceil", np.ceil, "Round up.", _FLAT, (real, whole))
rint: Unary = unary("rint", np.rint, "Round to the nearest whole float, with ties going to the even one.", _FLAT)
sqrt: Unary = _analytic("sqrt", np.sqrt, "The square root.", lambda out, out_grad: out_grad / (2 * out), (above_zero,))
exp: Unary = _analytic("exp", np.exp, "`e**x`.", lambda out, out_grad: out_grad * out)
expm1: Unary = _analytic("expm1", np.expm1, "`e**x - 1`, accurate near 0.", lambda x, out_grad: out_grad * exp(x))
log: Unary = _analytic("log", np.log, "The natural logarithm.", lambda x, out_grad: out_grad / x, (above_zero,))
log1p: Unary = _analytic(
    "log1p", np.log1p, "`log(1 + x)`, accurate near 0.", lambda x, out_grad: out_grad / (1 + x), (inside_unit,)
)
sin: Unary = _analytic("sin", np.sin, "The sine.", lambda x, out_grad: out_grad * cos(x))
cos: Unary = _analytic("cos", np.cos, "The cosine.", lambda x, out_grad: -out_grad * sin(x))
tanh: Unary = _analytic("tanh", np.tanh, "The hyperbolic tangent.", lambda out, out_grad: out_grad * (1 - out * out))
tan: Unary = _analytic("tan", np.tan, "The tangent.", lambda out, out_grad: out_grad * (1 + out * out), (inside_unit,))
sinh: Unary = _analytic("sinh", np.sinh, "The hyperbolic sine.", lambda x, out_grad: out_grad * cosh(x))
cosh: Unary = _analytic("cosh", np.cosh, "The hyperbolic cosine.", lambda x, out_grad: out_grad * sinh(x))
asin: Unary = _analytic(
    "asin", np.arcsin, "The inverse sine.", lambda x, out_grad: out_grad / sqrt((1 - x) * (1 + x)), (inside_unit,)
)
acos: Unary = _analytic(
    "acos", np.arccos, "The inverse cosine.", lambda x, out_grad: -out_grad / sqrt((1 - x) * (1 + x)), (inside_unit,)
)
atan: Unary = _analytic("atan", np.arctan, "The inverse tangent.", lambda x, out_grad: out_grad / (1 + x * x))
asinh: Unary = _analytic(
    "asinh", np.arcsinh, "The inverse hyperbolic sine.", lambda out, out_grad: out_grad / cosh(out)
)
acosh: Unary = _analytic(
    "acosh",
    np.arccosh,
    "The inverse hyperbolic cosine.",
    lambda x, out_grad: out_grad / (sqrt(x - 1) * sqrt(x + 1)),
    (lambda rng, shape: np.asarray(1 + above_zero(rng, shape)),),
)
atanh: Unary = _analytic(
    "atanh",
    np.arctanh,
    "The inverse hyperbolic tangent.",
    lambda x, out_grad: out_grad / ((1 - x) * (1 + x)),
    (inside_unit,),
)
log2: Unary = _analytic(
    "log2", np.log2, "The logarithm to base 2.", lambda x, out_grad: out_grad / (x * math.log(2)), (above_zero,)
)
log10: Unary = _analytic(
    "log10", np.log10, "The logarithm to base 10.", lambda x, out_grad: out_grad / (x * math.log(10)), (above_zero,)
)
bitwise_invert: Unary = unary("bitwise_invert", np.invert, "`~x`.", _FLAT, (whole, logical))

add: Binary = binary("add", np.add, "`x1 + x2`.", partials(lambda g: g, lambda g: g), (*_NUMBERS, logical))
subtract: Binary = binary("subtract", np.subtract, "`x1 - x2`.", partials(lambda g: g, lambda g: -g), _NUMBERS)
multiply: Binary = binary(
    "multiply", np.multiply, "`x1 * x2`.", partials(lambda g, x2: g * x2, lambda g, x1: g * x1), (*_NUMBERS, logical)
)
divide: Binary = binary(
    "divide",
    np.divide,
    "`x1 / x2`.",
    partials(lambda g, x2: g / x2, lambda g, x2, out: -(g / x2) * out),
    (above_zero, imaginary),
)
floor_divide: Binary = binary("floor_divide", np.floor_divide, "`x1 // x2`. An integer over 0 is 0.", _FLAT)
remainder: Binary = binary(
    "remainder",
    np.remainder,
    "`x1 % x2`, with the sign of `x2`.",
    partials(lambda g: g, lambda g, x1, x2: -g * (x1 // x2)),
)
pow: Binary = binary(
    "pow",
    np.power,
    "`x1 ** x2`.",
    partials(
        lambda g, x1, x2: g * (x2 * _base(x1, x2) ** (x2 - 1)),
        lambda g, x1, out: g * out * log(where(x1 == 0, 1, x1)),
    ),
    (above_zero, imaginary),
)
maximum: Binary = binary(
    "maximum",
    np.maximum,
    "The larger, or NaN if either is. A tie shares the gradient equally.",
    partials(lambda g, x1, x2: _share(g, x1, x1 < x2, x2), lambda g, x1, x2: _share(g, x2, x2 < x1, x1)),
    (real, whole, logical),
)
minimum: Binary = binary(
    "minimum",
    np.minimum,
    "The smaller, or NaN if either is. A tie shares the gradient equally.",
    partials(lambda g, x1, x2: _share(g, x1, x1 > x2, x2), lambda g, x1, x2: _share(g, x2, x2 > x1, x1)),
    (real, whole, logical),
)
atan2: Binary = binary(
    "atan2",
    np.arctan2,
    "The angle of the point whose y is `x1` and whose x is `x2`.",
    partials(lambda g, x1, x2: g * _over_square(x2, x1), lambda g, x1, x2: -g * _over_square(x1, x2)),
)
copysign: Binary = binary(
    "copysign",
    np.copysign,
    "`x1` with the sign of `x2`.",
    lambda x1, out, out_grad: (unbroadcast(out_grad * sign(x1) * sign(out), x1), None),
)
nextafter: Binary = binary(
    "nextafter",
    np.nextafter,
    "The float next to `x1`, towards `x2`.",
    lambda x1, out_grad: (unbroadcast(out_grad, x1), None),
    (real,),
)
bitwise_left_shift: Binary = binary("bitwise_left_shift", np.left_shift, "`x1 << x2`.", _FLAT, (whole,))
bitwise_right_shift: Binary = binary("bitwise_right_shift", np.right_shift, "`x1 >> x2`.", _FLAT, (whole,))
equal: Binary = binary("equal", np.equal, "`x1 == x2`.", _FLAT, (*_NUMBERS, logical))
not_equal: Binary = binary("not_equal", np.not_equal, "`x1 != x2`.", _FLAT, (*_NUMBERS, logical))
less: Binary = binary("less", np.less, "`x1 < x2`.", _FLAT, (real, whole, logical))
less_equal: Binary = binary("less_equal", np.less_equal, "`x1 <= x2`.", _FLAT, (real, whole, logical))
bitwise_and: Binary = binary("bitwise_and", np.bitwise_and, "`x1 & x2`.", _FLAT, (whole, logical))
bitwise_or: Binary = binary("bitwise_or", np.bitwise_or, "`x1 | x2`.", _FLAT, (whole, logical))
bitwise_xor: Binary = binary("bitwise_xor", np.bitwise_xor, "`x1 ^ x2`.", _FLAT, (whole, logical))

_erf = np.vectorize(math.erf, otypes=[np.float64])  # NumPy has none


def _real_function(x: ol.Spec) -> ol.Spec:
    check_real(x)
    return ufunc_rule(np.exp)(x)


@ol.kernel(
    _real_function,
    name="erf",
    vmap="elementwise",
    grad=lambda x, out_grad: out_grad * (2 / math.sqrt(math.pi)) * exp(-x * x),
    samples=unary_samples(real),
    reference=_erf,
)
def _erf_op(x: Any) -> Any:
    """The error function."""
    return _erf(x).astype(np.exp.resolve_dtypes((x.dtype, None))[-1])


erf: Unary = _erf_op


def _selected(condition: ol.Spec, x1: ol.Spec, x2: ol.Spec) -> ol.Spec:
    if condition.dtype != bool:
        raise ValueError(f"the condition must be bool, got {condition.dtype}; compare it with something")
    return ol.Spec(ol.dims.broadcast_shapes(condition.shape, x1.shape, x2.shape), common_dtype(x1, x2))


@ol.kernel(
    _selected,
    name="where",
    complex=True,
    vmap="elementwise",
    grad=lambda condition, x1, x2, out_grad: (
        None,
        unbroadcast(where(condition, out_grad, 0), x1),
        unbroadcast(where(condition, 0, out_grad), x2),
    ),
    samples=lambda rng: [(logical(rng, (3, 7)), draw(rng, (2, 1, 7)), draw(rng, ())) for draw in _NUMBERS],
    reference=lambda condition, x1, x2: condition * x1 + ~condition * x2,
)
def where_op(condition: ol.Array, x1: ol.Array, x2: ol.Array) -> ol.Array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    dtype = promoted(x1, x2)
    return np.where(condition, x1.astype(dtype, copy=False), x2.astype(dtype, copy=False))


def where(condition: ol.Operand, x1: ol.Operand, x2: ol.Operand, /) -> ol.Var:
    """`x1` where the condition holds, and `x2` elsewhere. A NaN in the other branch's gradient still reaches it."""
    if {type(x1), type(x2)} <= {int, float, complex}:
        x1 = np.asarray(x1, promoted(type(x1), type(x2)))
    return where_op(operand(condition), x1, x2)  # type: ignore[no-any-return]


def _cast(x: ol.Spec, *, dtype: np.dtype[Any]) -> ol.Spec:
    if is_complex(x) and kind_of(dtype) not in "bc":
        raise ValueError(f"a cast to {dtype} would lose the imaginary part; take `real` or `abs` first")
    return ol.Spec(x.shape, dtype)


@ol.kernel(
    _cast,
    name="astype",
    vmap="elementwise",
    grad=lambda x, out_grad: _gradient_for(out_grad, x),
    complex=True,
    samples=lambda rng: [
        *((real(rng, 19), {"dtype": dtype}) for dtype in ("float64", "int32", "bool", "complex128")),
        (imaginary(rng, 19), {"dtype": "bool"}),
        *((draw(rng, 19), {"dtype": dtype}) for draw in (whole, logical) for dtype in ("float32", "uint8", "int64")),
    ],
    reference=lambda x, dtype: np.array(x.tolist()).astype(dtype),
)
def astype_op(x: ol.Array, *, dtype: np.dtype[Any]) -> ol.Array:
    """`x` in another dtype. Floats are truncated to integers; those out of range give an unspecified value."""
    return x.astype(dtype)


def astype(x: ol.Operand, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> ol.Var:
    """`x` in another dtype. Floats are truncated to integers; those out of range give an unspecified value."""
    check_device(device)
    if isinstance(x, ol.Var) and x.dtype == as_dtype(dtype):
        return ol.Var(x.block, x.name)
    if not copy and type(x) is np.ndarray and x.dtype == as_dtype(dtype) and current_trace() is None:
        return x  # type: ignore[return-value]
    return astype_op(operand(x), dtype=dtype)  # type: ignore[no-any-return, arg-type]


def accumulated(x: ol.Var, dtype: np.dtype[Any] | None) -> ol.Var:
    """`x` in the dtype that NumPy would add it up in: small integers widen."""
    return astype(x, np.empty(0, x.dtype).sum().dtype if dtype is None else dtype)
