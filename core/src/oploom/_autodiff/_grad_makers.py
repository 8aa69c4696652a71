"""Grad makers: each turns one forward OpDesc into the ordinary ops that compute its inputs' gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base import OploomError, suggest
from .._ir import GRAD, OpDef, OpDesc, _registry, slot_vars
from ._gradients import Gradients


class GradOpDescMakerBase:
    """Built around one forward op. Subclasses implement `__call__`, which returns the gradient ops.

    Emit every gradient: the ops that nobody needs are pruned. A gradient that no op writes is zero.
    """

    def __init__(self, forward: OpDesc, backward: Gradients) -> None:
        self._forward, self._backward = forward, backward
        self._input_grads: dict[str, list[str]] = {}

    def __call__(self) -> list[OpDesc]:
        """The gradient ops, in order."""
        raise NotImplementedError(f"{type(self).__name__} must implement __call__")

    @property
    def forward_op_type(self) -> str:
        return self._forward.type

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The forward op's attributes, defaults included."""
        return self._forward.attrs

    def attr(self, name: str) -> Any:
        """One of the forward op's attributes."""
        if name not in self.attrs:
            raise OploomError(f"{self.forward_op_type} has no attribute {name!r}. {suggest(name, self.attrs)}")
        return self.attrs[name]

    def input_names(self) -> list[str]:
        """The forward op's input slots."""
        return list(self._forward.inputs)

    def output_names(self) -> list[str]:
        """The forward op's output slots."""
        return list(self._forward.outputs)

    def input(self, slot: str) -> list[str]:
        """The variables in a forward input slot."""
        return slot_vars(self.forward_op_type, self._forward.inputs, slot)

    def output(self, slot: str) -> list[str]:
        """The variables in a forward output slot."""
        return slot_vars(self.forward_op_type, self._forward.outputs, slot)

    def input_grad(self, slot: str) -> list[str]:
        """The names to write this op's contributions to. Each is fresh, and the same on every call."""
        if slot not in self._input_grads:
            self._input_grads[slot] = [self._backward.contribution_name(name) for name in self.input(slot)]
        return list(self._input_grads[slot])

    def output_grad(self, slot: str) -> list[str]:
        """The gradients of a forward output slot. That of an unused output is zeros."""
        return [self._backward.gradient_or_zeros(name) for name in self.output(slot)]

    def needs_grad(self, slot: str) -> list[bool]:
        """For each variable in an input slot, whether its gradient is wanted."""
        return [name in self._backward.active for name in self.input(slot)]

    def has_grad(self, slot: str) -> list[bool]:
        """For each variable in an output slot, whether any gradient reaches it."""
        return [name in self._backward.contributions for name in self.output(slot)]

    def fresh_name(self) -> str:
        """A name for an intermediate value."""
        return self._backward.block.fresh_name()


class SingleGradOpDescMaker(GradOpDescMakerBase):
    """For a gradient that is one op. Subclasses implement `apply`."""

    def apply(self) -> OpDesc:
        """The gradient op."""
        raise NotImplementedError(f"{type(self).__name__} must implement apply")

    def __call__(self) -> list[OpDesc]:
        return [self.apply()]


class DefaultGradOpDescMaker(SingleGradOpDescMaker):
    """One `<type>_grad` op, from every input, output and `output@GRAD` to every `input@GRAD`, with the attributes.

    That keeps all the forward values alive, so prefer a maker that lists only what it needs.
    """

    @property
    def grad_op_type(self) -> str:
        forward = _registry.op(self.forward_op_type)
        sibling = getattr(forward._function, "__globals__", {}).get(f"{forward.name}_grad")
        return sibling.type if isinstance(sibling, OpDef) else f"{self.forward_op_type}_grad"

    def apply(self) -> OpDesc:
        output_grads = {slot + GRAD: self.output_grad(slot) for slot in self.output_names()}
        input_grads = {slot + GRAD: self.input_grad(slot) for slot in self.input_names()}
        inputs = {**self._forward.inputs, **self._forward.outputs, **output_grads}
        return OpDesc(self.grad_op_type, inputs, input_grads, self.attrs)


class EmptyGradOpMaker(GradOpDescMakerBase):
    """Says that the gradient is zero. Having no maker at all is an error instead."""

    def __call__(self) -> list[OpDesc]:
        return []
