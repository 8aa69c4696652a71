"""A program as JSON data and tensors, and back. Decoding rebuilds it op by op, so whatever loads is verified."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _attrs, _registry
from ._block import BlockDesc
from ._catalog import CORE, LOCAL
from ._descs import OpDesc
from ._errors import OploomError
from ._program import ProgramDesc
from ._spec import Array, Spec, as_dtype
from ._symbol import Symbol, parse_dim

_CONSTANT = "@constant/"


class Encoder:
    """Collects the tensors and the plugins' names as it goes."""

    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        self.plugins: set[str] = set()

    def program(self, program: ProgramDesc, state: Mapping[str, Array]) -> dict[str, Any]:
        self.tensors.update(state)
        block = self._block(program.block)
        self.plugins.discard(CORE)
        return {"block": block, "state": list(state), "outputs": program.outputs, "updates": program.updates}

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
                name = f"{_CONSTANT}{len(self.tensors)}"
                self.tensors[name] = value
                return {"tensor": name}
        return value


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
                if definition.grad is None:
                    block.append(OpDesc("core.identity", {"x": names[result]}, {"out": output}))
                else:
                    reason = f"the `grad=` of {op.type} was not saved with this model; package the op to keep it"
                    block.append(OpDesc("core.no_gradient", {"x": names[result]}, {"out": output}, {"reason": reason}))
    block.vars.update(source.vars)
    block.results = source.results
    return block


def decode_program(data: Mapping[str, Any], tensors: Mapping[str, Array]) -> ProgramDesc:
    program = ProgramDesc()
    program.block = _decode_block(data["block"], tensors)
    for name in data["state"]:
        program.block.vars[name].persistable = True
        program.state[name] = _attrs.checked(tensors[name], np.ndarray)
    program.outputs, program.updates = dict(data["outputs"]), dict(data["updates"])
    program.verify()
    return program


def _decode_block(data: Mapping[str, Any], tensors: Mapping[str, Array]) -> BlockDesc:
    block = BlockDesc()
    for name, spec in data["args"]:
        block.add_arg(Spec.of(spec), name)
    for op_type, inputs, outputs, attrs in data["ops"]:
        if op_type.startswith(f"{LOCAL}."):
            raise OploomError(f"a file cannot refer to {op_type}")
        block.append(OpDesc(op_type, inputs, outputs, {k: _decode_value(v, tensors) for k, v in attrs.items()}))
    for name in data["stop_gradient"]:
        block.vars[name].stop_gradient = True
    for name, forward in data["gradient_of"].items():
        block.vars[name].gradient_of = forward
    block.results = list(data["results"])
    return block


def _decode_value(value: Any, tensors: Mapping[str, Array]) -> Any:
    match value:
        case list():
            return tuple(_decode_value(item, tensors) for item in value)
        case {"float": text}:
            return float(text)
        case {"dtype": text}:
            return as_dtype(text)
        case {"dim": text}:
            return parse_dim(text)
        case {"block": block}:
            return _decode_block(block, tensors)
        case {"tensor": name}:
            return tensors[name]
    return value
