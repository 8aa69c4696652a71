"""The scalar primitives as vector code, with NumPy's rules for NaN, signed zero and integer division.

A user's `a * b + c` is never fused into one rounding. A value that two kernels both compute must come out the same
in each, or a test such as `x == max(x)` would fail.
"""

import operator
from collections.abc import Callable

import numpy as np

from oploom import dtypes
from oploom.dtypes import DType, computed_in, is_float, is_narrow, kind_of

from .._llvm import Machine, Value
from . import _exponential, _trigonometric
from ._series import fma

_Primitive = Callable[..., Value]
"""`function(kind, *operands)`, where `kind` is the NumPy kind of the operands' dtype."""


_FLOATS: dict[DType, str] = {np.dtype("float16"): "half", np.dtype("float32"): "float", np.dtype("float64"): "double"}
_BFLOAT16 = np.dtype("bfloat16")  # the upper half of a float32, kept as an integer since LLVM's own may need a library
_MEMORY_TYPES = {dtype: _FLOATS.get(dtype, f"i{dtype.itemsize * 8}") for dtype in dtypes.ALL}


def generated_dtypes(machine: Machine) -> set[DType]:
    """An op on any other dtype runs its NumPy kernel."""
    lacking = set() if machine.converts_half else {np.dtype(np.float16)}
    return {dtype for dtype in dtypes.ALL if kind_of(dtype) in "biu" or dtype in (*_FLOATS, _BFLOAT16)} - lacking


def register_type(dtype: DType) -> str:
    """A narrow float is computed in a wider one, and rounded after each step."""
    return "i1" if kind_of(dtype) == "b" else memory_type(computed_in(dtype))


def memory_type(dtype: DType) -> str:
    return _MEMORY_TYPES[dtype]


def loaded(x: Value, dtype: DType) -> Value:
    """From its `memory_type` to its `register_type`."""
    if dtype == _BFLOAT16:
        return (x.convert("zext", "i32") << 16).convert("bitcast", "float")
    return x.differs(0) if kind_of(dtype) == "b" else x.convert("fpext", register_type(dtype))


def stored(x: Value, dtype: DType) -> Value:
    """The other way, to the nearest value."""
    if dtype == _BFLOAT16:
        return _upper_half(x).binary("lshr", 16).convert("trunc", "i16")
    return x.convert("zext" if kind_of(dtype) == "b" else "fptrunc", memory_type(dtype))


def rounded(x: Value, dtype: DType) -> Value:
    if dtype == _BFLOAT16:
        return (_upper_half(x) & ~0xFFFF).convert("bitcast", "float")
    return loaded(stored(x, dtype), dtype) if is_narrow(dtype) else x


def _upper_half(x: Value) -> Value:
    """Bits whose upper half is the nearest bfloat16, with ties going to the even one."""
    bits = x.convert("bitcast", "i32")
    return x.differs(x).select(bits | 0x400000, bits + (bits.binary("lshr", 16) & 1) + 0x7FFF)


def cast(x: Value, source: DType, target: DType) -> Value:
    element = register_type(target)
    widens = x.type.of(element).bits > x.type.bits
    if kind_of(target) == "b":
        return x.differs(0)
    if not is_float(source):
        signed = kind_of(source) == "i"
        if is_float(target):
            return x.convert("sitofp" if signed else "uitofp", element)
        return x.convert(("sext" if signed else "zext") if widens else "trunc", element)
    if source == np.float64 and target == np.float16:
        return _narrowed_to_odd(x)
    if is_float(target):
        return x.convert("fpext" if widens else "fptrunc", element)
    through = "i64" if target.itemsize == 8 or target == np.uint32 else "i32"
    whole = x.convert("fptoui" if target == np.uint64 else "fptosi", through)
    return x.function.emit(whole.type, f"freeze {whole}").convert("trunc", element)  # out of range is some value


def _narrowed_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as this float64: its last bit stands for all those cut off."""
    bits, cut = x.convert("bitcast", "i64"), (1 << 29) - 1
    odd = (bits | (bits & cut) + cut) & ~cut
    return odd.convert("bitcast", "double").convert("fptrunc", "float")


def _less(kind: str, a: Value, b: Value) -> Value:
    return a.compare({"f": "olt", "i": "slt"}.get(kind, "ult"), b)


def _less_equal(kind: str, a: Value, b: Value) -> Value:
    return a.compare({"f": "ole", "i": "sle"}.get(kind, "ule"), b)


def _extreme(kind: str, a: Value, b: Value, b_wins: Value) -> Value:
    picked = b_wins.select(b, a)
    return b.differs(b).select(b, picked) if kind == "f" else picked


def _sign(kind: str, x: Value) -> Value:
    zero = x.like(0)
    return _less(kind, zero, x).select(1, _less(kind, x, zero).select(-1, x.equals(0).select(0, x)))


def _divmod(kind: str, a: Value, b: Value) -> tuple[Value, Value]:
    if kind == "f":
        return _float_divmod(a, b)
    by_zero = b.equals(0)
    if kind == "u":
        safe = by_zero.select(1, b)
        return by_zero.select(0, a // safe), a % safe
    negates = b.equals(-1)  # The smallest integer over -1 would trap, as a division by 0 would.
    safe = (by_zero | negates).select(1, b)
    quotient, rest = a.binary("sdiv", safe), a.binary("srem", safe)
    wrong_sign = rest.differs(0) & ((rest ^ b) < 0)
    quotient = by_zero.select(0, negates.select(-a, wrong_sign.select(quotient - 1, quotient)))
    return quotient, wrong_sign.select(rest + b, rest)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = a.binary("frem", b)
    wrong_sign = rest.differs(0) & ((rest < 0) ^ (b < 0))
    exact = (a - rest) / b
    exact = wrong_sign.select(exact - 1, exact)
    whole = exact.intrinsic("floor")
    whole = exact.equals(0).select(a.like(0).with_sign_of(a / b), (exact - whole > 0.5).select(whole + 1, whole))
    rest = rest.equals(0).select(rest.with_sign_of(b), wrong_sign.select(rest + b, rest))
    return b.equals(0).select(a / b, whole), rest


def _shift(kind: str, opcode: str, x: Value, count: Value) -> Value:
    """A count that is negative, or the width or more, shifts everything out."""
    inside = count.compare("ult", x.type.bits)
    if opcode == "lshr" and kind == "i":
        return x >> inside.select(count, x.type.bits - 1)
    return inside.select(x.binary(opcode, count), 0)


def _nextafter(x: Value, towards: Value) -> Value:
    bits = x.convert("bitcast", f"i{x.type.bits}")
    moved = ((x < towards) ^ (x < 0)).select(bits + 1, bits - 1).convert("bitcast", x.type.element)
    smallest = bits.like(1).convert("bitcast", x.type.element).with_sign_of(towards)
    return x.compare("uno", towards).select(
        x + towards, x.equals(towards).select(towards, x.equals(0).select(smallest, moved))
    )


def _threefry(key: Value, counter: Value) -> Value:
    low, high, a, b = (
        half.convert("trunc", "i32") for word in (key, counter) for half in (word, word.binary("lshr", 32))
    )
    keys = [low, high, low ^ high ^ 0x1BD11BDA]
    a, b = a + low, b + high
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b
            b = b.intrinsic("fshl", b, rotation) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a.convert("zext", "i64") | b.convert("zext", "i64") << 32


def _any_kind(function: Callable[..., Value]) -> _Primitive:
    return lambda kind, *operands: function(*operands)


def _on_floats(intrinsic: str) -> _Primitive:
    return lambda kind, x, *others: x.intrinsic(intrinsic, *others) if kind == "f" else x


FUNCTIONS: dict[str, _Primitive] = {
    "add": lambda kind, a, b: a | b if kind == "b" else a + b,
    "subtract": _any_kind(operator.sub),
    "multiply": lambda kind, a, b: a & b if kind == "b" else a * b,
    "fma": _any_kind(fma),
    "divide": _any_kind(operator.truediv),
    "floor_divide": lambda kind, a, b: _divmod(kind, a, b)[0],
    "remainder": lambda kind, a, b: _divmod(kind, a, b)[1],
    "negative": _any_kind(operator.neg),
    "abs": lambda kind, x: abs(x) if kind in "fi" else x,
    "sign": _sign,
    "maximum": lambda kind, a, b: _extreme(kind, a, b, _less(kind, a, b)),
    "minimum": lambda kind, a, b: _extreme(kind, a, b, _less(kind, b, a)),
    "equal": _any_kind(Value.equals),
    "not_equal": _any_kind(Value.differs),
    "less": _less,
    "less_equal": _less_equal,
    "where": _any_kind(Value.select),
    "bitwise_and": _any_kind(operator.and_),
    "bitwise_or": _any_kind(operator.or_),
    "bitwise_xor": _any_kind(operator.xor),
    "bitwise_left_shift": lambda kind, x, count: _shift(kind, "shl", x, count),
    "bitwise_right_shift": lambda kind, x, count: _shift(kind, "lshr", x, count),
    "nextafter": _any_kind(_nextafter),
    "random_bits": _any_kind(_threefry),
    "bitwise_invert": _any_kind(operator.invert),
    **{name: _on_floats(name) for name in ("floor", "ceil", "rint", "sqrt")},
    "copysign": _any_kind(Value.with_sign_of),
    **{name: _any_kind(function) for name, function in (_exponential.FUNCTIONS | _trigonometric.FUNCTIONS).items()},
}
