"""What the ops that call LAPACK share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim, Shape
from oploom.dtypes import is_inexact, promoted

from .._base import Rng, Sample, imaginary, operand
from .._elementwise import astype, conjugated
from .._shapes import arange

_DTYPES = ["float32", "float64", "complex64", "complex128"]


def squares(rng: Rng) -> list[Sample]:
    """Well conditioned, with determinants of both signs. The last is complex."""
    real = rng.normal(size=(2, 3, 3)) + 3 * np.eye(3), rng.normal(size=(4, 4)) - 3 * np.diag([1, -1, 1, 1])
    return [(x,) for x in [*real, imaginary(rng, (3, 3)) + 3 * np.eye(3)]]


def oblongs(rng: Rng) -> list[Sample]:
    return [(rng.normal(size=shape),) for shape in [(2, 4, 3), (2, 5), (3, 3)]]


def lapack(name: str, shape: Any, **options: Any) -> Callable[[Callable[..., Any]], ol.Op[..., Any]]:
    defaults: Any = {"samples": squares, "vmap": "leading"}
    return ol.kernel(shape, name=name, dtypes=_DTYPES, complex=True, **defaults | options)


def for_lapack(*xs: ol.Operand) -> list[ol.Var]:
    """In one dtype. As in NumPy, integers become float64."""
    dtype = promoted(*(x if is_inexact(x) else np.float64 for x in map(operand, xs)), np.float32)
    return [astype(x, dtype) for x in xs]


def sides(x: ol.Spec | ol.Var) -> tuple[Shape, Dim, Dim, Dim]:
    """Its leading sizes, its rows, its columns, and the fewer of those."""
    if x.ndim < 2:
        raise ValueError(f"expected a matrix, or a stack of them, got rank {x.ndim}")
    return x.shape[:-2], x.shape[-2], x.shape[-1], dims.minimum(*x.shape[-2:])


def side(x: ol.Spec) -> tuple[Shape, Dim]:
    lead, rows, columns, _ = sides(x)
    return lead, dims.unify(rows, columns, "the rows and the columns of a square matrix")


def adjoint(x: ol.Var) -> ol.Var:
    return conjugated(x).mT


def hermitian(x: Any) -> Any:
    """That part of an array or a variable."""
    return (x + x.mT.conj()) / 2


def on_diagonal(size: Dim) -> ol.Var:
    return arange(size)[:, None] == arange(size)


def if_finite(function: Callable[[ol.Array], Sequence[ol.Array]], x: ol.Array) -> tuple[ol.Array, ...]:
    """NaN for each matrix that is not finite, on which an iteration would not end."""
    finite: Any = np.isfinite(x).all((-2, -1))
    if finite.all():
        return tuple(function(x))
    results = function(np.where(finite[..., None, None], x, 0))
    return tuple(np.where(finite.reshape(finite.shape + (1,) * (y.ndim - finite.ndim)), y, np.nan) for y in results)
