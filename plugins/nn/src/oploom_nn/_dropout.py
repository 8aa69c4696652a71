"""Dropout."""

import functools
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float

from ._mode import mode


def _reference(x: Any, key: Any, training: Any, rate: float) -> Any:
    return x * (xp.random.uniform(x.shape, key=key) < 1 - rate) / (1 - rate) if training else x


@ol.composite(
    name="dropout",
    samples=lambda rng: [
        (rng.normal(size=(3, 9)), np.uint64(7), np.array(flag), {"rate": 0.25}) for flag in (True, False)
    ],
    reference=_reference,
)
def dropout_op(x: ol.Var, key: ol.Var, training: ol.Var, *, rate: float) -> ol.Var:
    """In training, zero each element with probability `rate` and scale the others up to keep the mean."""
    if not 0 <= rate <= 1 or not is_float(x):
        raise ValueError(f"dropout takes floats and a rate from 0 to 1, got {x.dtype} and {rate}")
    kept = xp.random.bernoulli(x.shape, p=1 - rate, key=key)
    return xp.where(training, xp.where(kept, x * (1 / (1 - rate) if rate < 1 else 0), 0), x)


def dropout(
    x: ol.Operand, rate: float = 0.5, *, training: ol.Operand | None = None, key: ol.Operand | None = None
) -> ol.Var:
    """In training, zero each element with probability `rate` and scale the others up to keep the mean.

    `training` defaults to the model's input of that name, or else to true. With no key, each run draws a new mask.
    """
    # This is `random.key()`, spelt out as its parts belong to the main block even in the body of a loop.
    identity = ol.draw_identity() if key is None else []
    key = functools.reduce(xp.random.fold_in, identity, xp.asarray(np.uint64(0))) if key is None else xp.asarray(key)
    return dropout_op(xp.asarray(x), key, mode(training, x, *identity), rate=rate)
