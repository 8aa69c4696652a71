"""What the elementwise activations share."""

from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float, promoted

P = ParamSpec("P")

SATURATED = 800.0
"""Beyond this `exp(-x)` is 0 in every dtype, so clipping to it changes no result and keeps infinities out."""


def activation(
    reference: Callable[..., Any], *variants: dict[str, Any], **options: Any
) -> Callable[[Callable[P, ol.Var]], ol.Op[P, ol.Var]]:
    """A composite of one input, sampled with its default attributes and with each of `variants`."""

    def samples(rng: "np.random.Generator") -> list[tuple[Any, ...]]:
        shapes = [(3, 7), (), (0, 2)]
        return [(rng.normal(size=shape) * 4,) for shape in shapes] + [(rng.normal(size=19) * 4, v) for v in variants]

    return ol.composite(samples=samples, reference=reference, **options)


def wide(x: ol.Var) -> ol.Var:
    """`x` in float32 or wider, where a formula's intermediate values have room."""
    return xp.astype(x, promoted(x.dtype, np.float32))


def like(y: ol.Var, x: ol.Var) -> ol.Var:
    """A result computed from `wide(x)`, in the dtype that NumPy would give."""
    return xp.astype(y, x.dtype if is_float(x) else promoted(x.dtype, np.float16))


def gated(x: ol.Var, gate: ol.Var) -> ol.Var:
    """`x * gate`, where a gate that has closed also stops an infinite `x`."""
    return like(xp.where(gate == 0, 0, wide(x) * gate), x)


def bounded(x: ol.Var, high: float = SATURATED) -> ol.Var:
    return xp.clip(wide(x), -SATURATED, high)
