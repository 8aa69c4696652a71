"""The primitives that show all of an array's elements in another arrangement, without computing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.internal import current_trace

from .._base import all_axes, as_shape, check_axes, operand, shifted, sum_to, unchanged


def _reshaped(x: ol.Spec, *, shape: tuple[Dim, ...]) -> ol.Spec:
    dims.unify(dims.size(x.shape), dims.size(shape), f"the sizes of {x} and of the shape {dims.format_shape(shape)}")
    return ol.Spec(shape, x.dtype)


def _reshape_batch(batch: ol.Batch, x: ol.Var, shape: tuple[Dim, ...]) -> Any:
    return reshape_op(x, shape=(batch.size, *shape))


@ol.kernel(
    _reshaped,
    name="reshape",
    vmap=_reshape_batch,
    complex=True,
    grad=lambda x, out_grad: reshape(out_grad, x.shape),
    samples=lambda rng: [(rng.normal(size=(2, 3, 4)), {"shape": (4, 6)}), (rng.normal(size=(1, 1)), {"shape": ()})],
    reference=lambda x, shape: np.array(x.flat).reshape(shape),
)
def reshape_op(x: ol.Array, *, shape: tuple[Dim, ...]) -> ol.Array:
    """The same elements, in row-major order, in another shape."""
    return x.reshape(shape)


def reshape(x: ol.Operand, /, shape: Dim | Sequence[Dim], *, copy: bool | None = None) -> ol.Var:
    """The same elements in another shape, in which one size may be -1."""
    x, shape = operand(x), as_shape(shape)
    known = [dim for dim in shape if not (isinstance(dim, int | np.integer) and dim == -1)]
    if len(known) < len(shape):
        rest = dims.size(known)
        if len(known) < len(shape) - 1 or dims.same(rest, 0):
            raise ol.OploomError(f"cannot work out the -1 in the shape {dims.format_shape(shape)}")
        if dims.is_known(extra := x.size % rest) and extra:
            raise ol.OploomError(f"cannot reshape {ol.Spec.of(x)} to {dims.format_shape(shape)}: {rest} is no factor")
        shape = tuple(dim if any(dim is k for k in known) else x.size // rest for dim in shape)
    if copy is False and isinstance(x, np.ndarray) and current_trace() is None:
        return np.reshape(x, shape, copy=False)
    return unchanged(x) if dims.same(shape, x.shape) else reshape_op(x, shape=shape)


def _permuted(x: ol.Spec, *, axes: tuple[int, ...]) -> ol.Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"axes must list each of the {x.ndim} axes once, got {axes}")
    return ol.Spec((x.shape[axis] for axis in axes), x.dtype)


@ol.kernel(
    _permuted,
    name="permute_dims",
    vmap=lambda batch, x, axes: permute_dims(x, (0, *shifted(axes))),
    complex=True,
    grad=lambda out_grad, axes: permute_dims(out_grad, np.argsort(axes).tolist()),
    samples=lambda rng: [(rng.normal(size=(2, 3, 19)), {"axes": (2, 0, 1)})],
    reference=lambda x, axes: np.einsum(x, list(range(x.ndim)), list(axes)),
)
def permute_dims_op(x: ol.Array, *, axes: tuple[int, ...]) -> ol.Array:
    """The axes in another order."""
    return x.transpose(axes)


def permute_dims(x: ol.Operand, /, axes: Sequence[int]) -> ol.Var:
    """The axes in another order."""
    x = operand(x)
    axes = all_axes(axes, x.ndim)
    return unchanged(x) if axes == tuple(range(x.ndim)) else permute_dims_op(x, axes=axes)


def _broadcast(x: ol.Spec, *, shape: tuple[Dim, ...]) -> ol.Spec:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(dims.is_known(a) and dims.is_known(b) and a not in (b, 1) for a, b in pairs):
        raise ValueError(f"cannot broadcast to {dims.format_shape(shape)}: each axis must have that size, or 1")
    return ol.Spec(shape, x.dtype)


def _broadcast_batch(batch: ol.Batch, x: ol.Var, shape: tuple[Dim, ...]) -> ol.Var:
    return broadcast_to(reshape(x, (batch.size, *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:])), (batch.size, *shape))


@ol.kernel(
    _broadcast,
    name="broadcast_to",
    vmap=_broadcast_batch,
    complex=True,
    grad=lambda x, out_grad: sum_to(out_grad, x.shape),
    samples=lambda rng: [(rng.normal(size=(3, 1)), {"shape": (2, 3, 4)}), (rng.normal(size=1), {"shape": (0,)})],
    reference=lambda x, shape: x * np.ones(shape, x.dtype),
)
def broadcast_to_op(x: ol.Array, *, shape: tuple[Dim, ...]) -> ol.Array:
    """`x` repeated along new leading axes and along axes of size 1."""
    return np.broadcast_to(x, shape)  # type: ignore[arg-type]


def broadcast_to(x: ol.Operand, /, shape: Dim | Sequence[Dim]) -> ol.Var:
    """`x` repeated along new leading axes and along axes of size 1."""
    x, shape = operand(x), as_shape(shape)
    return unchanged(x) if dims.same(shape, x.shape) else broadcast_to_op(x, shape=shape)


def _flipped(x: ol.Spec, *, axes: tuple[int, ...]) -> ol.Spec:
    check_axes(axes, x.ndim)
    return x


def _flip_batch(batch: ol.Batch, x: ol.Var, axes: tuple[int, ...]) -> Any:
    return flip_op(x, axes=shifted(axes))


@ol.kernel(
    _flipped,
    name="flip",
    vmap=_flip_batch,
    complex=True,
    grad=lambda out_grad, axes: flip(out_grad, axis=axes),
    samples=lambda rng: [(rng.normal(size=(3, 2, 19)), {"axes": (0, 2)})],
    reference=lambda x, axes: x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))],
)
def flip_op(x: ol.Array, *, axes: tuple[int, ...]) -> ol.Array:
    """The elements in reverse order along the given axes."""
    return np.flip(x, axes)


def flip(x: ol.Operand, /, *, axis: int | Sequence[int] | None = None) -> ol.Var:
    """The elements in reverse order along the given axes, or all of them."""
    x = operand(x)
    return flip_op(x, axes=axes) if (axes := all_axes(axis, x.ndim)) else unchanged(x)
