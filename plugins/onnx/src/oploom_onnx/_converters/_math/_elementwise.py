"""Arithmetic, comparisons, bits and casts."""

import functools
from collections.abc import Callable

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float, kind_of, promoted

from .._common import Node, Optional, as_dtype, choice, converts, scalar

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Reciprocal Round Sign"
_UNARY: dict[str, Callable[..., ol.Var]] = {
    **{name: getattr(xp, name.lower()) for name in f"{_SAME_NAME} Sin Sinh Sqrt Tan Tanh".split()},
    "Neg": xp.negative,
    "Not": xp.logical_not,
    "BitwiseNot": xp.bitwise_invert,
}
_DIRECT: dict[str, Callable[..., ol.Var]] = {
    "Add": xp.add,
    "Sub": xp.subtract,
    "Mul": xp.multiply,
    "MatMul": xp.matmul,
    "And": xp.logical_and,
    "Or": xp.logical_or,
    "Xor": xp.logical_xor,
    "BitwiseAnd": xp.bitwise_and,
    "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor,
    "Equal": xp.equal,
    "Greater": xp.greater,
    "GreaterOrEqual": xp.greater_equal,
    "Less": xp.less,
    "LessOrEqual": xp.less_equal,
    "IsNaN": xp.isnan,
    "Where": xp.where,
}
_VARIADIC: dict[str, Callable[..., ol.Var]] = {"Max": xp.maximum, "Min": xp.minimum, "Sum": xp.add, "Mean": xp.add}


@converts(*_UNARY)
def unary(node: Node, x: ol.Var) -> ol.Var:
    return xp.astype(_UNARY[node.op_type](x), x.dtype)


@converts(*_DIRECT)
def direct(node: Node, *xs: ol.Var) -> ol.Var:
    return _DIRECT[node.op_type](*xs)


@converts(*_VARIADIC)
def variadic(node: Node, *xs: ol.Var) -> ol.Var:
    total = functools.reduce(_VARIADIC[node.op_type], xs)
    return total / len(xs) if node.op_type == "Mean" else total


@converts("Div")
def divide(node: Node, a: ol.Var, b: ol.Var) -> ol.Var:
    """Integers round towards zero."""
    if kind_of(a) != "i":
        return a / b if is_float(a) else a // b
    return (a + xp.where((a < 0) != (b < 0), b - xp.sign(b), 0)) // b


@converts("Mod")
def mod(node: Node, a: ol.Var, b: ol.Var) -> ol.Var:
    """The result has the sign of `b`, or with `fmod` that of `a`."""
    if not node.attrs["fmod"]:
        return a % b
    return xp.copysign(abs(a) % abs(b), a) if is_float(a) else a - b * divide(node, a, b)


@converts("Pow")
def power(node: Node, x: ol.Var, y: ol.Var) -> ol.Var:
    known = node.known(y)
    if known is not None and known.size == 1 and y.ndim <= x.ndim and known.item() in (2, 3):
        return x * x if known.item() == 2 else x * x * x
    dtype = x.dtype if is_float(x) else promoted(x.dtype, y.dtype)
    return xp.astype(xp.astype(x, dtype) ** xp.astype(y, dtype), x.dtype)


@converts("BitShift")
def bit_shift(node: Node, x: ol.Var, y: ol.Var) -> ol.Var:
    return x << y if choice(node, "direction", ("LEFT", "RIGHT")) == "LEFT" else x >> y


@converts("IsInf")
def is_inf(node: Node, x: ol.Var) -> ol.Var:
    positive, negative = (bool(node.attrs[f"detect_{side}"]) for side in ("positive", "negative"))
    return ((x == np.inf) & positive) | ((x == -np.inf) & negative)


@converts("Clip")
def clip(node: Node, x: ol.Var, low: Optional = None, high: Optional = None) -> ol.Var:
    if node.opset < 11:
        return xp.clip(x, node.attrs["min"], node.attrs["max"])
    return xp.clip(x, *(None if bound is None else scalar(bound) for bound in (low, high)))


@converts("Cast")
def cast(node: Node, x: ol.Var) -> ol.Var:
    return xp.astype(x, as_dtype(node.attrs["to"]))


@converts("BitCast")
def bit_cast(node: Node, x: ol.Var) -> ol.Var:
    dtype = as_dtype(node.attrs["to"])
    if dtype != x.dtype and ("f" in (kind_of(dtype), kind_of(x)) or dtype.itemsize != x.dtype.itemsize):
        raise ValueError(f"oploom reinterprets bits only between integers of one width, not {x.dtype} as {dtype}")
    return xp.astype(x, dtype)


@converts("CastLike")
def cast_like(node: Node, x: ol.Var, like: ol.Var) -> ol.Var:
    return xp.astype(x, like.dtype)
