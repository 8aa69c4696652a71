"""What a program remembers of the model that it came from, so that new weights can be put back there."""

import copy
from dataclasses import dataclass
from typing import Any

import onnx

import oploom as ol
from oploom.internal import owned_blocks, with_blocks

from ._files import External
from ._held import Held
from ._reading import Flattener, store

_ANY_BLOCK = ol.BlockDesc()


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    held: Held
    external: External
    imported: ol.ProgramDesc

    def describes(self, program: ol.ProgramDesc) -> bool:
        """Whether the program still computes what the model does, apart from the values of its state."""
        ours = self.imported
        if (program.outputs, program.updates) != (ours.outputs, ours.updates):
            return False
        results = [*ours.outputs.values(), *ours.updates.values()]
        return _outline(program.block.prune(results)) == _outline(ours.block.prune(results))

    def with_state(self, program: ol.ProgramDesc) -> tuple[onnx.ModelProto, Held]:
        """A copy of the model with the program's values for the state that they share."""
        model, held = copy.deepcopy(self.model), Held(list(self.held.arrays), self.held.mark)
        constants = Flattener(model).constants
        for name, old in self.imported.state.items():
            new = program.state.get(name, old)
            if name not in constants or new is old:
                continue
            if ol.Spec.of(new) != ol.Spec.of(old):
                raise ol.OploomError(f"{name!r} is {ol.Spec.of(new)}, but the model needs {ol.Spec.of(old)}")
            store(constants[name], new, held)
        return model, held


def _outline(block: ol.BlockDesc) -> list[Any]:
    """Its results and ops. Ops compare their blocks by identity, so each block's own outline stands beside its op."""
    ops = [(with_blocks(op, lambda _: _ANY_BLOCK), *map(_outline, owned_blocks(op))) for op in block.ops]
    return [block.results, ops]
