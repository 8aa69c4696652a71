"""A program as JSON data and tensors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _registry
from ._block import BlockDesc
from ._catalog import CORE, LOCAL
from ._descs import OpDesc
from ._errors import OploomError
from ._program import ProgramDesc
from ._spec import Array
from ._symbol import Symbol

_CONSTANT = "@constant/"


class Encoder:
    """Collects the tensors and the plugins' names as it goes."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        self.plugins: set[str] = set()
        self._constants: dict[int, str] = {}

    def program(self, program: ProgramDesc, state: Mapping[str, Array]) -> dict[str, Any]:
        self.tensors.update(state)
        block = self._block(program.block)
        self.plugins.discard(CORE)
        fields = {"block": block, "state": list(state), "outputs": program.outputs, "updates": program.updates}
        reasons = {name: reason for name in state if (reason := program.block.vars[name].reason)}
        return fields | ({"reasons": reasons} if reasons else {})

    def _block(self, block: BlockDesc) -> dict[str, Any]:
        block = _without_local_ops(block)
        self.plugins.update(op.type.partition(".")[0] for op in block.ops)
        return {
            "args": [[name, str(block.spec(name))] for name in block.args],
            "ops": [
                [op.type, dict(op.inputs), dict(op.outputs), {k: self._value(v) for k, v in op.attrs.items()}]
                for op in block.ops
            ],
            "results": block.results,
            "stop_gradient": [name for name, var in block.vars.items() if var.stop_gradient],
            "gradient_of": {name: var.gradient_of for name, var in block.vars.items() if var.gradient_of},
        }

    def _value(self, value: Any) -> Any:
        match value:
            case tuple():
                return [self._value(item) for item in value]
            case float():
                return {"float": repr(value)}  # JSON has no infinities
            case np.dtype():
                return {"dtype": str(value)}
            case Symbol():
                return {"dim": str(value)}
            case BlockDesc():
                return {"block": self._block(value)}
            case np.ndarray():
                return {"tensor": self._constant(value)}
        return value

    def _constant(self, array: Array) -> str:
        """An array that several ops hold is written once, under a name that no state has."""
        if id(array) not in self._constants:
            names = (f"{_CONSTANT}{number}" for number in itertools.count(len(self.tensors)))
            self._constants[id(array)] = name = next(name for name in names if name not in self.tensors)
            self.tensors[name] = array
        return self._constants[id(array)]


def _without_local_ops(source: BlockDesc) -> BlockDesc:
    """Another process cannot find an op from a script, so its expansion is saved in its place."""
    if not any(op.type.startswith(f"{LOCAL}.") for op in source.ops):
        return source
    block = source.prune([])
    for op in source.ops:
        definition = _registry.op(op.type)
        if not op.type.startswith(f"{LOCAL}."):
            block.append(op)
        elif definition.expansion is None:
            raise OploomError(
                f"cannot save {op.type}: it is not a composite, and no plugin registers it. "
                "Move it into a package with an `oploom` entry point."
            )
        else:
            specs = {slot: [source.spec(name) for name in names] for slot, names in op.inputs.items()}
            expansion = _without_local_ops(definition.expand(specs, op.attrs))
            names = block.inline(expansion, op.input_vars)
            for result, output in zip(expansion.results, op.output_vars, strict=True):
                if definition._grad is None:
                    block.append(OpDesc("core.identity", {"x": names[result]}, {"out": output}))
                else:
                    reason = f"the `grad=` of {op.type} was not saved with this model; package the op to keep it"
                    inputs = {"x": [names[result]], "sources": op.input_vars}
                    block.append(OpDesc("core.unknown_gradient", inputs, {"out": output}, {"reason": reason}))
    block.vars.update(source.vars)
    block.results = source.results
    return block
