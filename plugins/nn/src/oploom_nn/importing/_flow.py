"""How values flow through a program, with its blocks opened up and its rearrangements left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import oploom as ol
from oploom.dtypes import is_float, is_integer
from oploom.internal import UNCHANGED, owned_blocks, replay

CARRY, EITHER, FROM_INTEGERS = "<carry>", "<either>", "<from integers>"
"""The kinds of step that are no op: the start of a loop, the end of a block, and a cast to floating point."""

_VIEWS = ("astype", "reshape", "permute_dims", "broadcast_to", "flip", "slice", "split", "pad", "windows", "positive")
_SAME_VALUES = {*UNCHANGED, "core.no_gradient", *(f"math.{name}" for name in _VIEWS)}
LOOKUPS = {"math.take": "x", "math.gather": "x", "math.take_along_axis": "x", "nn.embedding": "weight"}
_CARRIED, _NOT_PASSED_IN = ("init", "initial_states"), ("predicate", "lengths")


@dataclass(eq=False)
class Value:
    """An array in all its arrangements. It is `data` if it depends on what is fed, and not just on its sizes."""

    data: bool
    maker: Step | None = None
    readers: list[Step] = field(default_factory=list)


class Operand(NamedTuple):
    slot: str
    value: Value
    spec: ol.Spec


class Step:
    """An op. One value stands for all its outputs."""

    def __init__(self, kind: str, operands: Sequence[Operand], spec: ol.Spec) -> None:
        self.kind, self.operands, self.spec = kind, operands, spec
        self.result = Value(kind == CARRY or any(operand.value.data for operand in operands), self)
        for operand in operands:
            operand.value.readers.append(self)


class Flow:
    def __init__(self, program: ol.ProgramDesc) -> None:
        self.steps: list[Step] = []
        args = {name: Value(name not in program.state or name in program.updates) for name in program.block.args}
        self.state = {name: args[name] for name in program.state}
        self.outputs = self._walk(program.block.prune(program.outputs.values()), list(args.values()))

    def _walk(self, block: ol.BlockDesc, args: Sequence[Value]) -> list[Value]:
        def visit(op: ol.OpDesc, inputs: dict[str, list[Value]]) -> list[Value]:
            slots = [slot.name for slot in ol.op(op.type).inputs if not slot.shape_only]
            operands = [
                Operand(s, x, block.spec(n)) for s in slots for x, n in zip(inputs[s], op.inputs[s], strict=True)
            ]
            return self._results(op, operands, list(map(block.spec, op.output_vars)))

        return list(map(replay(block, args, visit).__getitem__, block.results))

    def _results(self, op: ol.OpDesc, operands: list[Operand], specs: list[ol.Spec]) -> list[Value]:
        if blocks := owned_blocks(op):
            return self._through(blocks, operands, specs)
        kind = op.type
        if kind == "math.astype" and (is_float(operands[0].spec)) != (is_float(specs[0])):
            kind = FROM_INTEGERS if is_integer(operands[0].spec) else "<cast>"
        if kind in _SAME_VALUES or (len(operands) == 1 and "reason" in op.attrs):  # The last are importers' checks.
            return [operands[0].value] * len(specs)
        if kind in LOOKUPS and not any(x.value.data for x in operands if x.slot != LOOKUPS[kind]):
            return [x.value for x in operands if x.slot == LOOKUPS[kind]]
        return [self._add(kind, operands, specs[0])] * len(specs)

    def _through(self, blocks: list[ol.BlockDesc], operands: list[Operand], specs: list[ol.Spec]) -> list[Value]:
        """A block's last arguments are the op's last inputs. Any before those count steps."""
        passed = [x for x in operands if x.slot not in _NOT_PASSED_IN]
        args = [self._add(CARRY, [x], x.spec) if x.slot in _CARRIED else x.value for x in passed]
        sides = []
        for block in blocks:
            padded = [Value(False) for _ in block.args] + args
            sides.append(self._walk(block, padded[len(padded) - len(block.args) :]))
        deciding = [x for x in operands if x.slot in _NOT_PASSED_IN]
        results = []
        for position, spec in enumerate(specs):
            given = [value for side in sides for value in (side[position : position + 1] or side[:1])]
            results.append(self._add(EITHER, [*deciding, *(Operand("x", value, spec) for value in given)], spec))
        return results

    def _add(self, kind: str, operands: Sequence[Operand], spec: ol.Spec) -> Value:
        self.steps.append(Step(kind, operands, spec))
        return self.steps[-1].result
