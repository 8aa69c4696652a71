"""What a program remembers of the model that it came from, so that new weights can be put back there."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import oploom as ol

from ._files import External
from ._reading import Flattener, store


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    external: External
    imported: ol.ProgramDesc

    def describes(self, program: ol.ProgramDesc) -> bool:
        """Whether the program still computes what the model does, apart from the values of its state."""
        ours = self.imported
        if (program.outputs, program.updates) != (ours.outputs, ours.updates):
            return False
        results = [*ours.outputs.values(), *ours.updates.values()]
        return _same(program.block.prune(results), ours.block.prune(results))

    def with_state(self, program: ol.ProgramDesc) -> onnx.ModelProto:
        """A copy of the model with the program's values for the state that they share."""
        model = copy.deepcopy(self.model)
        constants = Flattener(model).constants
        for name, old in self.imported.state.items():
            new = program.state.get(name, old)
            if name not in constants or _same(new, old):
                continue
            if ol.Spec.of(new) != ol.Spec.of(old):
                raise ol.OploomError(f"{name!r} is {ol.Spec.of(new)}, but the model needs {ol.Spec.of(old)}")
            store(constants[name], new)
        return model


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    match a:
        case ol.BlockDesc():
            return _same((a.results, a.ops), (b.results, b.ops))
        case ol.OpDesc():
            slots = (a.type, a.inputs, a.outputs, a.attrs.keys()) == (b.type, b.inputs, b.outputs, b.attrs.keys())
            return slots and all(_same(value, b.attrs[name]) for name, value in a.attrs.items())
        case tuple() | list():
            return len(a) == len(b) and all(map(_same, a, b))
        case np.ndarray():
            return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    return repr(a) == repr(b)
