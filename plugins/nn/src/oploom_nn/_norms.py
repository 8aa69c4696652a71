"""Normalisation."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float

from ._common import draw, fitted, per_channel, spatial_rank, widened


def _widened(x: ol.Var) -> ol.Var:
    if not is_float(x):
        raise ValueError(f"the input must be floating-point, got {x.dtype}")
    return widened(x)


def _standardized(x: ol.Var, axes: tuple[int, ...], eps: float) -> ol.Var:
    centred = _widened(x) - xp.mean(_widened(x), axis=axes, keepdims=True)
    return xp.astype(centred * _inverse_root(xp.mean(centred * centred, axis=axes, keepdims=True), eps), x.dtype)


def _inverse_root(variance: ol.Var, eps: float) -> ol.Var:
    if eps < 0:
        raise ValueError(f"eps cannot be negative, got {eps}")
    return 1 / xp.sqrt(variance + eps)


def _scaled(x: ol.Var, weight: ol.Var | None, bias: ol.Var | None) -> ol.Var:
    x = x if weight is None else x * fitted(weight, x, "the weight")
    return x if bias is None else x + fitted(bias, x, "the bias")


def _scaled_by_channel(x: ol.Var, weight: ol.Var | None, bias: ol.Var | None) -> ol.Var:
    shaped = (None if v is None else per_channel(v, x, name) for v, name in [(weight, "weight"), (bias, "bias")])
    return _scaled(x, *shaped)


def _last_axes(x: ol.Var, weight: ol.Var | None, axis: int | None) -> tuple[int, ...]:
    first = axis if axis is not None else -1 if weight is None else -weight.ndim
    if not -x.ndim <= first < x.ndim:
        raise ValueError(f"axis {first} is out of range for rank {x.ndim}")
    return tuple(range(first % x.ndim, x.ndim))


def _standard(x: Any, axes: Any) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@ol.composite(
    samples=lambda rng: [tuple(draw(rng, (2, 3, 11), 11, 11)), tuple(draw(rng, (2, 3, 4), (3, 4), (3, 4)))],
    reference=lambda x, weight, bias: _standard(x, tuple(range(-weight.ndim, 0))) * weight + bias,
)
def layer_norm(
    x: ol.Var, weight: ol.Var | None = None, bias: ol.Var | None = None, *, axis: int | None = None, eps: float = 1e-5
) -> ol.Var:
    """Standardise over the axes from `axis` on: by default those that the weight covers, or else the last."""
    return _scaled(_standardized(x, _last_axes(x, weight, axis), eps), weight, bias)


@ol.composite(
    samples=lambda rng: [tuple(draw(rng, (2, 3, 11), 11))],
    reference=lambda x, weight: x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6) * weight,
)
def rms_norm(x: ol.Var, weight: ol.Var | None = None, *, axis: int | None = None, eps: float = 1e-6) -> ol.Var:
    """Divide by the root mean square over the axes from `axis` on, which default as in `layer_norm`."""
    squares = xp.mean(xp.square(_widened(x)), axis=_last_axes(x, weight, axis), keepdims=True)
    return _scaled(xp.astype(x * _inverse_root(squares, eps), x.dtype), weight, None)


@ol.composite(
    samples=lambda rng: [(*draw(rng, (2, 6, 5), 6, 6), {"groups": 2})],
    reference=lambda x, weight, bias, groups: (
        _standard(x.reshape(2, groups, -1), -1).reshape(x.shape) * weight[:, None] + bias[:, None]
    ),
)
def group_norm(
    x: ol.Var, weight: ol.Var | None = None, bias: ol.Var | None = None, *, groups: int, eps: float = 1e-5
) -> ol.Var:
    """Standardise each example of `[batch, channels, ...]` over each group of channels."""
    if x.ndim < 2 or groups < 1 or (ol.dims.is_known(x.shape[1]) and x.shape[1] % groups):
        raise ValueError(f"the input must be [batch, channels, ...], with channels that divide into {groups} groups")
    grouped = xp.reshape(x, (x.shape[0], groups, ol.dims.size(x.shape[1:]) // groups))
    return _scaled_by_channel(xp.reshape(_standardized(grouped, (2,), eps), x.shape), weight, bias)


@ol.composite(
    samples=lambda rng: [tuple(draw(rng, (2, 3, 4, 5), 3))],
    reference=lambda x, weight: _standard(x, (2, 3)) * weight[:, None, None],
)
def instance_norm(x: ol.Var, weight: ol.Var | None = None, bias: ol.Var | None = None, *, eps: float = 1e-5) -> ol.Var:
    """Standardise each channel of each example of `[batch, channels, ...]`."""
    return _scaled_by_channel(_standardized(x, tuple(range(2, 2 + spatial_rank(x))), eps), weight, bias)


def _batch_norm_reference(x: Any, mean: Any, var: Any, weight: Any, bias: Any, training: Any) -> Any:
    if not training:
        return ((x.mT - mean) / np.sqrt(var + 1e-5) * weight + bias).mT, mean, var
    out = (_standard(x, (0, 2)).mT * weight + bias).mT
    return out, 0.9 * mean + 0.1 * x.mean((0, 2)), 0.9 * var + 0.1 * x.var((0, 2), ddof=1)


@ol.composite(
    outputs=["out", "new_mean", "new_var"],
    samples=lambda rng: [
        (*draw(rng, (4, 3, 5), 3), rng.uniform(1, 2, 3), *draw(rng, 3, 3), np.array(flag)) for flag in (True, False)
    ],
    reference=_batch_norm_reference,
)
def batch_norm(
    x: ol.Var,
    mean: ol.Var,
    var: ol.Var,
    weight: ol.Var | None = None,
    bias: ol.Var | None = None,
    training: ol.Var | None = None,
    *,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[ol.Var, ol.Var, ol.Var]:
    """Standardise each channel of `[batch, channels, ...]`. Also returns the running statistics to keep.

    In `training` it uses the batch's own statistics, and moves the running ones `momentum` of the way towards them.
    Otherwise it uses the running ones, as it does for a batch with one value in a channel, which has no variance.
    """
    if x.ndim < 2:
        raise ValueError("the input must be [batch, channels, ...]")
    axes, count = (0, *range(2, x.ndim)), ol.dims.size((x.shape[0], *x.shape[2:]))

    def evaluated() -> tuple[ol.Var, ol.Var, ol.Var]:
        centred = _widened(x) - per_channel(mean, x, "the mean")
        return xp.astype(centred * _inverse_root(per_channel(var, x, "the variance"), eps), x.dtype), mean, var

    def trained() -> tuple[ol.Var, ol.Var, ol.Var]:
        unbiased = xp.var(_widened(x), axis=axes) * (count / ol.dims.maximum(count - 1, 1))
        moved = [(mean, xp.mean(_widened(x), axis=axes)), (var, unbiased)]
        new_mean, new_var = (xp.astype(old + momentum * (seen - old), old.dtype) for old, seen in moved)
        return _standardized(x, axes, eps), new_mean, new_var

    if training is None:
        out, new_mean, new_var = evaluated()
    else:
        out, new_mean, new_var = xp.cond(xp.astype(training, bool) & (xp.asarray(count) > 1), trained, evaluated)
    return _scaled_by_channel(out, weight, bias), new_mean, new_var
