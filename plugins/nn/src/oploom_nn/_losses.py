"""Losses. Each takes `reduction`: the `mean` over elements, their `sum`, or `none`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_complex, is_float, is_inexact, promoted
from oploom_activations import log_softmax, softplus

from ._common import Rng, Sample, draw, narrowed, strict_index, widened

Reduction = Literal["mean", "sum", "none"]


def _reduced(losses: ol.Var, reduction: Reduction) -> ol.Var:
    return losses if reduction == "none" else xp.mean(losses) if reduction == "mean" else xp.sum(losses)


def _same_shape(prediction: ol.Var, target: ol.Var) -> ol.Var:
    """The target in the prediction's dtype. It may not broadcast: `[n]` against `[n,1]` is a classic mistake."""
    try:
        prediction.spec.unify(ol.Spec(target.shape, prediction.dtype))
    except ValueError:
        raise ValueError("the prediction and the target must have the same shape") from None
    target = xp.reshape(target, prediction.shape)
    return target if is_inexact(target) or not is_float(prediction) else xp.astype(target, prediction.dtype)


def _error(prediction: ol.Var, target: ol.Var) -> ol.Var:
    """The difference, as floats that have room for its square. That of unsigned integers would wrap round."""
    wide = xp.astype(prediction, promoted(prediction.dtype, np.float32))
    return wide - _same_shape(wide, target)


def _as_given(loss: ol.Var, prediction: ol.Var, target: ol.Var) -> ol.Var:
    return narrowed(loss, prediction, _same_shape(prediction, target))


def _checked(formula: Callable[..., Any], *variants: dict[str, Any], unit_targets: bool = False) -> dict[str, Any]:
    """Samples, and a reference from the formula for one element."""

    def samples(rng: Rng) -> list[Sample]:
        targets = rng.uniform(0.1, 0.9, (3, 7)) if unit_targets else rng.normal(size=(3, 7))
        return [(rng.normal(size=(3, 7)), targets, attrs) for attrs in [{}, {"reduction": "none"}, *variants]]

    def reference(prediction: Any, target: Any, reduction: str = "mean", **attrs: Any) -> Any:
        losses = formula(prediction, target, **attrs)
        return losses if reduction == "none" else getattr(losses, reduction)()

    return {"samples": samples, "reference": reference}


def _cross_entropy_samples(rng: Rng) -> list[Sample]:
    labels, weight = np.array([[0, -100, 2], [3, 3, 1]]), rng.uniform(0.5, 2, 4)
    return [
        (rng.normal(size=(5, 11)), rng.integers(0, 11, 5, np.uint8)),
        (rng.normal(size=(2, 4, 3)), labels, weight, {"axis": 1, "label_smoothing": 0.2}),
        (rng.normal(size=(2, 3, 4)), labels, {"reduction": "none"}),
        (rng.normal(size=(3, 4)), rng.dirichlet(np.ones(4), 3), weight, {"label_smoothing": 0.1}),
    ]


def _cross_entropy_reference(
    logits: Any, labels: Any, weight: Any = 1, axis: int = -1, label_smoothing: float = 0, reduction: str = "mean"
) -> Any:
    logits = np.moveaxis(logits, axis, -1)
    soft = is_float(labels)
    targets = labels if soft else (labels[..., None] == np.arange(logits.shape[-1])).astype(float)
    smoothed = targets * (1 - label_smoothing) + label_smoothing * targets.mean(-1, keepdims=True) * (not soft)
    smoothed = smoothed + label_smoothing / logits.shape[-1] * soft
    losses = (weight * smoothed * (np.log(np.exp(logits).sum(-1, keepdims=True)) - logits)).sum(-1)
    return losses if reduction == "none" else losses.sum() / (losses.size if soft else (targets * weight).sum())


@ol.composite(samples=_cross_entropy_samples, reference=_cross_entropy_reference)
def cross_entropy(
    logits: ol.Var,
    labels: ol.Index[ol.Var],
    weight: ol.Var | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: Reduction = "mean",
) -> ol.Var:
    """The cross-entropy of unnormalised scores, whose classes lie along `axis`.

    Labels are class numbers, or probabilities shaped as the logits. `weight` has one value for each class. The mean
    leaves out ignored labels, is weighted, and is 0 if no label counts. A label that is no class is an error.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
    surprise = -xp.moveaxis(log_softmax(logits, axis=axis), axis, -1)
    classes = surprise.shape[-1]
    if weight is not None:
        ol.Spec.check_all([ol.Spec([classes], weight.dtype)], [weight.spec], "the class weights")
        surprise = surprise * weight
    if is_float(labels) and labels.ndim == logits.ndim:
        targets = xp.moveaxis(_same_shape(logits, labels), axis, -1)
        targets = targets * (1 - label_smoothing) + label_smoothing / classes
        return _reduced(xp.sum(targets * surprise, axis=-1), reduction)

    rows = ol.Spec(surprise.shape[:-1], labels.dtype)
    ol.Spec.check_all([rows], [labels.spec], "the labels, one for each row of logits,")
    counted = xp.astype(labels, xp.int64) != ignore_index
    index = xp.where(counted, strict_index(labels, "labels"), 0)
    losses = xp.take_along_axis(surprise, index[..., None], axis=-1)[..., 0]
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + xp.mean(surprise, axis=-1) * label_smoothing
    losses = xp.where(counted, losses, 0)
    if reduction != "mean":
        return _reduced(losses, reduction)
    wide = promoted(losses.dtype, np.float32)
    shares = xp.astype(counted, wide) if weight is None else xp.where(counted, xp.take(weight, index), 0)
    total = xp.sum(shares, dtype=wide)
    return xp.astype(xp.sum(losses, dtype=wide) / xp.where(total == 0, 1, total), losses.dtype)


def _binary_samples(rng: Rng) -> list[Sample]:
    arrays = (*draw(rng, (3, 7)), rng.random((3, 7)), *rng.uniform(0.5, 2, (2, 7)))
    return [arrays[:2], arrays]


def _binary_reference(logits: Any, targets: Any, weight: Any = 1, pos_weight: Any = 1) -> Any:
    p = 1 / (1 + np.exp(-logits))
    return -np.mean(weight * (pos_weight * targets * np.log(p) + (1 - targets) * np.log(1 - p)))


@ol.composite(samples=_binary_samples, reference=_binary_reference)
def binary_cross_entropy_with_logits(
    logits: ol.Var,
    targets: ol.Var,
    weight: ol.Var | None = None,
    pos_weight: ol.Var | None = None,
    *,
    reduction: Reduction = "mean",
) -> ol.Var:
    """The cross-entropy of `sigmoid(logits)` against targets from 0 to 1. `pos_weight` scales the positive part."""
    targets = _same_shape(logits, targets)
    losses = (targets if pos_weight is None else pos_weight * targets) * softplus(-logits)
    losses = losses + (1 - targets) * softplus(logits)
    return _reduced(losses if weight is None else weight * losses, reduction)


@ol.composite(**_checked(lambda a, b: (a - b) ** 2, {"reduction": "sum"}))
def mse_loss(prediction: ol.Var, target: ol.Var, *, reduction: Reduction = "mean") -> ol.Var:
    """The squared error."""
    error = _error(prediction, target)
    squares = xp.square(error.real) + xp.square(error.imag) if is_complex(error) else xp.square(error)
    return _as_given(_reduced(squares, reduction), prediction, target)


def _huber(a: Any, b: Any, delta: float = 1) -> Any:
    return np.where(abs(a - b) <= delta, (a - b) ** 2 / 2, delta * (abs(a - b) - delta / 2))


@ol.composite(**_checked(_huber, {"delta": 0.4}))
def huber_loss(prediction: ol.Var, target: ol.Var, *, delta: float = 1.0, reduction: Reduction = "mean") -> ol.Var:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if delta <= 0:
        raise ValueError(f"delta must be positive, got {delta}")
    error = _error(prediction, target)
    near = xp.clip(error, -delta, delta)
    return _as_given(_reduced(near * (error - near / 2), reduction), prediction, target)


def _divergence(a: Any, b: Any, log_target: bool = False) -> Any:
    return np.exp(b) * (b - a) if log_target else b * np.log(b / np.exp(a))


@ol.composite(**_checked(_divergence, {"log_target": True}, unit_targets=True))
def kl_div(
    log_prediction: ol.Var,
    target: ol.Var,
    *,
    log_target: bool = False,
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean",
) -> ol.Var:
    """`target * (log(target) - log_prediction)`, and 0 where the target is. `batchmean` gives the divergence proper."""
    target = _same_shape(log_prediction, target)
    share = xp.exp(target) if log_target else target
    gap = (target if log_target else xp.log(xp.where(share == 0, 1, target))) - log_prediction
    losses = share * xp.where(share == 0, 0, gap)
    if reduction == "batchmean":
        return narrowed(xp.sum(widened(losses)) / (losses.shape[0] if losses.ndim else 1), losses)
    return _reduced(losses, reduction)
