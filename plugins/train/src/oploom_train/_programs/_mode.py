"""Giving a model's layers its mode, so that they train in the steps and nowhere else."""

import numpy as np

import oploom as ol
from oploom.inputs import MODE
from oploom.internal import Replacement, inlined, owned_blocks, rewrite

from ._editing import expansion_if_known, with_argument

_FLAG, _KEY = ol.Spec((), bool), ol.Spec((), np.uint64)


def bind_mode(program: ol.ProgramDesc) -> None:
    """Have each layer that was given no mode follow the input `training`, which is added if need be.

    In a model without that input, a batch norm with `training=True` follows it too, or it would never use the
    statistics that it gathers. Dropout that is told to stay on does so.
    """
    declared = MODE in program.block.vars
    if (declared and program.inputs.get(MODE) != _FLAG) or not _Binder(not declared).is_needed(program.block):
        return
    if not declared:
        program.add_input(MODE, _FLAG)
    _Binder(not declared).bind(program.block, MODE)


class _Binder:
    def __init__(self, constants_too: bool) -> None:
        self._constants_too = constants_too

    def is_needed(self, block: ol.BlockDesc) -> bool:
        true = self._true(block)
        return any(self._is_unbound(block, op, true) for op in block.ops)

    def bind(self, block: ol.BlockDesc, mode: str) -> None:
        true = self._true(block)

        def rule(block: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
            if not self._is_unbound(block, op, true):
                return None
            if op.type == "nn.default_mode":
                return [mode]
            if op.type == "nn.batch_norm":
                return op.replace(inputs={**op.inputs, "training": mode})
            if owned_blocks(op):
                return with_argument(op, mode, self._taking_the_mode)
            body = _keyed_expansion(block, op)
            return inlined(block, self._taking_the_mode(body), [*op.input_vars, mode]) if body else None

        rewrite(block, rule)

    def _taking_the_mode(self, source: ol.BlockDesc) -> ol.BlockDesc:
        block = source.clone()
        self.bind(block, block.add_arg(_FLAG))
        return block

    def _true(self, block: ol.BlockDesc) -> set[str]:
        constants = (op for op in block.ops if op.type == "core.constant" and self._constants_too)
        return {op.output_vars[0] for op in constants if op.attrs["value"].shape == () and op.attrs["value"]}

    def _is_unbound(self, block: ol.BlockDesc, op: ol.OpDesc, true: set[str]) -> bool:
        if op.type == "nn.batch_norm":
            return not true.isdisjoint(op.inputs["training"])
        bodies = owned_blocks(op) or filter(None, [_keyed_expansion(block, op)])
        return op.type == "nn.default_mode" or any(map(self.is_needed, bodies))


def _keyed_expansion(block: ol.BlockDesc, op: ol.OpDesc) -> ol.BlockDesc | None:
    """A composite can hold dropout only if it takes a key."""
    keyed = any(block.spec(name) == _KEY for name in op.input_vars)
    return expansion_if_known(block, op) if keyed and not op.type.startswith(("core.", "math.", "nn.dropout")) else None
