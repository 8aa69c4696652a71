"""Activations made of straight pieces. NaN passes through, and at a corner the slope is that of the flatter side."""

import numpy as np

import oploom as ol
import oploom_math as xp

from ._define import activation, gated, like, wide


@activation(lambda x: x * (x > 0), grad=lambda out, out_grad: xp.where(out <= 0, 0, out_grad))
def relu(x: ol.Var) -> ol.Var:
    """`max(x, 0)`."""
    return xp.maximum(x, 0)


@activation(lambda x, t_min=0, t_max=24: np.clip(x, t_min, t_max), {"t_min": -1.0, "t_max": 2.0})
def brelu(x: ol.Var, *, t_min: float = 0.0, t_max: float = 24.0) -> ol.Var:
    """`x`, kept between `t_min` and `t_max`."""
    if t_min > t_max:
        raise ValueError(f"t_min must not exceed t_max, got {t_min} and {t_max}")
    return xp.where(x <= t_min, t_min, xp.where(x >= t_max, t_max, x))


@activation(lambda x, threshold=6: np.clip(x, 0, threshold), {"threshold": 2.0})
def relu6(x: ol.Var, *, threshold: float = 6.0) -> ol.Var:
    """`x`, kept between 0 and `threshold`."""
    return brelu(x, t_min=0.0, t_max=threshold)


@ol.composite(
    samples=lambda rng: [(rng.normal(size=(3, 4, 5)), rng.normal(size=(4, 1)))],
    reference=lambda x, alpha: np.maximum(x, 0) + alpha * np.minimum(x, 0),
)
def prelu(x: ol.Var, alpha: ol.Var) -> ol.Var:
    """`x` where it is positive, else `alpha * x`, with a learned `alpha` that broadcasts against `x`."""
    return xp.where(x > 0, x, alpha * xp.where(x > 0, 0, x))


@activation(lambda x, alpha=0.01: np.maximum(x, alpha * x), {"alpha": 0.3})
def leaky_relu(x: ol.Var, *, alpha: float = 0.01) -> ol.Var:
    """`x` where it is positive, else `alpha * x`."""
    return xp.where(x > 0, x, alpha * x) if alpha else relu(x)


@activation(lambda x, threshold=1: x * (x > threshold), {"threshold": -0.5})
def thresholded_relu(x: ol.Var, *, threshold: float = 1.0) -> ol.Var:
    """`x` where it exceeds `threshold`, else 0."""
    return xp.where(x <= threshold, 0, x)


def _within(x: ol.Var, threshold: float) -> ol.Var:
    return (x <= threshold) & (x >= -threshold)  # `abs` would wrap round for the lowest integer


@activation(lambda x, threshold=0.5: x * (abs(x) > threshold), {"threshold": 3.0})
def hard_shrink(x: ol.Var, *, threshold: float = 0.5) -> ol.Var:
    """`x` where its size exceeds `threshold`, else 0."""
    return xp.where(_within(x, threshold), 0, x)


@activation(lambda x, threshold=0.5: np.sign(x) * np.maximum(abs(x) - threshold, 0), {"threshold": 3.0})
def softshrink(x: ol.Var, *, threshold: float = 0.5) -> ol.Var:
    """`x`, moved towards 0 by `threshold` but not past it."""
    if threshold < 0:
        raise ValueError(f"the threshold cannot be negative, got {threshold}")
    return xp.where(_within(x, threshold), 0, x - xp.sign(x) * threshold)


@activation(lambda x, slope=1 / 6, offset=0.5: np.clip(slope * x + offset, 0, 1), {"slope": 0.2, "offset": 0.4})
def hard_sigmoid(x: ol.Var, *, slope: float = 1 / 6, offset: float = 0.5) -> ol.Var:
    """`slope * x + offset`, kept between 0 and 1."""
    return like(brelu(slope * wide(x) + offset, t_min=0.0, t_max=1.0), x)


@activation(
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    grad=lambda x, out_grad: out_grad * xp.where(x <= -3, 0, xp.where(x >= 3, 1, x / 3 + 0.5)),
)
def hard_swish(x: ol.Var) -> ol.Var:
    """`x * hard_sigmoid(x)`."""
    return gated(x, hard_sigmoid(wide(x)))
