"""The primitives that take complex numbers apart, and put them together."""

from typing import Any

import numpy as np

import oploom as ol
from oploom.dtypes import is_complex, part_of, promoted

from .._base import imaginary, real, unary_samples


def _part(x: ol.Spec) -> ol.Spec:
    if not is_complex(x):
        raise ValueError(f"expected complex numbers, got {x.dtype}")
    return ol.Spec(x.shape, part_of(x))


def _beside_zeros(x: ol.Var, order: int) -> Any:
    return ol.op("math.complex")(*[x, ol.op("core.zeros_like")(x)][::order])


@ol.kernel(
    _part,
    name="real",
    grad=lambda out_grad: _beside_zeros(out_grad, 1),
    complex=True,
    vmap="elementwise",
    samples=unary_samples(imaginary),
    reference=np.real,
)
def real_op(x: ol.Array) -> ol.Array:
    """The real part."""
    return x.real


@ol.kernel(
    _part,
    name="imag",
    grad=lambda out_grad: _beside_zeros(out_grad, -1),
    complex=True,
    vmap="elementwise",
    samples=unary_samples(imaginary),
    reference=np.imag,
)
def imag_op(x: ol.Array) -> ol.Array:
    """The imaginary part."""
    return x.imag


def _joined(x1: ol.Spec, x2: ol.Spec) -> ol.Spec:
    if x1.dtype not in (np.float32, np.float64):
        raise ValueError(f"the parts must be float32 or float64, got {x1.dtype}")
    return ol.Spec(x1.unify(x2).shape, promoted(x1, 1j))


def _joined_batch(batch: ol.Batch, x1: ol.Var, x2: ol.Var) -> Any:
    return complex_op(batch.spread(x1), batch.spread(x2))


@ol.kernel(
    _joined,
    name="complex",
    grad=lambda out_grad: (real_op(out_grad), imag_op(out_grad)),
    complex=True,
    vmap=_joined_batch,
    samples=lambda rng: [(real(rng, shape), real(rng, shape)) for shape in [(3, 7), ()]],
    reference=lambda x1, x2: np.stack([x1, x2], -1).view(complex)[..., 0],
)
def complex_op(x1: ol.Array, x2: ol.Array) -> ol.Array:
    """`x1 + 1j * x2`, for parts of one shape and dtype."""
    out = np.empty(x1.shape, promoted(x1, 1j))
    out.real, out.imag = x1, x2
    return out


def conjugated(x: ol.Var) -> ol.Var:
    """A real variable stays the same one."""
    return complex_op(real_op(x), -imag_op(x)) if is_complex(x) else x
