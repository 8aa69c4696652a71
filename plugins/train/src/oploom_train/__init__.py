"""Optimizers as ops, and training."""

from collections.abc import Callable

import oploom as ol

from . import schedules
from ._optimizers import SGD, Adam, AdamW, RMSprop
from ._updates import adam, clip_by_global_norm, rmsprop, sgd, sgd_momentum

__all__ = [
    "Adam",
    "AdamW",
    "RMSprop",
    "SGD",
    "adam",
    "clip_by_global_norm",
    "rmsprop",
    "schedules",
    "sgd",
    "sgd_momentum",
]


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for value in globals().values() if isinstance(value, ol.Op)))
