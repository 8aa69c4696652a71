"""Mamba's selective scan."""

from collections.abc import Callable
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import silu, softplus
from oploom_recurrent import recurrent

__all__ = ["selective_scan"]

OPLOOM_API = 1


def _samples(rng: np.random.Generator) -> list[tuple[Any, ...]]:
    u, delta, z = rng.uniform(0.1, 1, (3, 2, 4, 5))
    required = (u, delta, -rng.uniform(0.5, 2, (5, 3)), *rng.normal(size=(2, 2, 4, 3)))
    return [required, (*required, rng.normal(size=5), z, rng.normal(size=5), {"delta_softplus": True})]


def _reference(u: Any, delta: Any, a: Any, b: Any, c: Any, *optional: Any, delta_softplus: bool = False) -> Any:
    """The closed form: each output sums the earlier inputs, decayed by the time that has passed."""
    d, z, bias = optional or (0, None, 0)
    delta = np.logaddexp(delta + bias, 0) if delta_softplus else delta + bias
    elapsed = delta.cumsum(1)[:, :, None] - delta.cumsum(1)[:, None]
    decay = np.where(np.tri(u.shape[1], dtype=bool)[..., None, None], np.exp(elapsed[..., None] * a), 0)
    y = np.einsum("btsdn,bsd,bsn,btn->btd", decay, delta * u, b, c) + d * u
    return (y if z is None else y * z / (1 + np.exp(-z))), np.einsum("bsdn,bsd,bsn->bdn", decay[:, -1], delta * u, b)


@ol.composite(outputs=["out", "last_state"], samples=_samples, reference=_reference)
def selective_scan(
    u: ol.Var,
    delta: ol.Var,
    a: ol.Var,
    b: ol.Var,
    c: ol.Var,
    d: ol.Var | None = None,
    z: ol.Var | None = None,
    delta_bias: ol.Var | None = None,
    *,
    delta_softplus: bool = False,
) -> tuple[ol.Var, ol.Var]:
    """`h = exp(delta a) h + delta b u` and `y = c . h + d u` along time, gated by `silu(z)`. Also gives the last `h`.

    `u`, `delta` and `z` are `[batch, time, channels]`; `a` is `[channels, state]`; `b` and `c` are
    `[batch, time, state]`; `d` and `delta_bias` are `[channels]`.
    """
    if [x.ndim for x in (u, delta, a, b, c)] != [3, 3, 2, 3, 3]:
        raise ValueError(
            "u and delta are [batch, time, channels], a is [channels, state], b and c [batch, time, state]"
        )
    delta = delta if delta_bias is None else delta + delta_bias
    delta = softplus(delta) if delta_softplus else delta

    # The state is kept as [batch, state, channels], so that the long axis fills the vector lanes.
    def step(inputs: list[ol.Var], h: ol.Var) -> tuple[ol.Var, ol.Var]:
        u, delta, b, c = inputs
        h = xp.exp(delta[:, None] * a.T) * h + (delta * u)[:, None] * b[..., None]
        return xp.sum(h * c[..., None], axis=1), h

    start = xp.zeros((u.shape[0], *a.shape[::-1]), dtype=xp.result_type(u, delta, a, b))
    y, last = recurrent(step, [xp.moveaxis(x, 1, 0) for x in (u, delta, b, c)], start)
    y = xp.moveaxis(y, 0, 1) if d is None else xp.moveaxis(y, 0, 1) + d * u
    return y if z is None else y * silu(z), last.mT


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(selective_scan)
