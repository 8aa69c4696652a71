"""Bitwise ops, and the cipher behind random draws."""

import numpy as np

import oploom as ol
import oploom_math as xp

from ._arithmetic import direct, promoted
from ._dtypes import elementwise
from ._use import Converter, ExportedOp

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _shifted(x: ol.Var, count: ol.Var, direction: str) -> ol.Var:
    """`BitShift` takes only unsigned integers, and counts below their width. Any other count shifts all out."""
    unsigned, width = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize
    count = xp.astype(count, unsigned)
    moved = elementwise("BitShift", xp.astype(x, unsigned), count & (width - 1), direction=direction)
    return xp.astype(xp.where(count < width, moved, 0), x.dtype)


def _shifted_right(x: ol.Var, count: ol.Var) -> ol.Var:
    if x.dtype.kind == "u":
        return _shifted(x, count, "RIGHT")
    sign = -xp.astype(x < 0, x.dtype)
    return _shifted(x ^ sign, count, "RIGHT") ^ sign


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
    "math.bitwise_left_shift": promoted(lambda x, count: _shifted(x, count, "LEFT")),
    "math.bitwise_right_shift": promoted(_shifted_right),
    "math.random_bits": _random_bits,
}
