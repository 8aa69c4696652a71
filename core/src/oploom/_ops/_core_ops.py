"""The few ops that tracing and backward construction need. All arithmetic besides `accumulate` is in plugins."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._autodiff import EmptyGradOpMaker, GradOpDescMakerBase
from .._base import OploomError
from .._batching import mapped_gradient, mapped_values
from .._ir import BlockDesc, ShapeOnly
from .._runtime import NOP
from .._tracing import Var, inline, trace_block
from .._types import Array, Dim, Spec, computed_in, is_known
from ._define import composite, kernel, structural


def _same(x: Spec) -> Spec:
    return x


def _one_matrix(rng: "np.random.Generator") -> list[tuple[Any, ...]]:
    return [(rng.normal(size=(2, 3)),)]


@structural(NOP, outputs=(), grad=EmptyGradOpMaker)
def nop(*xs: Spec) -> None:
    """Do nothing."""


@kernel(
    lambda *, value: Spec.of(value),
    grad=EmptyGradOpMaker,
    samples=lambda rng: [({"value": rng.normal(size=3)},)],
    reference=lambda *, value: value,
)
def constant(*, value: np.ndarray) -> Array:
    """An array that is part of the program."""
    return value


def _int64_scalar(*, value: Dim) -> Spec:
    if is_known(value) and not -(2**63) <= value < 2**63:
        raise ValueError("the size does not fit int64")
    return Spec((), "int64")


@kernel(
    _int64_scalar,
    grad=EmptyGradOpMaker,
    samples=lambda rng: [({"value": 7},)],
    reference=lambda *, value: value,
)
def dim_value(*, value: Dim) -> Array:
    """The size of a dimension, as an int64 scalar."""
    return np.array(value, np.int64)


@kernel(_same, vmap="leading", grad=lambda out_grad: out_grad, complex=True, samples=_one_matrix, reference=np.copy)
def identity(x: Array) -> Array:
    """`x`, under another name."""
    return x


@kernel(
    _same, vmap="leading", grad=EmptyGradOpMaker, samples=lambda rng: [(rng.integers(9, size=3),)], reference=np.copy
)
def stop_gradient(x: Array) -> Array:
    """`x`, treated as a constant when gradients are taken."""
    return x


def _remat_grad(out_grad: Var, enters: bool) -> Var:
    """Gradients cross a stretch the other way, so their own ops are a stretch to a higher derivative."""
    return remat(out_grad, enters=not enters)  # type: ignore[no-any-return]


@kernel(
    lambda x, *, enters: x,
    grad=_remat_grad,
    complex=True,
    vmap="leading",
    samples=lambda rng: [(rng.normal(size=3), {"enters": enters}) for enters in (True, False)],
    reference=lambda x, enters: x,
)
def remat(x: Array, *, enters: bool) -> Array:
    """`x`, as it enters or leaves a stretch of ops whose values a backward pass computes again."""
    return x


@kernel(_same, vmap="leading", grad=lambda out_grad: out_grad, complex=True, samples=_one_matrix, reference=np.copy)
def barrier(x: Array) -> Array:
    """`x`. A device does not merge what is computed from it with the same work on `x`, done earlier."""
    return x


def _refuse(reason: str) -> None:
    raise OploomError(reason)


@kernel(
    lambda x, *, reason: x,
    vmap="leading",
    grad=_refuse,
    complex=True,
    samples=lambda rng: [(rng.integers(9, size=3), {"reason": ""})],
    reference=lambda x, reason: x,
)
def no_gradient(x: Array, *, reason: str) -> Array:
    """`x`. Differentiating through it is an error, for the given reason."""
    return x


@composite(
    grad=_refuse,
    complex=True,
    samples=lambda rng: [(rng.integers(9, size=3), [rng.integers(9, size=2)], {"reason": ""})],
    reference=lambda x, sources, reason: x,
)
def unknown_gradient(x: Var, sources: Sequence[Var], *, reason: str) -> Var:
    """`x`. Differentiating it is an error, for the given reason, even if only the `sources` need a gradient."""
    return x


def _given_gradient(
    sources: Sequence[Var], outs: Sequence[Var], outs_grad: Sequence[Var], gradient: BlockDesc, wrt: tuple[int, ...]
) -> tuple[None, list[Var | None]]:
    found = dict(zip(wrt, inline(gradient, [*outs, *outs_grad, *sources]), strict=True))
    return None, [found.get(position) for position in range(len(sources))]


@composite(
    outputs=["*outs"],
    grad=_given_gradient,
    complex=True,
    samples=lambda rng: [([rng.integers(9, size=3)], [], {"gradient": BlockDesc(), "wrt": ()})],
    reference=lambda values, sources, **_: values,
)
def with_gradient(
    values: Sequence[Var], sources: Sequence[Var], *, gradient: BlockDesc, wrt: tuple[int, ...]
) -> list[Var]:
    """The `values`. `gradient(*outs, *their gradients, *sources)` gives those of the sources at the places in `wrt`."""
    return list(values)


def _mapped_specs(xs: Sequence[Spec], *, body: BlockDesc, batched: tuple[bool, ...]) -> list[Spec]:
    if (
        len(batched) != len(xs)
        or not any(batched)
        or any(flag and not x.ndim for x, flag in zip(xs, batched, strict=True))
    ):
        raise ValueError("`batched` must say of each input whether its first axis is the batch, as one's must be")
    size = xs[batched.index(True)].shape[0]
    wanted = [
        Spec((size,) * flag + x.shape, x.dtype) for x, flag in zip(map(body.spec, body.args), batched, strict=True)
    ]
    Spec.check_all(wanted, xs, "the inputs")
    return [Spec((size, *x.shape), x.dtype) for x in map(body.spec, body.results)]


def _mapped_grad(
    op: GradOpDescMakerBase, xs: Sequence[Var], outs_grad: Sequence[Var], body: BlockDesc, batched: tuple[bool, ...]
) -> list[list[Var | None]]:
    return [mapped_gradient(xs, outs_grad, body, batched, op.needs_grad("xs"))]


def _mapped_samples(rng: "np.random.Generator") -> list[tuple[Any, ...]]:
    body, _ = trace_block(lambda a, b: [accumulate(a, b)], [Spec([3], "float64")] * 2)
    return [([rng.normal(size=(2, 3)), rng.normal(size=3)], {"body": body, "batched": (True, False)})]


@composite(
    shape=_mapped_specs,
    outputs=["*outs"],
    grad=_mapped_grad,
    complex=True,
    samples=_mapped_samples,
    reference=lambda xs, **_: [xs[0] + xs[1]],
)
def mapped(xs: Sequence[Var], *, body: BlockDesc, batched: tuple[bool, ...]) -> list[Var]:
    """`body` for each example along the first axis of the inputs that are `batched`, with its own gradient."""
    return mapped_values(xs, body=body, batched=batched)


@kernel(
    lambda x, *, dtype: Spec(x.shape, dtype),
    vmap="leading",
    grad=EmptyGradOpMaker,
    samples=lambda rng: [(np.array(-7), {"dtype": "int8"})],
    reference=lambda x, dtype: np.array(x.tolist(), dtype),
)
def narrow(x: Array, *, dtype: np.dtype[Any]) -> Array:
    """A traced Python integer in another integer dtype. As in NumPy, it is an error if it does not fit."""
    if (x.astype(dtype) != x).any():
        raise ValueError(f"the Python integer {x} is out of bounds for {dtype}; cast the array to a wider dtype first")
    return x.astype(dtype)


@kernel(_same, vmap="leading", grad=EmptyGradOpMaker, samples=_one_matrix, reference=np.zeros_like)
def zeros_like(x: ShapeOnly[Array]) -> Array:
    """Zeros with the shape and dtype of `x`."""
    return np.zeros(x.shape, x.dtype)


@kernel(_same, vmap="leading", grad=EmptyGradOpMaker, samples=_one_matrix, reference=lambda x: x**0)
def ones_like(x: ShapeOnly[Array]) -> Array:
    """Ones with the shape and dtype of `x`."""
    return np.ones(x.shape, x.dtype)


@kernel(
    lambda *xs: functools.reduce(Spec.unify, xs),
    vmap="leading",
    grad=lambda xs, out_grad: [[out_grad] * len(xs)],
    complex=True,
    samples=lambda rng: [tuple(rng.normal(size=(3, 2, 3)))],
    reference=lambda *xs: np.sum(xs, axis=0),
)
def accumulate(*xs: Array) -> Array:
    """The sum of arrays of one shape and dtype, such as the contributions to a gradient."""
    return functools.reduce(np.add, xs[1:], xs[0].astype(computed_in(xs[0]), copy=False)).astype(
        xs[0].dtype, copy=False
    )
