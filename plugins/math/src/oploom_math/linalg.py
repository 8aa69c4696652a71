"""Linear algebra on matrices in the last two axes. The factorisations are LAPACK's, called through NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom.dtypes import computed_in, is_float, is_narrow

from ._base import Axes, Rng, Sample, all_axes, operand, real
from ._elementwise import astype, unbroadcast, where
from ._reductions import _reduce
from ._shapes import eye, tril

__all__ = ["cholesky", "det", "inv", "norm", "slogdet", "solve", "vector_norm"]

_LAPACK = ["float32", "float64"]


def _matrices(rng: Rng) -> list[Sample]:
    return [(rng.normal(size=(2, 3, 3)) + 3 * np.eye(3),), (rng.normal(size=(4, 4)) - 3 * np.diag([1, -1, 1, 1]),)]


def _for_lapack(*xs: ol.Operand) -> list[ol.Var]:
    dtype = np.result_type(*(operand(x).dtype if is_float(operand(x)) else np.float64 for x in xs), np.float32)
    return [astype(x, dtype) for x in xs]


def _each(x: ol.Var) -> ol.Var:
    return x[..., None, None]


def _solve_grad(a: ol.Var, b: ol.Var, out: ol.Var, out_grad: ol.Var) -> tuple[ol.Var, ol.Var]:
    b_grad = solve_op(a.mT, out_grad)
    return unbroadcast(-(b_grad @ out.mT), a), unbroadcast(b_grad, b)


def _solve_batch(batch: ol.Batch, a: ol.Var, b: ol.Var) -> Any:
    return solve_op(*batch.aligned(a, b))


@ol.kernel(
    "a[...,n,n], b[...,n,k] -> out[...,n,k]",
    name="solve",
    vmap=_solve_batch,
    dtypes=_LAPACK,
    grad=_solve_grad,
    samples=lambda rng: [(_matrices(rng)[0][0], rng.normal(size=(3, 2)))],
    reference=lambda a, b: np.linalg.pinv(a) @ b,
)
def solve_op(a: ol.Array, b: ol.Array) -> ol.Array:
    """The `x` for which `a @ x` is `b`."""
    return np.linalg.solve(a, b)


def solve(x1: ol.Operand, x2: ol.Operand, /) -> ol.Var:
    """The `x` for which `x1 @ x` is `x2`, a vector or a stack of matrices. A singular matrix is an error."""
    a, b = _for_lapack(x1, x2)
    return solve_op(a, b[:, None])[..., 0] if b.ndim == 1 else solve_op(a, b)  # type: ignore[no-any-return]


def _square(name: str, out: str, **options: Any) -> Callable[[Callable[..., Any]], ol.Op[..., Any]]:
    return ol.kernel(
        f"x[...,n,n] -> {out}", name=name, dtypes=_LAPACK, vmap="leading", **{"samples": _matrices, **options}
    )


@_square("inv", "out[...,n,n]", grad=lambda out, out_grad: -(out.mT @ out_grad @ out.mT), reference=np.linalg.pinv)
def inv_op(x: ol.Array) -> ol.Array:
    """The inverse."""
    return np.linalg.inv(x)


def inv(x: ol.Operand, /) -> ol.Var:
    """The inverse. A singular matrix is an error."""
    return inv_op(*_for_lapack(x))  # type: ignore[no-any-return]


def _cofactors_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var) -> ol.Var:
    inverse = inv_op(x).mT
    return _reduce.sum(out_grad * out, axis=(-2, -1), keepdims=True) * inverse - out @ out_grad.mT @ inverse  # type: ignore[no-any-return]


@_square(
    "cofactors",
    "out[...,n,n]",
    grad=_cofactors_grad,
    reference=lambda x: np.linalg.det(x)[..., None, None] * np.linalg.inv(x).mT,
)
def cofactors(x: ol.Array) -> Any:
    """The gradient of the determinant, which a singular matrix has too. Its own gradient needs the inverse."""
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, x, 0))
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(u) * np.linalg.det(vt))[..., None, None]
    return np.where(finite, sign * (u * others[..., None, :]) @ vt, np.nan)


@_square(
    "det",
    "out[...]",
    grad=lambda x, out_grad: _each(out_grad) * cofactors(x),
    reference=lambda x: np.linalg.eigvals(x).prod(-1).real,
)
def det_op(x: ol.Array) -> Any:
    """The determinant."""
    return np.linalg.det(x)


def det(x: ol.Operand, /) -> ol.Var:
    """The determinant."""
    return det_op(*_for_lapack(x))  # type: ignore[no-any-return]


@_square(
    "slogdet",
    "sign[...], logabsdet[...]",
    grad=lambda x, logabsdet_grad: _each(logabsdet_grad) * inv_op(x).mT,
    reference=lambda x: (np.sign(np.linalg.det(x)), np.log(np.linalg.svdvals(x)).sum(-1)),
)
def slogdet_op(x: ol.Array) -> Any:
    """The sign of the determinant, and the logarithm of its size."""
    return np.linalg.slogdet(x)


class SlogdetResult(NamedTuple):
    sign: ol.Var
    logabsdet: ol.Var


def slogdet(x: ol.Operand, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    return SlogdetResult(*slogdet_op(*_for_lapack(x)))


def _cholesky_grad(out: ol.Var, out_grad: ol.Var) -> ol.Var:
    lower = tril(out.mT @ out_grad) * (1 - eye(out.shape[-1], dtype=out.dtype) / 2)
    grad: ol.Var = solve_op(out.mT, solve_op(out.mT, lower).mT)
    return (grad + grad.mT) / 2


def _cholesky_reference(x: ol.Array) -> Any:
    values, vectors = np.linalg.eigh(x)
    r = np.linalg.qr((vectors * np.sqrt(values)[..., None, :]).mT).R
    return r.mT * np.sign(np.diagonal(r, 0, -2, -1))[..., None, :]


@_square(
    "cholesky",
    "out[...,n,n]",
    grad=_cholesky_grad,
    samples=lambda rng: [(x @ x.mT + np.eye(x.shape[-1]),) for (x,) in _matrices(rng)],
    reference=_cholesky_reference,
)
def cholesky_op(x: ol.Array) -> ol.Array:
    """The lower triangular `l` for which `l @ l.mT` is the symmetric part of `x`."""
    return np.linalg.cholesky((x + x.mT) / 2)


def cholesky(x: ol.Operand, /, *, upper: bool = False) -> ol.Var:
    """The Cholesky factor of a symmetric, positive definite matrix. The gradient is symmetric too."""
    lower: ol.Var = cholesky_op(*_for_lapack(x))
    return lower.mT if upper else lower


@ol.composite(
    samples=lambda rng: [(real(rng, (3, 7)), {"axis": -1, "ord": p}) for p in (2, 1, 0, 3.5, np.inf, -np.inf)],
    reference=np.linalg.vector_norm,
)
def vector_norm(x: ol.Var, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> ol.Var:
    """The `ord`-norm over the given axes, or all of them, with slope 0 at 0."""
    if is_narrow(x):  # whose squares overflow from 256 on
        return astype(vector_norm(astype(x, computed_in(x)), axis=axis, keepdims=keepdims, ord=ord), x.dtype)
    x = x if is_float(x) else astype(x, np.float64)
    size = abs(x)
    if np.isinf(ord):
        return (_reduce.max if ord > 0 else _reduce.min)(size, axis=axis, keepdims=keepdims)
    if ord == 0:
        return _reduce.sum(size != 0, axis=axis, dtype=size.dtype, keepdims=keepdims)
    if ord == 2:
        return _reduce.root(_reduce.sum(x * x, axis=axis, keepdims=keepdims))
    total = _reduce.sum(size**ord, axis=axis, keepdims=keepdims)
    return where(total == 0, 0 if ord > 0 else np.inf, where(total == 0, 1, total) ** (1 / ord))


def norm(x: ol.Operand, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> ol.Var:
    """NumPy's: of vectors along one axis, or of matrices along two, with `ord` "fro", 1, -1 or an infinity."""
    x = operand(x)
    axes = all_axes(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or isinstance(ord, str) or abs(ord) not in (1, np.inf):
        raise ol.OploomError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    sums = vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return (_reduce.max if ord > 0 else _reduce.min)(sums, axis=axes, keepdims=keepdims)
