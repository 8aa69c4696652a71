"""Norms."""

import numpy as np

import oploom as ol
from oploom.dtypes import computed_in, is_inexact, is_narrow

from .._base import Axes, all_axes, imaginary, operand, real
from .._elementwise import astype, where
from .._reductions import _reduce
from .._shapes import moveaxis
from ._decompositions import svdvals


@ol.composite(
    samples=lambda rng: (
        [(real(rng, (3, 7)), {"axis": -1, "ord": p}) for p in (2, 1, 0, 3.5, np.inf, -np.inf)] + [(imaginary(rng, 5),)]
    ),
    reference=np.linalg.vector_norm,
)
def vector_norm(x: ol.Var, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> ol.Var:
    """The `ord`-norm over the given axes, or all of them, with slope 0 at 0."""
    if is_narrow(x):  # whose squares overflow from 256 on
        return astype(vector_norm(astype(x, computed_in(x)), axis=axis, keepdims=keepdims, ord=ord), x.dtype)
    x = x if is_inexact(x) else astype(x, np.float64)
    size = abs(x)
    if np.isinf(ord):
        return (_reduce.max if ord > 0 else _reduce.min)(size, axis=axis, keepdims=keepdims)
    if ord == 0:
        return _reduce.sum(size != 0, axis=axis, dtype=size.dtype, keepdims=keepdims)
    if ord == 2:
        return _reduce.root(_reduce.sum(_reduce.squared_size(x), axis=axis, keepdims=keepdims))
    total = _reduce.sum(size**ord, axis=axis, keepdims=keepdims)
    return where(total == 0, 0 if ord > 0 else np.inf, where(total == 0, 1, total) ** (1 / ord))


def norm(x: ol.Operand, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """NumPy's: a `vector_norm` along one axis, or a `matrix_norm` along two."""
    x = operand(x)
    axes = all_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ol.OploomError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    combine = _reduce.sum if isinstance(ord, str) else _reduce.max if ord > 0 else _reduce.min
    if ord in ("nuc", 2, -2):
        found = combine(svdvals(moveaxis(x, axes, (-2, -1))), axis=-1)
        return _reduce.kept(found, x, axes) if keepdims else found
    return combine(vector_norm(x, axis=axes[ord not in (1, -1)], keepdims=True, ord=1), axis=axes, keepdims=keepdims)


def matrix_norm(x: ol.Operand, /, *, keepdims: bool = False, ord: float | str = "fro") -> ol.Var:
    """With `ord` "fro", "nuc", or 1, 2 or infinity of either sign."""
    return norm(x, ord, (-2, -1), keepdims)
