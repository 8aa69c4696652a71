"""The frame of a pass over descs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import oploom as ol

CONTROL_FLOW = ("math.scan", "math.while_loop", "math.cond")


class Original(NamedTuple):
    op: ol.OpDesc
    block: ol.BlockDesc


Rule: TypeAlias = Callable[[ol.BlockDesc, ol.OpDesc, Original], Sequence[str] | None]
"""`rule(new_block, op, original)`. It adds what stands for `op` and returns the outputs, or returns None to keep it.

`op` reads the new block's variables and has no output names yet.
"""


def rewritten(block: ol.BlockDesc, rule: Rule) -> ol.BlockDesc:
    new = ol.BlockDesc()
    return new.prune(replayed(new, block, [new.add_arg(block.spec(name)) for name in block.args], rule))


def replayed(into: ol.BlockDesc, block: ol.BlockDesc, args: Sequence[str], rule: Rule, origin: str = "") -> list[str]:
    """Add a block's ops, applied to `args` and passed through a rule. Returns its results."""
    names = dict(zip(block.args, args, strict=True))
    for original in block.ops:
        inputs = {slot: [names[name] for name in held] for slot, held in original.inputs.items()}
        op = ol.OpDesc(original.type, inputs, {}, original.attrs, origin=origin or original.origin)
        outputs = rule(into, op, Original(original, block))
        names.update(
            zip(original.output_vars, into.append(op).output_vars if outputs is None else outputs, strict=True)
        )
    return [names[name] for name in block.results]


def alone(op: ol.OpDesc, block: ol.BlockDesc) -> ol.BlockDesc:
    """A block that holds only this op of `block`, with one argument for each of its inputs."""
    single = ol.BlockDesc()
    inputs = {slot: [single.add_arg(block.spec(name)) for name in names] for slot, names in op.inputs.items()}
    single.results = single.append(op.replace(inputs=inputs, outputs={})).output_vars
    return single


def is_control_flow(op: ol.OpDesc) -> bool:
    """Whether this is a loop or a branch that can be compiled whole. A size that depends on the data prevents it."""
    return op.type in CONTROL_FLOW and not any(block.symbols() for block in blocks_of(op).values())


def with_blocks(op: ol.OpDesc, change: Callable[[ol.BlockDesc], ol.BlockDesc]) -> ol.OpDesc:
    """A loop or a branch with a pass applied to the blocks that it owns."""
    if not is_control_flow(op):
        return op
    return op.replace(attrs={**op.attrs, **{name: change(block) for name, block in blocks_of(op).items()}})


def blocks_of(op: ol.OpDesc) -> dict[str, ol.BlockDesc]:
    return {name: value for name, value in op.attrs.items() if isinstance(value, ol.BlockDesc)}
