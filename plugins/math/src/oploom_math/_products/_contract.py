"""Sums of products: the primitive `contract`, and `matmul` on top of it."""

import math
import re
import string
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_inexact, promoted

from .._base import common_dtype, imaginary
from .._elementwise import astype, conjugated
from .._shapes import broadcast_to

_DEEPEST_NARROW_PRODUCT = 1 << 14  # terms, past which the sums of BLAS drift


def _labels(subscripts: str) -> tuple[str, str, str]:
    if match := re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", subscripts):
        terms = match[1], match[2], match[3]
        if all(len(set(term)) == len(term) and all(subscripts.count(c) > 1 for c in term) for term in terms):
            return terms
    raise ValueError(
        f"subscripts are like 'ik,kj->ij', with each letter once in two or three terms; got {subscripts!r}"
    )


def _contracted(x1: ol.Spec, x2: ol.Spec, *, subscripts: str) -> ol.Spec:
    left, right, out = _labels(subscripts)
    if (len(left), len(right)) != (x1.ndim, x2.ndim) or x1.dtype != x2.dtype:
        raise ValueError(f"{subscripts!r} needs operands of one dtype and of ranks {len(left)} and {len(right)}")
    sizes = dict(zip(left, x1.shape, strict=True))
    for label, size in zip(right, x2.shape, strict=True):
        sizes[label] = dims.unify(sizes.get(label, size), size, f"the sizes of axis {label!r} in {subscripts!r}")
    return ol.Spec((sizes[label] for label in out), x1.dtype)


def _contract_grad(x1: ol.Var, x2: ol.Var, out_grad: ol.Var, subscripts: str) -> tuple[ol.Var, ol.Var]:
    left, right, out = _labels(subscripts)
    return (
        contract(out_grad, conjugated(x2), subscripts=f"{out},{right}->{left}"),
        contract(conjugated(x1), out_grad, subscripts=f"{left},{out}->{right}"),
    )


def _contract_batch(batch: ol.Batch, x1: ol.Var, x2: ol.Var, subscripts: str) -> Any:
    (left, right, out), new = _labels(subscripts), next(c for c in string.ascii_letters if c not in subscripts)
    return contract(x1, x2, subscripts=f"{new * batch(x1)}{left},{new * batch(x2)}{right}->{new}{out}")


@ol.kernel(
    _contracted,
    grad=_contract_grad,
    complex=True,
    vmap=_contract_batch,
    samples=lambda rng: [
        (rng.normal(size=(2, 3, 5)), rng.normal(size=(19, 2, 5)), {"subscripts": "bik,jbk->jib"}),
        (rng.normal(size=(3, 2, 4)), rng.normal(size=(4, 3)), {"subscripts": "kil,lk->i"}),
        (imaginary(rng, (2, 5)), imaginary(rng, (5, 3)), {"subscripts": "ik,kj->ij"}),
        (rng.normal(size=3), rng.normal(size=4), {"subscripts": "i,j->ij"}),
        (rng.integers(-9, 9, (7, 3)), rng.integers(-9, 9, (3, 9)), {"subscripts": "ik,kj->ij"}),
        (rng.random((7, 3)) < 0.5, rng.random((3, 9)) < 0.5, {"subscripts": "ik,kj->ij"}),
    ],
    reference=lambda x1, x2, subscripts: np.einsum(subscripts, x1, x2),
)
def contract(x1: ol.Array, x2: ol.Array, *, subscripts: str) -> Any:
    """Multiply two arrays and sum over the axes that the output lacks, as in `"bik,bkj->bij"`."""
    left, right, out = _labels(subscripts)
    sizes = dict(zip(left + right, x1.shape + x2.shape, strict=True))
    batch = [c for c in out if c in left and c in right]
    rows, columns = [c for c in out if c not in right], [c for c in out if c not in left]
    summed = [c for c in left if c not in out]
    drifts = is_inexact(x1) and math.prod(sizes[c] for c in summed) > _DEEPEST_NARROW_PRODUCT

    def grouped(x: ol.Array, labels: str, *groups: list[str]) -> ol.Array:
        ordered = x.transpose([labels.index(c) for group in groups for c in group])
        matrices = ordered.reshape([math.prod(sizes[c] for c in group) for group in groups])
        return matrices.astype(promoted(x, np.float64), copy=False) if drifts else matrices

    product = grouped(x1, left, batch, rows, summed) @ grouped(x2, right, batch, summed, columns)
    product = product.astype(x1.dtype, copy=False)
    order = batch + rows + columns
    return product.reshape([sizes[c] for c in order]).transpose([order.index(c) for c in out])


_MATMUL_SHAPES: list[Any] = [
    [(7, 5), (5, 19)],
    [3, 3],
    [3, (2, 3, 4)],
    [(2, 4, 3), 3],
    [(2, 1, 2, 3), (3, 3, 2)],
    [(2, 0), (0, 3)],
]


@ol.composite(
    samples=lambda rng: [(rng.normal(size=a), rng.normal(size=b)) for a, b in _MATMUL_SHAPES], reference=np.matmul
)
def matmul(x1: ol.Var, x2: ol.Var) -> ol.Var:
    """The matrix product `x1 @ x2`, with NumPy's rules for vectors and leading axes."""
    if not x1.ndim or not x2.ndim:
        raise ValueError("a matrix product takes no scalars; use `*`")
    dims.unify(x1.shape[-1], x2.shape[max(-2, -x2.ndim)], "the first operand's columns and the second's rows")
    batch = dims.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    leading = (string.ascii_uppercase + "abcdefgh")[: len(batch)]
    dtype = common_dtype(x1, x2)

    def term(x: ol.Var, labels: str) -> tuple[ol.Var, str]:
        if x.ndim > 2:
            return broadcast_to(astype(x, dtype), batch + x.shape[-2:]), leading + labels
        return astype(x, dtype), labels if x.ndim == 2 else "k"

    (a, left), (b, right) = term(x1, "ik"), term(x2, "kj")
    out = leading + "i" * (x1.ndim > 1) + "j" * (x2.ndim > 1)
    return contract(a, b, subscripts=f"{left},{right}->{out}")  # type: ignore[no-any-return]
