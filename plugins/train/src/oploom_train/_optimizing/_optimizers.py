"""Optimizers. `minimize` adds the backward pass and the updates to a program, and `step` moves a tree of weights."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import computed_in, is_complex, is_inexact, is_narrow, part_of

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

    def init(self, weights: Any) -> dict[str, Any]:
        """The state that `step` starts from, for any tree of arrays. Each of its slots is nested as they are."""
        params, structure = ol.tree.flatten(weights)
        zeros = [self._zeros(ol.Spec.of(param)) for param in params]
        names = dict.fromkeys(name for slots in zeros for name in slots)
        trees = {
            name: ol.tree.unflatten(structure, (np.array(x.get(name, ()), order="C") for x in zeros)) for name in names
        }
        return {"step": np.int64(0), "learning_rate": np.float64(self.learning_rate), **trees}

    def step(self, weights: Any, gradients: Any, state: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The new weights and the new state, as `minimize` would make them. It is for use under `jit`."""
        params, structure = ol.tree.flatten(weights)
        zeros = [self._zeros(ol.Spec.of(param)) for param in params]
        names = list(dict.fromkeys(name for slots in zeros for name in slots))
        if not isinstance(state, Mapping) or state.keys() != {"step", "learning_rate", *names}:
            raise ol.OploomError("the optimizer's state must come from its `init`, for these weights")
        values = ol.tree.leaves_like(gradients, weights, "the gradients")
        held = {name: ol.tree.leaves_like(state[name], weights, f"the optimizer's {name!r}") for name in names}
        rate, step = self._rate(xp.asarray(state["learning_rate"]), xp.asarray(state["step"])), state["step"] + 1
        for place, gradient in enumerate(self._clipped(values)):
            slots = {name: held[name][place] for name in zeros[place]}
            _check_like([params[place], *zeros[place].values()], [gradient, *slots.values()])
            params[place], slots = self._moved(params[place], gradient, slots, step, rate)
            for name, value in slots.items():
                held[name][place] = value
        trees = {name: ol.tree.unflatten(structure, leaves) for name, leaves in held.items()}
        return ol.tree.unflatten(structure, params), {**state, "step": step, **trees}

    def _descend(self, block: ol.BlockDesc, gradients: Mapping[str, ol.Var], prefix: str = STATE) -> None:
        values = self._clipped(list(gradients.values()))
        taken = ol.parameter(f"{prefix}step", np.int64(0))
        rate = self._rate(
            ol.parameter(f"{prefix}learning_rate", np.float64(self.learning_rate), trainable=False), taken
        )
        ol.update(taken, step := taken + 1)
        for name, gradient in zip(gradients, values, strict=True):
            param = ol.Var(block, name)
            zeros = self._zeros(param.spec)
            state = {slot: ol.parameter(f"{prefix}{slot}.{name}", x, trainable=False) for slot, x in zeros.items()}
            new, new_state = self._moved(param, gradient, state, step, rate)
            for var, value in zip([param, *state.values()], [new, *new_state.values()], strict=True):
                ol.update(var, value)

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.max_grad_norm is None:
            return gradients
        return _updates.clip_by_global_norm(gradients, max_norm=self.max_grad_norm)[0]

    def _rate(self, rate: ol.Var, taken: ol.Var) -> ol.Var:
        return rate if self.schedule is None else rate * self.schedule(taken)

    def _zeros(self, param: ol.Spec) -> dict[str, ol.Array]:
        """A parameter's first slots, which take no memory. What rounding takes from a narrow one is kept in its
        residue, or small steps would never add up."""
        if not is_inexact(param):
            raise ol.OploomError(f"only floating-point weights can be trained, got {param}")
        shape = (*map(int, param.shape), *[2] * is_complex(param))
        zeros = np.broadcast_to(np.zeros((), part_of(computed_in(param))), shape)
        return dict.fromkeys([*self._slots(), *["residue"] * is_narrow(param)], zeros)

    def _moved(
        self, param: ol.Var, gradient: ol.Var, state: Mapping[str, ol.Var], step: ol.Var, rate: ol.Var
    ) -> tuple[ol.Var, dict[str, ol.Var]]:
        if is_complex(param):  # Its two parts are trained as two numbers, as in PyTorch.
            pairs = (xp.stack([xp.real(x), xp.imag(x)], axis=-1) for x in (param, gradient))
            new, slots = self._moved(next(pairs), next(pairs), state, step, rate)
            return xp.complex(new[..., 0], new[..., 1]), slots
        shared: dict[str, Any] = {"step": step, "learning_rate": rate, "weight_decay": self.weight_decay}
        wide = computed_in(param)
        exact = xp.astype(param, wide) + state["residue"] if is_narrow(param) else param
        new, *values = self._step(exact, xp.astype(gradient, wide), *map(state.__getitem__, self._slots()), **shared)
        slots = dict(zip(self._slots(), values, strict=True))
        if not is_narrow(param):
            return new, slots
        rounded = xp.astype(new, param.dtype)
        return rounded, slots | {"residue": new - rounded}

    def _slots(self) -> Sequence[str]:
        raise NotImplementedError

    def _step(self, *arrays: ol.Var, step: ol.Var, **shared: Any) -> Sequence[ol.Var]:
        """From a parameter, its gradient and its slots to their new values. Every update op takes `shared`."""
        raise NotImplementedError


def _check_like(wanted: Sequence[Any], given: Sequence[Any]) -> None:
    for spec, other in zip(map(ol.Spec.of, wanted), map(ol.Spec.of, given), strict=True):
        if spec != other:
            raise ol.OploomError(f"a gradient or the optimizer's state is {other}, where its weight needs {spec}")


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
