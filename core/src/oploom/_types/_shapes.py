"""Shapes: tuples of sizes and symbols."""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import TypeAlias

from ._symbol import Dim, broadcast, is_known

Shape: TypeAlias = tuple[Dim, ...]


def format_shape(shape: Iterable[Dim]) -> str:
    """A shape as it appears in programs and messages: `[batch,64]`."""
    return f"[{','.join(map(str, shape))}]"


def size(shape: Iterable[Dim]) -> Dim:
    """The number of elements."""
    return math.prod(shape)


def unify(a: Dim, b: Dim, what: str = "sizes") -> Dim:
    """The better known of two dimensions that must be equal. If that is in doubt, it is checked when a plan is made."""
    if a is not b and is_known(gap := operator.sub(a, b)) and gap:
        raise ValueError(f"{what} must be equal, got {a} and {b}")
    return b if isinstance(b, int) else a


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's broadcasting rule."""
    try:
        axes = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
        return tuple(reduce(broadcast, axis) for axis in axes)[::-1]
    except ValueError as error:
        listed = " and ".join(map(format_shape, shapes))
        raise ValueError(f"shapes {listed} cannot be combined: {error}; each pair must be equal or hold a 1") from None
