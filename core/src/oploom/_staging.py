"""Making a plan. A block in which a shape depends on the data is split at each op that settles such a size."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ._block import BlockDesc
from ._descs import OpDesc
from ._errors import OploomError
from ._interpreter import Interpreter
from ._plan_cache import PlanCache
from ._spec import Array

if TYPE_CHECKING:
    from ._device import Device, Plan


def make_plan(device: Device, block: BlockDesc, donate: Mapping[int, int] | None = None) -> Plan:
    split = next((i for i, op in enumerate(block.ops) if any(block.spec(n).symbols for n in op.output_vars)), None)
    if split is None:
        return _compiled(device, block, donate)
    op, rest = block.ops[split], block.ops[split + 1 :]
    axes = {str(size): (name, axis) for name in op.output_vars for axis, size in enumerate(block.spec(name).shape)}
    for unknown in set().union(*(block.spec(name).symbols for name in op.output_vars)) - axes.keys():
        raise OploomError(f"{op.type} needs the size {unknown!r}, which no input or earlier op gives")
    settled = {size: place for size, place in axes.items() if size.isidentifier()}

    later = {*block.results, *(name for item in rest for name in item.input_vars)}
    known = [*block.args, *(name for item in block.ops[:split] for name in item.output_vars)]
    passed = [name for name in known if name in later or name in op.input_vars]
    computed = [name for name in passed if name not in block.args]
    head = _compiled(device, _part(block, block.args, block.ops[:split], computed).prune())
    middle = device.interpret(_part(block, passed, [op], op.output_vars))
    tail, args = _part(block, passed + op.output_vars, rest, block.results), list(block.args)
    tails: PlanCache[Plan] = PlanCache(f"what follows {op.type}")

    def run(arrays: Sequence[Array]) -> list[Array]:
        values = dict(zip(args + computed, [*arrays, *head(arrays)], strict=True))
        values.update(zip(op.output_vars, middle([values[name] for name in passed]), strict=True))
        sizes = {size: values[name].shape[axis] for size, (name, axis) in settled.items()}
        plan = tails.get(tuple(sizes.values()), lambda: make_plan(device, tail.specialize(sizes)))
        return plan([values[name] for name in tail.args])

    return run


def _compiled(device: Device, block: BlockDesc, donate: Mapping[int, int] | None = None) -> Plan:
    if _is_set("OPLOOM_DEBUG"):
        print(f"plan for {device.name}:\n{device.explain(block, donate)}", file=sys.stderr)
    return Interpreter(block, device, check_nan=True) if _is_set("OPLOOM_CHECK_NAN") else device.compile(block, donate)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def _part(source: BlockDesc, args: Sequence[str], ops: Sequence[OpDesc], results: Sequence[str]) -> BlockDesc:
    block = BlockDesc()
    block.args, block.ops, block.results = list(args), list(ops), list(results)
    names = [*args, *(name for op in ops for name in op.output_vars)]
    block.vars = {name: dataclasses.replace(source.vars[name]) for name in names}
    return block
