"""Optimizers. `minimize` adds the backward pass and the updates to the program being traced."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import computed_in

from .._programs import (
    Probe,
    as_patterns,
    choose,
    gradients_of,
    guard_means,
    hold_statistics,
    hold_updates,
    mend_losses,
)
from . import _updates

Schedule: TypeAlias = Callable[[ol.Var], ol.Var]
"""From the number of steps taken so far to a factor on the learning rate."""

STATE = "optimizer."


@dataclass(frozen=True)
class Optimizer:
    """What `SGD`, `Adam`, `AdamW` and `RMSprop` share.

    Setting `optimizer.learning_rate` in the scope needs no new plan.
    """

    learning_rate: float = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    schedule: Schedule | None = None
    max_grad_norm: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.learning_rate, int | float | np.number) or not 0 <= self.learning_rate < np.inf:
            raise ol.OploomError(f"the learning rate must be a number of at least 0, got {self.learning_rate!r}")
        if not (self.schedule is None or callable(self.schedule)):
            raise ol.OploomError(f"a schedule is a function such as schedules.cosine(steps), got {self.schedule!r}")

    def minimize(
        self,
        loss: ol.Var,
        *,
        freeze: str | Sequence[str] = (),
        unfreeze: str | Sequence[str] = (),
        name: str = "optimizer",
    ) -> None:
        """Make each run take one step on the trainable parameters. `freeze` and `unfreeze` are as in `fit`.

        The optimizer's state is `name.*`, so two in one program or one scope need different names.
        """
        if not isinstance(loss, ol.Var) or loss.ndim:
            raise ol.OploomError(f"minimize takes a scalar variable, inside `trace` or `program.edit()`; got {loss!r}")
        if f"{name}.owner" in loss.block.vars:
            raise ol.OploomError(
                f"this program already has an optimizer called {name!r}; give the second another name="
            )
        block, program = loss.block, ol.current_program()
        state = [name for name, var in block.vars.items() if var.persistable]
        optimizers = tuple(name.removesuffix("owner") for name in state if name.endswith(".owner"))
        state = [name for name in state if not name.startswith(optimizers)]
        choice = choose(block, state, program.updates, as_patterns(freeze, "freeze"), as_patterns(unfreeze, "unfreeze"))
        hold_statistics(block, choice)
        hold_updates(program, choice, is_first=not optimizers)
        mend_losses(Probe(block, {}))
        guard_means(block, loss.name)
        gradients = gradients_of(block, {loss.name: None}, choice.trained)
        # A scope refuses programs that disagree on an initial value, so another optimizer cannot share the step count.
        owner = ol.parameter(f"{name}.owner", np.uint32(zlib.crc32(repr(sorted(gradients)).encode())))
        ol.update(owner, owner)
        self._descend(loss.block, gradients, f"{name}.")

    def _descend(self, block: ol.BlockDesc, gradients: Mapping[str, ol.Var], prefix: str = STATE) -> None:
        values = list(gradients.values())
        if self.max_grad_norm is not None:
            values, _ = _updates.clip_by_global_norm(values, max_norm=self.max_grad_norm)
        taken = ol.parameter(f"{prefix}step", np.int64(0))
        rate = ol.parameter(f"{prefix}learning_rate", np.float64(self.learning_rate), trainable=False)
        rate = rate if self.schedule is None else rate * self.schedule(taken)
        ol.update(taken, step := taken + 1)
        shared = {"learning_rate": rate, "weight_decay": self.weight_decay}
        for name, gradient in zip(gradients, values, strict=True):
            param = ol.Var(block, name)
            wide = computed_in(param)  # float16 is too narrow for squared gradients
            zeros = np.broadcast_to(np.zeros((), wide), tuple(map(int, param.shape)))  # These take no memory.
            state = [ol.parameter(f"{prefix}{slot}.{name}", zeros, trainable=False) for slot in self._slots()]
            exact, narrow = xp.astype(param, wide), param.dtype != wide
            if narrow:  # What rounding takes from a weight is kept, or small steps would never add up.
                exact += (residue := ol.parameter(f"{prefix}residue.{name}", zeros, trainable=False))
            new = self._step(exact, xp.astype(gradient, wide), *state, step=step, **shared)
            for var, value in zip([param, *state], new, strict=True):
                ol.update(var, xp.astype(value, var.dtype))
            if narrow:
                ol.update(residue, new[0] - xp.astype(new[0], param.dtype))

    def _slots(self) -> Sequence[str]:
        raise NotImplementedError

    def _step(self, *arrays: ol.Var, step: ol.Var, **shared: Any) -> Sequence[ol.Var]:
        """From a parameter, its gradient and its slots to their new values. Every update op takes `shared`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    momentum: float = 0.0
    nesterov: bool = False

    def _slots(self) -> Sequence[str]:
        return ["velocity"] if self.momentum else []

    def _step(self, *arrays: ol.Var, step: ol.Var, **shared: Any) -> Sequence[ol.Var]:
        if not self.momentum:
            return [_updates.sgd(*arrays, **shared)]
        return _updates.sgd_momentum(*arrays, momentum=self.momentum, nesterov=self.nesterov, **shared)


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def _slots(self) -> Sequence[str]:
        return ["mean", "square"]

    def _step(self, *arrays: ol.Var, step: ol.Var, **shared: Any) -> Sequence[ol.Var]:
        own: dict[str, Any] = {"step": step, "decoupled": isinstance(self, AdamW)}
        return _updates.adam(*arrays, beta1=self.beta1, beta2=self.beta2, eps=self.eps, **own, **shared)


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with a weight decay that shrinks the parameters directly."""

    weight_decay: float = 0.01


@dataclass(frozen=True, kw_only=True)
class RMSprop(Optimizer):
    """RMSprop."""

    alpha: float = 0.99
    eps: float = 1e-8

    def _slots(self) -> Sequence[str]:
        return ["square"]

    def _step(self, *arrays: ol.Var, step: ol.Var, **shared: Any) -> Sequence[ol.Var]:
        return _updates.rmsprop(*arrays, alpha=self.alpha, eps=self.eps, **shared)
