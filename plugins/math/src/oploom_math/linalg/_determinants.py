"""Determinants."""

from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom.dtypes import is_complex, part_of

from .._elementwise import complex_op, conjugated, imag_op
from .._reductions import _reduce
from ._lapack import adjoint, for_lapack, if_finite, lapack, side
from ._solving import inv_op


def _cofactors_grad(x: ol.Var, out: ol.Var, out_grad: ol.Var) -> Any:
    inverse, out = adjoint(inv_op(x)), conjugated(out)
    return _reduce.sum(out_grad * out, axis=(-2, -1), keepdims=True) * inverse - out @ out_grad.mT @ inverse


@lapack(
    "cofactors",
    "x[...,n,n] -> out[...,n,n]",
    grad=_cofactors_grad,
    reference=lambda x: np.linalg.det(x)[..., None, None] * np.linalg.inv(x).mT,
)
def cofactors(x: ol.Array) -> Any:
    """The derivative of the determinant, which a singular matrix has too. Its own gradient needs the inverse."""
    u, s, vh = if_finite(np.linalg.svd, x)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
    return sign * ((u * others[..., None, :]) @ vh).conj()


@lapack(
    "det",
    "x[...,n,n] -> out[...]",
    grad=lambda x, out_grad: out_grad[..., None, None] * conjugated(cofactors(x)),
    reference=lambda x: np.real_if_close(np.linalg.eigvals(x).prod(-1), 1e-9),
)
def det_op(x: ol.Array) -> Any:
    """The determinant."""
    return np.linalg.det(x)


def det(x: ol.Operand, /) -> ol.Var:
    """The determinant."""
    return det_op(*for_lapack(x))  # type: ignore[no-any-return]


def _slogdet_grad(x: ol.Var, sign: ol.Var, sign_grad: ol.Var, logabsdet_grad: ol.Var) -> Any:
    grad = complex_op(logabsdet_grad, imag_op(conjugated(sign) * sign_grad)) if is_complex(x) else logabsdet_grad
    return grad[..., None, None] * adjoint(inv_op(x))


@lapack(
    "slogdet",
    lambda x: (ol.Spec(side(x)[0], x.dtype), ol.Spec(side(x)[0], part_of(x))),
    outputs=["sign", "logabsdet"],
    grad=_slogdet_grad,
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
    return SlogdetResult(*slogdet_op(*for_lapack(x)))
