"""The functions that need no factorisation."""

from typing import Any

import oploom as ol
from oploom import dims

from .._base import integer, operand, unchanged
from .._everyday import _functions
from .._shapes._creation import eye
from .._shapes._manipulation import moveaxis, stack
from .._shapes._views import broadcast_to
from ._solving import inv


def cross(x1: ol.Operand, x2: ol.Operand, /, *, axis: int = -1) -> ol.Var:
    """The cross products of the vectors of 3 elements along an axis, with the other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in (x1, x2))
    if not dims.same((a.shape[-1], b.shape[-1]), (3, 3)):
        raise ol.OploomError(f"a cross product takes vectors of 3 elements, got {a.shape[-1]} and {b.shape[-1]}")
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis=axis)


def diagonal(x: ol.Operand, /, *, offset: int = 0) -> ol.Var:
    """The diagonal that is `offset` above the main one."""
    return _functions.diagonal(x, offset, -2, -1)


def trace(x: ol.Operand, /, *, offset: int = 0, dtype: Any = None) -> ol.Var:
    """The sum of a `diagonal`."""
    return _functions.trace(x, offset, -2, -1, dtype)


def outer(x1: ol.Operand, x2: ol.Operand, /) -> ol.Var:
    """Each element of one vector times each of another, as a matrix."""
    if (ranks := (operand(x1).ndim, operand(x2).ndim)) != (1, 1):
        raise ol.OploomError(f"an outer product takes two vectors, got ranks {ranks}")
    return _functions.outer(x1, x2)


def matrix_power(x: ol.Operand, n: int, /) -> ol.Var:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    x, n = operand(x), integer(n, "the power of a matrix")
    if x.ndim < 2 or (all(map(dims.is_known, x.shape[-2:])) and x.shape[-1] != x.shape[-2]):
        raise ol.OploomError(f"a power needs a square matrix, or a stack of them, got {ol.Spec.of(x)}")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return unchanged(x) if n else broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape)
    half = matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half
