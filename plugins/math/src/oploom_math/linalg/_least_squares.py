"""Systems that need not be square, nor of full rank."""

from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import limits_of, part_of

from .._elementwise import astype, unbroadcast, where
from .._reductions import _reduce
from .._shapes import broadcast_to
from ._decompositions import svd_op, svdvals_op
from ._lapack import adjoint, for_lapack, if_finite, lapack, oblongs, sides, squares


def _tolerances(x: ol.Var, rtol: ol.Operand | None) -> ol.Var:
    """One for each matrix."""
    if x.ndim < 2:
        raise ol.OploomError(f"expected a matrix, or a stack of them, got {ol.Spec.of(x)}")
    if rtol is None:
        rtol = astype(dims.maximum(*x.shape[-2:]), part_of(x)) * float(limits_of(x).eps)
    return broadcast_to(astype(rtol, part_of(x)), x.shape[:-2])


def _pinv_spec(x: ol.Spec, rtol: ol.Spec) -> ol.Spec:
    lead, rows, columns, _ = sides(x)
    ol.Spec(lead, rtol.dtype).unify(rtol)
    return ol.Spec((*lead, columns, rows), x.dtype)


def _pinv_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var) -> tuple[ol.Var, None]:
    """While the rank stays as it is."""
    back, turned = adjoint(out), adjoint(out_grad)
    left, right = _chain(turned, out, back), _chain(back, out, turned)
    return left - _chain(x, out, left) + right - _chain(right, out, x) - _chain(back, out_grad, back), None


def _chain(a: ol.Var, b: ol.Var, c: ol.Var) -> ol.Var:
    """`a @ b @ c`, where `a` and `c` have one shape, by way of the smaller square."""
    is_tall = dims.same(sides(a)[3], a.shape[-1])
    return a @ (b @ c) if is_tall else a @ b @ c


def _pinv_batch(batch: ol.Batch, x: ol.Var, rtol: ol.Var) -> Any:
    return pinv_op(batch.spread(x), batch.spread(rtol))


def _pinv_reference(x: ol.Array, rtol: ol.Array) -> Any:
    back = x.mT.conj()
    return np.linalg.solve(back @ x, back) if x.shape[-2] >= x.shape[-1] else back @ np.linalg.inv(x @ back)


@lapack(
    "pinv",
    _pinv_spec,
    grad=_pinv_grad,
    vmap=_pinv_batch,
    samples=lambda rng: [(x, np.full(x.shape[:-2], 1e-5)) for (x,) in [*oblongs(rng)[:2], squares(rng)[-1]]],
    reference=_pinv_reference,
)
def pinv_op(x: ol.Array, rtol: ol.Array) -> Any:
    """The pseudo-inverse."""
    return if_finite(lambda x: [np.linalg.pinv(x, rtol=rtol)], x)[0]


def pinv(x: ol.Operand, /, *, rtol: ol.Operand | None = None) -> ol.Var:
    """The pseudo-inverse. Singular values up to `rtol` of the largest count as 0; by default, those within rounding."""
    (x,) = for_lapack(x)
    return pinv_op(x, _tolerances(x, rtol))  # type: ignore[no-any-return]


def _rank(values: ol.Var, tolerances: ol.Var) -> ol.Var:
    return _reduce.count_nonzero(values > values[..., :1] * tolerances[..., None], axis=-1)


def matrix_rank(x: ol.Operand, /, *, rtol: ol.Operand | None = None) -> ol.Var:
    """The number of singular values that `pinv` would keep."""
    (x,) = for_lapack(x)
    tolerances = _tolerances(x, rtol)
    return _rank(svdvals_op(x), tolerances)


def _lstsq_grad(a: ol.Var, b: ol.Var, rtol: ol.Var, out: ol.Var, out_grad: ol.Var) -> tuple[ol.Var, ol.Var, None]:
    inverse = pinv_op(a, rtol)
    b_grad = adjoint(inverse) @ out_grad
    unreached = adjoint(inverse) @ out @ adjoint(out_grad - inverse @ (a @ out_grad))
    a_grad = (b - a @ out) @ adjoint(inverse @ b_grad) - b_grad @ adjoint(out) + unreached
    return unbroadcast(a_grad, a), unbroadcast(b_grad, b), None


@ol.composite(
    name="lstsq",
    grad=_lstsq_grad,
    complex=True,
    samples=lambda rng: [
        (a, a[..., :1] ** 2, np.full(a.shape[:-2], 1e-5)) for (a,) in [*oblongs(rng)[:2], squares(rng)[-1]]
    ],
    reference=lambda a, b, rtol: _pinv_reference(a, rtol) @ b,
)
def lstsq_op(a: ol.Var, b: ol.Var, rtol: ol.Var) -> Any:
    """`pinv(a) @ b`, one factor after another. Their product would lose what the small singular values hold."""
    u, s, vh = svd_op(a, full_matrices=False)
    is_dropped = (s <= s[..., :1] * rtol[..., None])[..., None]
    return adjoint(vh) @ where(is_dropped, 0, adjoint(u) @ b / where(is_dropped, 1, s[..., None]))


class LstsqResult(NamedTuple):
    solution: ol.Var
    residuals: ol.Var
    rank: ol.Var
    singular_values: ol.Var


def lstsq(a: ol.Operand, b: ol.Operand, /, rcond: ol.Operand | None = None) -> LstsqResult:
    """The shortest `x` that brings `a @ x` nearest to `b`, a vector or a stack of matrices; `rcond` is `pinv`'s `rtol`.

    Then come the sum of squared residuals for each column of `b`, and the rank and the singular values of `a`.
    """
    a, b = for_lapack(a, b)
    tolerances, columns, values = _tolerances(a, rcond), b[:, None] if b.ndim == 1 else b, svdvals_op(a)
    tolerances = where(tolerances < 0, float(limits_of(a).eps), tolerances)
    solution = lstsq_op(a, columns, tolerances)
    residuals = _reduce.sum(_reduce.squared_size(a @ solution - columns), axis=-2)
    return LstsqResult(solution[..., 0] if b.ndim == 1 else solution, residuals, _rank(values, tolerances), values)
