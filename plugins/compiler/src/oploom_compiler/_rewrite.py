"""The frame of a pass over descs."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import oploom as ol

Rule: TypeAlias = Callable[[ol.BlockDesc, ol.OpDesc, ol.OpDesc], Sequence[str] | None]
"""`rule(new_block, op, original)`. It adds what stands for `op` and returns the outputs, or returns None to keep it.

`op` reads the new block's variables and has no output names yet.
"""


def rewritten(block: ol.BlockDesc, rule: Rule) -> ol.BlockDesc:
    new = ol.BlockDesc()
    names = {name: new.add_arg(block.spec(name)) for name in block.args}
    for original in block.ops:
        op = original.renamed(names).replace(outputs={})
        outputs = rule(new, op, original)
        names.update(zip(original.output_vars, new.append(op).output_vars if outputs is None else outputs, strict=True))
    return new.prune(names[name] for name in block.results)


def inlined(into: ol.BlockDesc, block: ol.BlockDesc, args: Sequence[str], origin: str = "") -> list[str]:
    names = into.inline(block, args, origin=origin)
    return [names[name] for name in block.results]


def alone(op: ol.OpDesc, block: ol.BlockDesc) -> ol.BlockDesc:
    """A block that holds only this op of `block`, with one argument for each of its inputs."""
    single = ol.BlockDesc()
    inputs = {slot: [single.add_arg(block.spec(name)) for name in names] for slot, names in op.inputs.items()}
    single.results = single.append(op.replace(inputs=inputs, outputs={})).output_vars
    return single


def with_blocks(op: ol.OpDesc, change: Callable[[ol.BlockDesc], ol.BlockDesc]) -> ol.OpDesc:
    """A control-flow primitive with a pass applied to the blocks that it owns."""
    if not op.type.startswith("math."):
        return op
    blocks = {name: change(value) for name, value in op.attrs.items() if isinstance(value, ol.BlockDesc)}
    return op.replace(attrs={**op.attrs, **blocks}) if blocks else op
