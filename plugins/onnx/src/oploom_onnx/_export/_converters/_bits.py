"""Bitwise ops, and the cipher behind random draws."""

import functools
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import kind_of

from .._use import Converter, ExportedOp
from ._arithmetic import direct, promoted
from ._dtypes import elementwise

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _shifted(x: ol.Var, count: ol.Var, direction: str) -> ol.Var:
    """`BitShift` takes only unsigned integers, and counts below their width. Any other count shifts all out."""
    if kind_of(x) == "i" and direction == "RIGHT":
        sign = -xp.astype(x < 0, x.dtype)
        return xp.astype(_shifted(xp.astype(x ^ sign, f"u{x.dtype.itemsize}"), count, direction), x.dtype) ^ sign
    unsigned, width = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize
    count = xp.astype(count, unsigned)
    moved = elementwise("BitShift", xp.astype(x, unsigned), count & (width - 1), direction=direction)
    return xp.where(count < width, moved, 0)


def _shift(direction: str) -> Converter:
    def convert(op: ExportedOp, x: ol.Var, count: ol.Var) -> Any:
        known = op.constant(count)
        if x.dtype == count.dtype and kind_of(x) == "u" and known is not None and (known < 8 * x.dtype.itemsize).all():
            return op.node("BitShift", x, count, direction=direction)
        return promoted(functools.partial(_shifted, direction=direction))(op, x, count)

    return convert


def _random_bits(op: ExportedOp, key: ol.Var, counter: ol.Var) -> ol.Var:
    """Threefry-2x32 with 20 rounds, so that a key gives the bits that it gives on every device."""
    low, high, a, b = (xp.astype(half, np.uint32) for word in (key, counter) for half in (word, word >> 32))
    keys = [low, high, low ^ high ^ _PARITY]
    a, b = a + low, b + high
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << rotation | b >> (32 - rotation)) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return xp.astype(a, np.uint64) | xp.astype(b, np.uint64) << 32


CONVERTERS: dict[str, Converter] = {
    "math.bitwise_and": direct("BitwiseAnd", "And"),
    "math.bitwise_or": direct("BitwiseOr", "Or"),
    "math.bitwise_xor": direct("BitwiseXor", "Xor"),
    "math.bitwise_invert": direct("BitwiseNot", "Not"),
    "math.bitwise_left_shift": _shift("LEFT"),
    "math.bitwise_right_shift": _shift("RIGHT"),
    "math.random_bits": _random_bits,
}
