"""Activations that work along an axis."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp

from ._define import like, wide
from ._smooth import sigmoid


def _samples(rng: "np.random.Generator") -> list[tuple[Any, ...]]:
    return [(rng.normal(size=(3, 22)) * 3,), (rng.normal(size=(2, 4, 9)), {"axis": 1}), (np.zeros((2, 0)),)]


def _softmax(x: Any, axis: int = -1) -> Any:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _shifted(x: ol.Var, axis: int) -> ol.Var:
    x = wide(x)
    return x if ol.dims.same(x.size, 0) else x - xp.max(x, axis=axis, keepdims=True)


@ol.composite(
    grad=lambda out, out_grad, axis: out * (out_grad - xp.sum(out_grad * out, axis=axis, keepdims=True)),
    samples=_samples,
    reference=_softmax,
)
def softmax(x: ol.Var, *, axis: int = -1) -> ol.Var:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    grown = xp.exp(_shifted(x, axis))
    return like(grown / xp.sum(grown, axis=axis, keepdims=True), x)


@ol.composite(
    grad=lambda out, out_grad, axis: out_grad - xp.exp(out) * xp.sum(out_grad, axis=axis, keepdims=True),
    samples=_samples,
    reference=lambda x, axis=-1: np.log(_softmax(x, axis)),
)
def log_softmax(x: ol.Var, *, axis: int = -1) -> ol.Var:
    """The logarithm of the softmax, without overflow."""
    shifted = _shifted(x, axis)
    # The largest terms are exactly 1. Left in the sum, they would round a log-probability near 0 to 0.
    ones = xp.astype(shifted == 0, shifted.dtype)
    rest, count = (xp.sum(terms, axis=axis, keepdims=True) for terms in (xp.exp(shifted) - ones, ones))
    return like(shifted - xp.log1p(rest + (count - 1)), x)


@ol.composite(
    samples=_samples, reference=lambda x, axis=-1: np.split(x, 2, axis)[0] / (1 + np.exp(-np.split(x, 2, axis)[1]))
)
def glu(x: ol.Var, *, axis: int = -1) -> ol.Var:
    """The first half along an axis, times the sigmoid of the second."""
    value, gate = xp.split(x, 2, axis=axis)
    return value * sigmoid(gate)
