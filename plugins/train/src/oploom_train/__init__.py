"""Optimizers as ops, the training loop, and the commands `train` and `demo`."""

from collections.abc import Callable

import oploom as ol

from . import schedules
from ._demo import digits
from ._fit import FitResult, fit
from ._optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from ._ranks import Ranks
from ._updates import adam, clip_by_global_norm, rmsprop, sgd, sgd_momentum

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "FitResult",
    "Optimizer",
    "RMSprop",
    "Ranks",
    "adam",
    "clip_by_global_norm",
    "digits",
    "fit",
    "rmsprop",
    "schedules",
    "sgd",
    "sgd_momentum",
]


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for value in globals().values() if isinstance(value, ol.Op)))


@ol.hookimpl
def oploom_register_commands(register: Callable[..., None]) -> None:
    from ._demo_command import demo
    from ._train_command import train

    register(demo)
    register(train)
