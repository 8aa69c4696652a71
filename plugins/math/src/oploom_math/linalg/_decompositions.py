"""Factorisations. Where a vector's sign or phase is arbitrary, gradients hold for what does not depend on it."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_complex, part_of, promoted

from .._base import Rng, Sample
from .._elementwise import conjugated, real_op, unbroadcast, where
from .._shapes import concat, slice_axis
from .._shapes._creation import tril, triu
from ._lapack import adjoint, for_lapack, hermitian, if_finite, lapack, oblongs, on_diagonal, side, sides, squares
from ._solving import solve_op, triangular_op


def _diagonal(values: ol.Var) -> ol.Var:
    return where(on_diagonal(values.shape[-1]), values[..., None, :], 0)


def _skew(x: ol.Var) -> ol.Var:
    return x - adjoint(x)


def _over_gaps(x: ol.Var, values: ol.Var) -> ol.Var:
    """`x[i, j] / (values[j] - values[i])`, and 0 on the diagonal."""
    same = on_diagonal(values.shape[-1])
    return where(same, 0, x / where(same, 1, values[..., None, :] - values[..., None]))


def _cut(x: ol.Var, axis: int, count: Dim) -> tuple[ol.Var, ol.Var]:
    axis += x.ndim
    return slice_axis(x, axis, 0, count), slice_axis(x, axis, count, x.shape[axis] - count)


def _first_columns(q: ol.Var, grad: ol.Var, count: Dim) -> tuple[ol.Var, ol.Var]:
    """Of an orthonormal basis, and their gradient. The others follow them, as they span all the rest."""
    if dims.same(q.shape[-1], count):
        return q, grad
    (first, rest), (first_grad, rest_grad) = _cut(q, -1, count), _cut(grad, -1, count)
    return first, first_grad - rest @ (adjoint(rest_grad) @ first)


def _under(upper: ol.Var, x: ol.Var) -> ol.Var:
    """`x @ inv(adjoint(upper))`."""
    return adjoint(triangular_op(upper, adjoint(x), lower=False, unit_diagonal=False))


def _cholesky_grad(out: ol.Var, out_grad: ol.Var) -> Any:
    inner = tril(adjoint(out) @ out_grad)
    inner = where(on_diagonal(out.shape[-1]), inner / 2, inner)
    return hermitian(_under(adjoint(out), adjoint(_under(adjoint(out), inner))))


def _cholesky_reference(x: ol.Array) -> Any:
    values, vectors = np.linalg.eigh(x)
    r = np.linalg.qr((vectors * np.sqrt(values)[..., None, :]).mT.conj()).R
    return r.mT.conj() * np.sign(np.diagonal(r, 0, -2, -1))[..., None, :]


@lapack(
    "cholesky",
    "x[...,n,n] -> out[...,n,n]",
    grad=_cholesky_grad,
    samples=lambda rng: [(x @ x.mT.conj() + np.eye(x.shape[-1]),) for (x,) in squares(rng)],
    reference=_cholesky_reference,
)
def cholesky_op(x: ol.Array) -> ol.Array:
    """The lower triangular `l` for which `l @ conj(l.mT)` is the Hermitian part of `x`."""
    return np.linalg.cholesky(hermitian(x))


def cholesky(x: ol.Operand, /, *, upper: bool = False) -> ol.Var:
    """The Cholesky factor of a Hermitian, positive definite matrix. The gradient is Hermitian too."""
    lower: ol.Var = cholesky_op(*for_lapack(x))
    return adjoint(lower) if upper else lower


class QRResult(NamedTuple):
    Q: ol.Var
    R: ol.Var


def _qr_specs(x: ol.Spec, *, mode: Literal["reduced", "complete"]) -> tuple[ol.Spec, ol.Spec]:
    lead, rows, columns, fewer = sides(x)
    inner = rows if mode == "complete" else fewer
    return ol.Spec((*lead, rows, inner), x.dtype), ol.Spec((*lead, inner, columns), x.dtype)


def _qr_grad(x: ol.Var, q: ol.Var, r: ol.Var, q_grad: ol.Var, r_grad: ol.Var) -> ol.Var:
    """A wide matrix is a square one, and further columns that `q` only turns."""
    count = sides(x)[3]
    q, q_grad = _first_columns(q, q_grad, count)
    (square, _), (square_grad, rest_grad) = (_cut(_cut(y, -2, count)[0], -1, count) for y in (r, r_grad))
    q_grad = q_grad + _cut(x, -1, count)[1] @ adjoint(rest_grad)
    inner = triu(square_grad @ adjoint(square) - adjoint(q) @ q_grad)
    inner = where(on_diagonal(count), hermitian(inner), inner + adjoint(inner))
    return concat([_under(square, q @ inner + q_grad), q @ rest_grad], axis=-1)


@lapack(
    "qr",
    _qr_specs,
    outputs=["q", "r"],
    grad=_qr_grad,
    samples=lambda rng: [(x, {"mode": "reduced"}) for (x,) in [*oblongs(rng), squares(rng)[-1]]],
    reference=np.linalg.qr,
)
def qr_op(x: ol.Array, *, mode: Literal["reduced", "complete"]) -> Any:
    """Orthonormal columns, and an upper triangle."""
    return np.linalg.qr(x, mode)


def qr(x: ol.Operand, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns `Q` and an upper triangle `R`, whose product is `x`. The gradient needs full rank."""
    return QRResult(*qr_op(*for_lapack(x), mode=mode))


class EighResult(NamedTuple):
    eigenvalues: ol.Var
    eigenvectors: ol.Var


def _eigenvalue_spec(x: ol.Spec, dtype: Any) -> ol.Spec:
    return ol.Spec((*side(x)[0], side(x)[1]), dtype)


def _real_squares(rng: Rng) -> list[Sample]:
    return squares(rng)[:-1]


def _eigh_grad(
    op: ol.GradOpDescMakerBase, values: ol.Var, vectors: ol.Var, values_grad: ol.Var, vectors_grad: ol.Var
) -> Any:
    inner = _diagonal(values_grad)
    if op.has_grad("vectors")[0]:
        inner = inner + _over_gaps(_skew(adjoint(vectors) @ vectors_grad) / 2, values)
    return hermitian(vectors @ inner @ adjoint(vectors))


@lapack(
    "eigh",
    lambda x: (_eigenvalue_spec(x, part_of(x)), x),
    outputs=["values", "vectors"],
    grad=_eigh_grad,
    samples=_real_squares,
    reference=lambda x: np.linalg.eigh(hermitian(x)),
)
def eigh_op(x: ol.Array) -> Any:
    """The rising eigenvalues of the Hermitian part of `x`, and its eigenvectors as columns."""
    return if_finite(np.linalg.eigh, hermitian(x))


def eigh(x: ol.Operand, /) -> EighResult:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns. Its two triangles are averaged."""
    return EighResult(*eigh_op(*for_lapack(x)))


def _eigvalsh_grad(x: ol.Var, out_grad: ol.Var) -> Any:
    vectors = eigh_op(x)[1]
    return vectors * out_grad[..., None, :] @ adjoint(vectors)


@lapack(
    "eigvalsh",
    lambda x: _eigenvalue_spec(x, part_of(x)),
    grad=_eigvalsh_grad,
    reference=lambda x: np.sort(np.linalg.eigvals(hermitian(x)).real),
)
def eigvalsh_op(x: ol.Array) -> Any:
    """The rising eigenvalues of the Hermitian part of `x`."""
    return if_finite(lambda x: [np.linalg.eigvalsh(x)], hermitian(x))[0]


def eigvalsh(x: ol.Operand, /) -> ol.Var:
    """The eigenvalues of `eigh`."""
    return eigvalsh_op(*for_lapack(x))  # type: ignore[no-any-return]


class EigResult(NamedTuple):
    eigenvalues: ol.Var
    eigenvectors: ol.Var


def _eig_grad(
    op: ol.GradOpDescMakerBase, x: ol.Var, values: ol.Var, vectors: ol.Var, values_grad: ol.Var, vectors_grad: ol.Var
) -> Any:
    inner, back = _diagonal(values_grad), adjoint(vectors)
    if op.has_grad("vectors")[0]:
        turned = back @ vectors_grad
        lengths = where(on_diagonal(values.shape[-1]), real_op(turned), 0)  # Each vector has length 1.
        inner = inner + _over_gaps(turned - back @ vectors @ lengths, conjugated(values))
    return unbroadcast(solve_op(back, inner @ back), x)


def _complex_eig(x: ol.Array) -> list[ol.Array]:
    return [y.astype(promoted(x, 1j)) for y in np.linalg.eig(x)]


@lapack(
    "eig",
    lambda x: (_eigenvalue_spec(x, promoted(x, 1j)), ol.Spec(x.shape, promoted(x, 1j))),
    outputs=["values", "vectors"],
    grad=_eig_grad,
    samples=lambda rng: [(np.diag([1.0, 3, 6]) + 0.2 * rng.normal(size=(2, 3, 3)),)],
    reference=_complex_eig,
)
def eig_op(x: ol.Array) -> Any:
    """The eigenvalues, and the eigenvectors as columns of length 1."""
    return if_finite(_complex_eig, x)


def eig(x: ol.Operand, /) -> EigResult:
    """The eigenvalues, in no set order, and the eigenvectors as columns of length 1. Both are always complex."""
    return EigResult(*eig_op(*for_lapack(x)))


def eigvals(x: ol.Operand, /) -> ol.Var:
    """The eigenvalues of `eig`."""
    return eig(x).eigenvalues


class SVDResult(NamedTuple):
    U: ol.Var
    S: ol.Var
    Vh: ol.Var


def _svd_specs(x: ol.Spec, *, full_matrices: bool) -> tuple[ol.Spec, ...]:
    lead, rows, columns, fewer = sides(x)
    left, right = (rows, columns) if full_matrices else (fewer, fewer)
    shapes = (rows, left), (fewer,), (right, columns)
    return tuple(ol.Spec((*lead, *shape), x.dtype if shape[1:] else part_of(x)) for shape in shapes)


def _svd_grad(
    op: ol.GradOpDescMakerBase, u: ol.Var, s: ol.Var, vh: ol.Var, u_grad: ol.Var, s_grad: ol.Var, vh_grad: ol.Var
) -> ol.Var:
    count, across = s.shape[-1], s[..., None, :]
    (u, u_grad), (v, v_grad) = _first_columns(u, u_grad, count), _first_columns(adjoint(vh), adjoint(vh_grad), count)
    if not op.has_grad("u")[0] and not op.has_grad("vh")[0]:
        return u * s_grad[..., None, :] @ adjoint(v)
    left, right = _skew(adjoint(u) @ u_grad), _skew(adjoint(v) @ v_grad)
    inner = _diagonal(s_grad) + _over_gaps(left * across + s[..., None] * right, s * s)
    if is_complex(u):
        inner = inner + where(on_diagonal(count), (left - right) / (4 * across), 0)

    def outside(q: ol.Var, grad: ol.Var) -> ol.Var:
        return (grad - q @ (adjoint(q) @ grad)) / across

    grad = (u @ inner if dims.same(u.shape[-2], count) else u @ inner + outside(u, u_grad)) @ adjoint(v)
    return grad if dims.same(v.shape[-2], count) else grad + u @ adjoint(outside(v, v_grad))


@lapack(
    "svd",
    _svd_specs,
    outputs=["u", "s", "vh"],
    grad=_svd_grad,
    samples=lambda rng: [(x, {"full_matrices": x.shape[-1] == 3}) for (x,) in oblongs(rng)],
    reference=lambda x, full_matrices: np.linalg.svd(np.asarray_chkfinite(x), full_matrices),
)
def svd_op(x: ol.Array, *, full_matrices: bool) -> Any:
    """The left vectors as columns, the falling singular values, and the right vectors as rows."""
    return if_finite(functools.partial(np.linalg.svd, full_matrices=full_matrices), x)


def svd(x: ol.Operand, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, the falling singular values `S`, and `Vh`. Without `full_matrices`, `x` is `U * S[..., None, :] @ Vh`."""
    return SVDResult(*svd_op(*for_lapack(x), full_matrices=full_matrices))


def _svdvals_grad(x: ol.Var, out_grad: ol.Var) -> Any:
    u, _, vh = svd_op(x, full_matrices=False)
    return u * out_grad[..., None, :] @ vh


@lapack(
    "svdvals",
    lambda x: _svd_specs(x, full_matrices=False)[1],
    grad=_svdvals_grad,
    samples=lambda rng: [*oblongs(rng), squares(rng)[-1]],
    reference=lambda x: np.sqrt(np.linalg.eigvalsh(x @ x.mT.conj())[..., ::-1][..., : min(x.shape[-2:])]),
)
def svdvals_op(x: ol.Array) -> Any:
    """The falling singular values."""
    return if_finite(lambda x: [np.linalg.svdvals(x)], x)[0]


def svdvals(x: ol.Operand, /) -> ol.Var:
    """The singular values of `svd`."""
    return svdvals_op(*for_lapack(x))  # type: ignore[no-any-return]
