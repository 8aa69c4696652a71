"""The options of a run, as `fit` documents them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import oploom as ol

from .._optimizing import Optimizer
from ._losses import Loss


@dataclass(frozen=True, kw_only=True)
class Options:
    loss: Loss | None
    optimizer: Optimizer
    epochs: int
    batch_size: int
    accumulate: int
    remat: bool
    validation: float | Mapping[str, Any]
    shuffle: bool
    freeze: Sequence[str]
    unfreeze: Sequence[str]
    prediction: str | None
    target: str | None
    device: str | ol.Device | None
    progress: bool
    log: str | os.PathLike[str] | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: int | None
    resume: bool
    seed: int = field(default_factory=ol.get_seed)

    def __post_init__(self) -> None:
        counts = ["epochs", "batch_size", "accumulate"]
        for name in counts if self.checkpoint_every is None else [*counts, "checkpoint_every"]:
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise ol.OploomError(f"{name} must be a whole number of at least 1, got {value!r}")
            object.__setattr__(self, name, int(value))
        if not isinstance(self.optimizer, Optimizer):
            raise ol.OploomError(f"the optimizer must be an object such as Adam(1e-3), got {self.optimizer!r}")
        if not isinstance(self.validation, Mapping | int | float):
            raise ol.OploomError(f"validation is a share or a dict of arrays, got {type(self.validation).__name__}")
        if not isinstance(self.checkpoint, str | os.PathLike | None) or not isinstance(self.resume, bool):
            raise ol.OploomError("checkpoint is a path and resume is a bool, as in checkpoint='run.ckpt', resume=True")
        if not isinstance(self.log, str | os.PathLike | None):
            raise ol.OploomError(f"log is the path of a file for the metrics, got {self.log!r}")
        if self.checkpoint is None and (self.resume or self.checkpoint_every):
            raise ol.OploomError("to resume, or to save every so many steps, give the checkpoint's path")
