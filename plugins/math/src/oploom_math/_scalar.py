"""The primitives that work element by element, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

import oploom as ol

from ._common import Rng, Sample, as_dtype, operand

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Unary: TypeAlias = ol.Op[[ol.Operand], ol.Var]
Binary: TypeAlias = ol.Op[[ol.Operand, ol.Operand], ol.Var]
Draw: TypeAlias = Callable[[Rng, Any], ol.Array]


def real(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.normal(size=shape) * 2)


def positive(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.uniform(0.3, 3, shape))


def inside_unit(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.uniform(-0.9, 0.9, shape))


def whole(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.integers(-9, 10, shape))


def logical(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.random(shape) < 0.5)


def unary_samples(*draws: Draw) -> Callable[[Rng], list[Sample]]:
    return lambda rng: [(draw(rng, shape),) for draw in draws for shape in [(3, 7), (), (0, 2)]]


def binary_samples(*draws: Draw) -> Callable[[Rng], list[Sample]]:
    shapes = [((3, 7), (3, 7)), ((2, 1, 9), (3, 1)), ((), (0,))]
    return lambda rng: [(draw(rng, a), draw(rng, b)) for draw in draws for a, b in shapes]


def fit(grad: ol.Var, x: ol.Var) -> ol.Var:
    """The gradient of a broadcast and promoted operand, brought back to that operand's shape and dtype."""
    from ._reduce import sum_to

    return astype(sum_to(grad, x.shape), x.dtype)


def partials(*rules: Callable[..., ol.Var]) -> Callable[..., list[ol.Var | None]]:
    """A binary op's gradient from one rule for each operand. A rule names what it needs of `g`, `x1`, `x2`, `out`."""
    asked = [list(inspect.signature(rule).parameters) for rule in rules]

    def grad(op: ol.GradOpDescMakerBase, x1: ol.Var, x2: ol.Var, out: ol.Var, out_grad: ol.Var) -> list[ol.Var | None]:
        known = {"g": out_grad, "x1": astype(x1, out.dtype), "x2": astype(x2, out.dtype), "out": out}
        return [
            fit(rule(*map(known.get, names)), x) if op.needs_grad(slot)[0] else None
            for rule, names, slot, x in zip(rules, asked, ("x1", "x2"), (x1, x2), strict=True)
        ]

    return grad


@functools.cache
def _warn_of_promotion() -> None:
    warnings.warn(
        "An integer array has promoted float32 to float64, as it does in NumPy, so what follows is slower. "
        "Cast it first, with astype(x, float32).",
        RuntimeWarning,
        stacklevel=1,
    )


def _ufunc_rule(ufunc: np.ufunc) -> Callable[..., ol.Spec]:
    def rule(*xs: ol.Spec) -> ol.Spec:
        try:
            dtype = ufunc.resolve_dtypes((*(x.dtype for x in xs), None))[-1]
        except TypeError:
            raise ValueError(f"this op is not defined for {' and '.join(str(x.dtype) for x in xs)}") from None
        if dtype == np.float64 and any(x.dtype == np.float32 for x in xs) and any(x.dtype.kind in "iu" for x in xs):
            _warn_of_promotion()
        return ol.Spec(ol.dims.broadcast_shapes(*(x.shape for x in xs)), dtype)

    return rule


def _unary(name: str, ufunc: np.ufunc, doc: str, grad: Any, draws: Sequence[Draw] = (real,)) -> Unary:
    def function(x: Any) -> Any:
        return ufunc(x)

    function.__doc__ = doc
    return ol.kernel(_ufunc_rule(ufunc), name=name, grad=grad, samples=unary_samples(*draws), reference=ufunc)(function)


def _binary(name: str, ufunc: np.ufunc, doc: str, grad: Any, draws: Sequence[Draw] = (real, whole)) -> Binary:
    def function(x1: Any, x2: Any) -> Any:
        return ufunc(x1, x2)

    function.__doc__ = doc
    samples = binary_samples(*draws)
    return ol.kernel(_ufunc_rule(ufunc), name=name, grad=grad, samples=samples, reference=ufunc)(function)


def _share(g: ol.Var, mine: ol.Var, loses: ol.Var, other: ol.Var) -> ol.Var:
    return where(loses, 0, where(mine == other, g / 2, g))


def _over_square(a: ol.Var, b: ol.Var) -> ol.Var:
    """`a / (a*a + b*b)`, and 0 at the origin."""
    squares = a * a + b * b
    return a / where(squares == 0, 1, squares)


def _base(x: ol.Var, exponent: ol.Var) -> ol.Var:
    """`x`, or 1 where the slope of `x ** 0` would be `0 * inf`. Masking the slope itself would spoil the next order."""
    return where((exponent == 0) & ~(abs(x) >= np.finfo(x.dtype).tiny), 1, x)


_FLAT = ol.EmptyGradOpMaker

negative: Unary = _unary("negative", np.negative, "`-x`.", lambda out_grad: -out_grad, (real, whole))
abs: Unary = _unary("abs", np.abs, "`|x|`, with slope 0 at 0.", lambda x, out_grad: out_grad * sign(x), (real, whole))
sign: Unary = _unary("sign", np.sign, "-1, 0 or 1, and NaN for NaN.", _FLAT, (real, whole))
floor: Unary = _unary("floor", np.floor, "Round down.", _FLAT, (real, whole))
ceil: Unary = _unary("ceil", np.ceil, "Round up.", _FLAT, (real, whole))
rint: Unary = _unary("rint", np.rint, "Round to the nearest whole float, with ties going to the even one.", _FLAT)
sqrt: Unary = _unary("sqrt", np.sqrt, "The square root.", lambda out, out_grad: out_grad / (2 * out), (positive,))
exp: Unary = _unary("exp", np.exp, "`e**x`.", lambda out, out_grad: out_grad * out)
expm1: Unary = _unary("expm1", np.expm1, "`e**x - 1`, accurate near 0.", lambda x, out_grad: out_grad * exp(x))
log: Unary = _unary("log", np.log, "The natural logarithm.", lambda x, out_grad: out_grad / x, (positive,))
log1p: Unary = _unary(
    "log1p", np.log1p, "`log(1 + x)`, accurate near 0.", lambda x, out_grad: out_grad / (1 + x), (inside_unit,)
)
sin: Unary = _unary("sin", np.sin, "The sine.", lambda x, out_grad: out_grad * cos(x))
cos: Unary = _unary("cos", np.cos, "The cosine.", lambda x, out_grad: -out_grad * sin(x))
tanh: Unary = _unary("tanh", np.tanh, "The hyperbolic tangent.", lambda out, out_grad: out_grad * (1 - out * out))
tan: Unary = _unary("tan", np.tan, "The tangent.", lambda out, out_grad: out_grad * (1 + out * out), (inside_unit,))
sinh: Unary = _unary("sinh", np.sinh, "The hyperbolic sine.", lambda x, out_grad: out_grad * cosh(x))
cosh: Unary = _unary("cosh", np.cosh, "The hyperbolic cosine.", lambda x, out_grad: out_grad * sinh(x))
asin: Unary = _unary(
    "asin", np.arcsin, "The inverse sine.", lambda x, out_grad: out_grad / sqrt((1 - x) * (1 + x)), (inside_unit,)
)
acos: Unary = _unary(
    "acos", np.arccos, "The inverse cosine.", lambda x, out_grad: -out_grad / sqrt((1 - x) * (1 + x)), (inside_unit,)
)
atan: Unary = _unary("atan", np.arctan, "The inverse tangent.", lambda x, out_grad: out_grad / (1 + x * x))
asinh: Unary = _unary("asinh", np.arcsinh, "The inverse hyperbolic sine.", lambda out, out_grad: out_grad / cosh(out))
acosh: Unary = _unary(
    "acosh",
    np.arccosh,
    "The inverse hyperbolic cosine.",
    lambda x, out_grad: out_grad / (sqrt(x - 1) * sqrt(x + 1)),
    (lambda rng, shape: np.asarray(1 + positive(rng, shape)),),
)
atanh: Unary = _unary(
    "atanh",
    np.arctanh,
    "The inverse hyperbolic tangent.",
    lambda x, out_grad: out_grad / ((1 - x) * (1 + x)),
    (inside_unit,),
)
log2: Unary = _unary(
    "log2", np.log2, "The logarithm to base 2.", lambda x, out_grad: out_grad / (x * math.log(2)), (positive,)
)
log10: Unary = _unary(
    "log10", np.log10, "The logarithm to base 10.", lambda x, out_grad: out_grad / (x * math.log(10)), (positive,)
)
bitwise_invert: Unary = _unary("bitwise_invert", np.invert, "`~x`.", _FLAT, (whole, logical))

add: Binary = _binary("add", np.add, "`x1 + x2`.", partials(lambda g: g, lambda g: g), (real, whole, logical))
subtract: Binary = _binary("subtract", np.subtract, "`x1 - x2`.", partials(lambda g: g, lambda g: -g))
multiply: Binary = _binary(
    "multiply", np.multiply, "`x1 * x2`.", partials(lambda g, x2: g * x2, lambda g, x1: g * x1), (real, whole, logical)
)
divide: Binary = _binary(
    "divide", np.divide, "`x1 / x2`.", partials(lambda g, x2: g / x2, lambda g, x2, out: -(g / x2) * out), (positive,)
)
floor_divide: Binary = _binary("floor_divide", np.floor_divide, "`x1 // x2`. An integer over 0 is 0.", _FLAT)
remainder: Binary = _binary(
    "remainder",
    np.remainder,
    "`x1 % x2`, with the sign of `x2`.",
    partials(lambda g: g, lambda g, x1, x2: -g * (x1 // x2)),
)
pow: Binary = _binary(
    "pow",
    np.power,
    "`x1 ** x2`.",
    partials(
        lambda g, x1, x2: g * (x2 * _base(x1, x2) ** (x2 - 1)),
        lambda g, x1, out: g * out * log(where(x1 == 0, 1, x1)),
    ),
    (positive,),
)
maximum: Binary = _binary(
    "maximum",
    np.maximum,
    "The larger, or NaN if either is. A tie shares the gradient equally.",
    partials(lambda g, x1, x2: _share(g, x1, x1 < x2, x2), lambda g, x1, x2: _share(g, x2, x2 < x1, x1)),
    (real, whole, logical),
)
minimum: Binary = _binary(
    "minimum",
    np.minimum,
    "The smaller, or NaN if either is. A tie shares the gradient equally.",
    partials(lambda g, x1, x2: _share(g, x1, x1 > x2, x2), lambda g, x1, x2: _share(g, x2, x2 > x1, x1)),
    (real, whole, logical),
)
atan2: Binary = _binary(
    "atan2",
    np.arctan2,
    "The angle of the point whose y is `x1` and whose x is `x2`.",
    partials(lambda g, x1, x2: g * _over_square(x2, x1), lambda g, x1, x2: -g * _over_square(x1, x2)),
)
copysign: Binary = _binary(
    "copysign",
    np.copysign,
    "`x1` with the sign of `x2`.",
    lambda x1, out, out_grad: (fit(out_grad * sign(x1) * sign(out), x1), None),
)
nextafter: Binary = _binary(
    "nextafter",
    np.nextafter,
    "The float next to `x1`, towards `x2`.",
    lambda x1, out_grad: (fit(out_grad, x1), None),
    (real,),
)
bitwise_left_shift: Binary = _binary("bitwise_left_shift", np.left_shift, "`x1 << x2`.", _FLAT, (whole,))
bitwise_right_shift: Binary = _binary("bitwise_right_shift", np.right_shift, "`x1 >> x2`.", _FLAT, (whole,))
equal: Binary = _binary("equal", np.equal, "`x1 == x2`.", _FLAT, (real, whole, logical))
not_equal: Binary = _binary("not_equal", np.not_equal, "`x1 != x2`.", _FLAT, (real, whole, logical))
less: Binary = _binary("less", np.less, "`x1 < x2`.", _FLAT, (real, whole, logical))
less_equal: Binary = _binary("less_equal", np.less_equal, "`x1 <= x2`.", _FLAT, (real, whole, logical))
bitwise_and: Binary = _binary("bitwise_and", np.bitwise_and, "`x1 & x2`.", _FLAT, (whole, logical))
bitwise_or: Binary = _binary("bitwise_or", np.bitwise_or, "`x1 | x2`.", _FLAT, (whole, logical))
bitwise_xor: Binary = _binary("bitwise_xor", np.bitwise_xor, "`x1 ^ x2`.", _FLAT, (whole, logical))

_erf = np.vectorize(math.erf, otypes=[np.float64])  # NumPy has none


@ol.kernel(
    _ufunc_rule(np.exp),
    name="erf",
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
    return ol.Spec(ol.dims.broadcast_shapes(condition.shape, x1.shape, x2.shape), np.result_type(x1.dtype, x2.dtype))


@ol.kernel(
    _selected,
    name="where",
    grad=lambda condition, x1, x2, out_grad: (
        None,
        fit(where(condition, out_grad, 0), x1),
        fit(where(condition, 0, out_grad), x2),
    ),
    samples=lambda rng: [(logical(rng, (3, 7)), draw(rng, (2, 1, 7)), draw(rng, ())) for draw in (real, whole)],
    reference=lambda condition, x1, x2: condition * x1 + ~condition * x2,
)
def where_op(condition: ol.Array, x1: ol.Array, x2: ol.Array) -> ol.Array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return np.where(condition, x1, x2)


def where(condition: ol.Operand, x1: ol.Operand, x2: ol.Operand, /) -> ol.Var:
    """`x1` where the condition holds, and `x2` elsewhere. A NaN in the other branch's gradient still reaches it."""
    if type(x1) in (int, float) and type(x2) in (int, float):
        x1 = np.asarray(x1, np.result_type(type(x1), type(x2)))
    return where_op(operand(condition), x1, x2)  # type: ignore[no-any-return]


@ol.kernel(
    lambda x, *, dtype: ol.Spec(x.shape, dtype),
    name="astype",
    grad=lambda x, out_grad: astype(out_grad, x.dtype),
    samples=lambda rng: [
        *((real(rng, 19), {"dtype": dtype}) for dtype in ("float64", "int32", "bool")),
        *((draw(rng, 19), {"dtype": dtype}) for draw in (whole, logical) for dtype in ("float32", "uint8", "int64")),
    ],
    reference=lambda x, dtype: np.array(x.tolist()).astype(dtype),
)
def astype_op(x: ol.Array, *, dtype: np.dtype[Any]) -> ol.Array:
    """`x` in another dtype. Floats are truncated to integers; those out of range give an unspecified value."""
    return x.astype(dtype)


def astype(x: ol.Operand, dtype: DTypeLike, /, *, copy: bool = True, device: None = None) -> ol.Var:
    """`x` in another dtype. Floats are truncated to integers; those out of range give an unspecified value."""
    if isinstance(x, ol.Var) and x.dtype == as_dtype(dtype):
        return ol.Var(x.block, x.name)
    return astype_op(operand(x), dtype=dtype)  # type: ignore[no-any-return, arg-type]
