"""Square systems of equations."""

from typing import Any

import numpy as np

import oploom as ol

from .._base import Rng, Sample
from .._elementwise import unbroadcast
from .._shapes._creation import tril, triu
from ._lapack import adjoint, for_lapack, lapack, squares

_SYSTEM = "a[...,n,n], b[...,n,k] -> out[...,n,k]"
_SMALL_TRIANGLE = 32


def _systems(rng: Rng) -> list[Sample]:
    return [(a, rng.normal(size=(a.shape[-1], 2)).astype(a.dtype)) for (a,) in squares(rng)[::2]]


def _solve_grad(a: ol.Var, b: ol.Var, out: ol.Var, out_grad: ol.Var) -> tuple[ol.Var, ol.Var]:
    b_grad = solve_op(adjoint(a), out_grad)
    return unbroadcast(-(b_grad @ adjoint(out)), a), unbroadcast(b_grad, b)


def _solve_batch(batch: ol.Batch, a: ol.Var, b: ol.Var) -> Any:
    return solve_op(*batch.aligned(a, b))


@lapack(
    "solve",
    _SYSTEM,
    vmap=_solve_batch,
    grad=_solve_grad,
    samples=_systems,
    reference=lambda a, b: np.linalg.inv(a) @ b,
)
def solve_op(a: ol.Array, b: ol.Array) -> ol.Array:
    """The `x` for which `a @ x` is `b`."""
    return np.linalg.solve(a, b)


def _applied(op: Any, x1: ol.Operand, x2: ol.Operand, **attrs: Any) -> ol.Var:
    a, b = for_lapack(x1, x2)
    return op(a, b[:, None], **attrs)[..., 0] if b.ndim == 1 else op(a, b, **attrs)  # type: ignore[no-any-return]


def solve(x1: ol.Operand, x2: ol.Operand, /) -> ol.Var:
    """The `x` for which `x1 @ x` is `x2`, a vector or a stack of matrices. A singular matrix is an error."""
    return _applied(solve_op, x1, x2)


def _triangular_grad(
    a: ol.Var, b: ol.Var, out: ol.Var, out_grad: ol.Var, lower: bool, unit_diagonal: bool
) -> tuple[ol.Var, ol.Var]:
    b_grad = triangular_op(adjoint(a), out_grad, lower=not lower, unit_diagonal=unit_diagonal)
    whole, gap = -(b_grad @ adjoint(out)), int(unit_diagonal)
    return unbroadcast(tril(whole, k=-gap) if lower else triu(whole, k=gap), a), unbroadcast(b_grad, b)


def _triangular_batch(batch: ol.Batch, a: ol.Var, b: ol.Var, **attrs: bool) -> Any:
    return triangular_op(*batch.aligned(a, b), **attrs)


def _triangular_reference(a: ol.Array, b: ol.Array, lower: bool, unit_diagonal: bool) -> Any:
    triangle = np.tril(a) if lower else np.triu(a)
    return np.linalg.inv(np.where(np.eye(a.shape[-1], dtype=bool) & unit_diagonal, 1, triangle)) @ b


@lapack(
    "solve_triangular",
    _SYSTEM,
    vmap=_triangular_batch,
    grad=_triangular_grad,
    samples=lambda rng: [(*s, {"lower": flag, "unit_diagonal": flag}) for s in _systems(rng) for flag in (False, True)],
    reference=_triangular_reference,
)
def triangular_op(a: ol.Array, b: ol.Array, *, lower: bool, unit_diagonal: bool) -> ol.Array:
    """As `solve`, reading only one triangle of `a`."""
    if lower:
        return _back_substituted(np.ascontiguousarray(a[..., ::-1, ::-1]), b[..., ::-1, :], unit_diagonal)[..., ::-1, :]
    return _back_substituted(a, b, unit_diagonal)


def _back_substituted(a: ol.Array, b: ol.Array, unit_diagonal: bool) -> ol.Array:
    """NumPy has only the general solver, which takes cubic time. So that gets small triangles, and needs no pivots."""
    if (size := a.shape[-1]) <= _SMALL_TRIANGLE:
        return np.linalg.solve(np.triu(a, 1) + np.eye(size, dtype=a.dtype) if unit_diagonal else np.triu(a), b)
    half = size // 2
    last = _back_substituted(a[..., half:, half:], b[..., half:, :], unit_diagonal)
    first = _back_substituted(a[..., :half, :half], b[..., :half, :] - a[..., :half, half:] @ last, unit_diagonal)
    return np.concatenate([first, last], -2)


def solve_triangular(a: ol.Operand, b: ol.Operand, /, *, lower: bool = False, unit_diagonal: bool = False) -> ol.Var:
    """As `solve`, for the upper or `lower` triangle of `a`. With `unit_diagonal`, its diagonal counts as ones."""
    return _applied(triangular_op, a, b, lower=lower, unit_diagonal=unit_diagonal)


@lapack(
    "inv",
    "x[...,n,n] -> out[...,n,n]",
    grad=lambda out, out_grad: -(adjoint(out) @ out_grad @ adjoint(out)),
    reference=lambda x: np.linalg.solve(x, np.eye(x.shape[-1])),
)
def inv_op(x: ol.Array) -> ol.Array:
    """The inverse."""
    return np.linalg.inv(x)


def inv(x: ol.Operand, /) -> ol.Var:
    """The inverse. A singular matrix is an error."""
    return inv_op(*for_lapack(x))  # type: ignore[no-any-return]
