"""Arrays that start on a cache line. NumPy's do not, so half of all vector loads from them would span two."""

import itertools
import math

import numpy as np

import oploom as ol
from oploom.dtypes import DType

ALIGNMENT = 64
_SMALLEST_ALIGNED = 16 << 10
_turns = itertools.count()


def aligned(nbytes: int, shift: int = 0) -> ol.Array:
    """Uninitialised bytes."""
    memory = np.empty(nbytes + shift + ALIGNMENT, np.uint8)
    start = shift + -memory.ctypes.data % ALIGNMENT
    return memory[start : start + nbytes]


def empty(shape: tuple[int, ...], dtype: DType) -> ol.Array:
    """Large ones are staggered, since a weight and its optimizer's state would otherwise share their cache sets."""
    if (nbytes := math.prod(shape) * dtype.itemsize) < _SMALLEST_ALIGNED:
        return np.empty(shape, dtype)
    return aligned(nbytes, next(_turns) % 7 * 5 * ALIGNMENT).view(dtype).reshape(shape)
