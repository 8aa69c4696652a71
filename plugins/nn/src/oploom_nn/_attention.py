"""Scaled dot-product attention."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import kind_of
from oploom_activations import softmax

from ._common import Rng, Sample, draw, narrowed, widened


def _samples(rng: Rng) -> list[Sample]:
    arrays, mask = draw(rng, (2, 3, 4), (2, 5, 4), (2, 5, 6)), rng.random((3, 5)) < 0.7
    mask[1] = False
    return [tuple(arrays), (*arrays, mask), (*arrays, rng.normal(size=(2, 1, 5)), {"causal": True, "scale": 0.3})]


def _reference(query: Any, key: Any, value: Any, mask: Any = 0.0, causal: bool = False, scale: float = 0.5) -> Any:
    with np.errstate(divide="ignore"):
        scores = np.einsum("bqd,bkd->bqk", query, key) * scale + (
            np.log(mask * 1.0) if np.asarray(mask).dtype == bool else mask
        )
    scores = np.where(np.tri(*scores.shape[1:]), scores, -np.inf) if causal else scores
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@ol.composite(samples=_samples, reference=_reference)
def scaled_dot_product_attention(
    query: ol.Var,
    key: ol.Var,
    value: ol.Var,
    mask: ol.Var | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> ol.Var:
    """`softmax(query @ key.mT * scale + mask) @ value`, on `[..., positions, features]`.

    A bool mask is true where attention is allowed, and a float one is added. `causal` hides later positions. A query
    that may attend to nothing gives zeros. The scale defaults to one over the root of the number of features.
    """
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ValueError("the query, the key and the value must each be [..., positions, features]")
    scores = widened(query) @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = xp.where(xp.arange(key.shape[-2]) <= xp.arange(query.shape[-2])[:, None], scores, -xp.inf)
    if mask is None:
        return narrowed(softmax(scores) @ value, query, key, value)
    if kind_of(mask) not in "bf":
        raise ValueError(f"the mask must be bool or floating-point, got {mask.dtype}")
    scores = xp.where(mask, scores, -xp.inf) if mask.dtype == bool else scores + mask
    blind = xp.all(scores == -xp.inf, axis=-1, keepdims=True)
    return narrowed(xp.where(blind, 0, softmax(xp.where(blind, 0, scores))) @ value, query, key, value, mask)
