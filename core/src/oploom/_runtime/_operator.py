"""Operators: the objects that run an OpDesc."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._base import OploomError
from .._ir import BlockDesc, Slots, _attrs, _registry, frozen_slots, slot_vars
from .._scopes import Scope
from .._tracing import checked_expansion
from .._types import Array, Spec


class OperatorBase:
    """One op, ready to run. Subclasses implement `run`, and keep this constructor so that `clone` works."""

    def __init__(self, type: str, inputs: Slots, outputs: Slots, attrs: Mapping[str, Any]) -> None:
        self.type = type
        self.inputs = frozen_slots(inputs)
        self.outputs = frozen_slots(outputs)
        self.attrs = dict(attrs)

    def run(self, scope: Scope, device: Any) -> None:
        """Read the inputs from `scope` and store every output there.

        The `Device` can `run` a block that the op owns.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement run(scope, device)")

    def clone(self) -> Self:
        """A separate operator of the same class, with copies of any blocks that it owns."""
        return type(self)(self.type, self.inputs, self.outputs, _attrs.mapped(self.attrs, BlockDesc, BlockDesc.clone))

    def input(self, slot: str) -> str | None:
        """The one variable in an input slot, or None if it is empty. `inputs[slot]` lists several."""
        return self._only(self.inputs, slot)

    def output(self, slot: str) -> str | None:
        """The one variable in an output slot, or None if it is empty. `outputs[slot]` lists several."""
        return self._only(self.outputs, slot)

    def _only(self, slots: Mapping[str, Sequence[str]], slot: str) -> str | None:
        names = slot_vars(self.type, slots, slot)
        if len(names) > 1:
            raise OploomError(f"the slot {slot!r} of {self.type} holds {len(names)} variables, not one")
        return names[0] if names else None


class NOP(OperatorBase):
    """An operator that does nothing."""

    def run(self, scope: Scope, device: Any) -> None:
        pass


class KernelOperator(OperatorBase):
    """Calls the function that the device picks for this op and dtype."""

    def run(self, scope: Scope, device: Any) -> None:
        dtype = next((scope._held(name).dtype for names in self.inputs.values() for name in names), None)
        kernel = device._kernel(self.type, dtype)
        on_host = device.on_host or kernel.device == "numpy"
        inputs = {
            slot: [_read_only(scope[name]) if on_host else device.place(scope._held(name)) for name in names]
            for slot, names in self.inputs.items()
        }
        outputs = _registry.op(self.type)._schema.call(kernel.function, inputs, self.attrs)
        for slot, names in self.outputs.items():
            if len(names) != len(outputs[slot]):
                raise OploomError(f"the kernel returned {len(outputs[slot])} arrays as {slot!r}, not {len(names)}")
            scope.update(zip(names, outputs[slot], strict=True))


class CompositeOperator(OperatorBase):
    """Runs the op's expansion."""

    def run(self, scope: Scope, device: Any) -> None:
        definition = _registry.op(self.type)
        inputs = {slot.name: [scope[name] for name in self.inputs[slot.name]] for slot in definition.inputs}
        specs = {slot: list(map(Spec.of, arrays)) for slot, arrays in inputs.items()}
        block = checked_expansion(definition, specs, self.attrs)
        results = device.run(block, [array for arrays in inputs.values() for array in arrays])
        names = [name for slot in definition.outputs for name in self.outputs[slot.name]]
        scope.update(zip(names, results, strict=True))


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.setflags(write=False)
    return view
