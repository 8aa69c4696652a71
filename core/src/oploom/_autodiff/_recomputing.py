"""Computing forward values again in the backward pass, instead of keeping them.

A stretch of ops is marked by `core.remat` on each value that enters it and on each that leaves. The ops stay in their
block, so whatever reads or changes a program sees them as usual, and a wrong mark could cost memory but not a result.
"""

from collections.abc import Collection, Sequence

from .._ir import BlockDesc, OpDesc, _registry, value_inputs
from .._types import is_data_size, is_inexact
from ._gradients import Gradients

MARK = "core.remat"


def marked(block: BlockDesc, ops: Sequence[OpDesc], leaving: Collection[str]) -> tuple[list[OpDesc], dict[str, str]]:
    """Those ops of the block with their marks, and the name outside of each value that is `leaving`.

    Weights and switches get none. They take no memory of a run's, and are known by their names.
    """

    def mark(name: str, *, enters: bool) -> OpDesc:
        block._declare(new := block.fresh_name(), block.spec(name))
        return OpDesc(MARK, {"x": name}, {"out": new}, {"enters": enters}, origin=ops[0].origin)

    def is_marked(name: str) -> bool:
        var = block.vars[name]
        return not (var.persistable and is_inexact(var.spec)) and (var.spec.ndim > 0 or var.spec.dtype != bool)

    made = {name for op in ops for name in op.output_vars}
    read = dict.fromkeys(name for op in ops for name in value_inputs(op) if name not in made)
    starts = {name: mark(name, enters=True) for name in read if is_marked(name)}
    ends = {name: mark(name, enters=False) for name in leaving if name in made}
    inside, outside = ({name: op.output_vars[0] for name, op in marks.items()} for marks in (starts, ends))
    return [*starts.values(), *(op.renamed(inside) for op in ops), *ends.values()], outside


def with_recomputation(backward: Gradients, forward: Sequence[OpDesc], ops: Sequence[OpDesc]) -> Sequence[OpDesc]:
    """The backward ops, each after a new copy of what it reads from inside a marked stretch."""
    if not any(op.type == MARK for op in forward):
        return ops
    copier = _Copier(backward, forward)
    for op in ops:
        names = {name: copier.again(name) for name in value_inputs(op) if copier.depths.get(name)}
        copier.ops.append(op.renamed(names) if names else op)
    return copier.ops


class _Copier:
    def __init__(self, backward: Gradients, forward: Sequence[OpDesc]) -> None:
        self._backward, self._forward = backward, forward
        self.ops: list[OpDesc] = []
        self.depths: dict[str, int] = {}
        """The number of stretches that each value is inside."""
        self._makers: dict[str, int] = {}
        self._copies: dict[int, dict[str, str]] = {}  # by the depth that they were made for
        for position, op in enumerate(forward):
            depth = max((self.depths.get(name, 0) for name in value_inputs(op)), default=0)
            depth = max(depth + (0 if op.type != MARK else 1 if op.attrs["enters"] else -1), 0)
            self.depths.update(dict.fromkeys(op.output_vars, depth))
            if depth and self._can_repeat(op):
                self._makers.update(dict.fromkeys(op.output_vars, position))

    def again(self, name: str) -> str:
        """A copy, from the values that entered its innermost stretch."""
        if name not in self._makers:
            return name
        depth = self.depths[name]
        copies, needed, waiting = self._copies.setdefault(depth, {}), set[int](), [name]
        while waiting:
            value = waiting.pop()
            position = self._makers.get(value)
            if position is not None and position not in needed and value not in copies and self.depths[value] >= depth:
                needed.add(position)
                waiting += value_inputs(self._forward[position])
        for op in map(self._forward.__getitem__, sorted(needed)):
            inputs = {value: copies.get(value, value) for value in op.input_vars}
            if op.type == MARK and op.attrs["enters"] and self.depths[op.output_vars[0]] == depth:
                (source,), behind = op.input_vars, self._backward.block.fresh_name()
                self.ops.append(OpDesc("core.barrier", {"x": self.again(source)}, {"out": behind}, origin=op.origin))
                inputs = {source: behind}
            outputs = {value: self._backward.block.fresh_name() for value in op.output_vars}
            self._backward.stopped.update(
                new for old, new in outputs.items() if self._backward.block.vars[old].stop_gradient
            )
            self.ops.append(op.renamed(inputs | outputs))
            copies |= outputs
        return copies[name]

    def _can_repeat(self, op: OpDesc) -> bool:
        """A size that the data decide has one op that finds it."""

        def found(names: Sequence[str]) -> set[str]:
            return {size for name in names for size in self._backward.block.spec(name).symbols if is_data_size(size)}

        return _registry.op(op.type).pure and found(op.output_vars) <= found(op.input_vars)
