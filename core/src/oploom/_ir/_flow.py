"""Following values through a block."""

from collections.abc import Iterable, Iterator

from ._block import Block, owned_blocks
from ._descs import OpDesc

UNCHANGED = ("core.identity", "core.remat", "core.barrier", "core.after")
"""The ops that pass on their one input, and its gradient."""


def makers(block: Block) -> dict[str, OpDesc]:
    """The op that assigns each variable."""
    return {name: op for op in block.ops for name in op.output_vars}


def upstream(block: Block, names: Iterable[str]) -> set[str]:
    """Those variables, and all that they are computed from."""
    found = set(names)
    for op in reversed(block.ops):
        if not found.isdisjoint(op.output_vars):
            found.update(op.input_vars)
    return found


def downstream(block: Block, names: Iterable[str]) -> set[str]:
    """Those variables, and all that are computed from them."""
    found = set(names)
    for op in block.ops:
        if not found.isdisjoint(op.input_vars):
            found.update(op.output_vars)
    return found


def every_op(block: Block) -> Iterator[OpDesc]:
    """Its ops, and those of the blocks that they own, at any depth."""
    for op in block.ops:
        yield op
        for inner in owned_blocks(op):
            yield from every_op(inner)
