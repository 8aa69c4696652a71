"""Keeping a plan when a function is traced again, and only its constants have changed."""

from collections.abc import Collection
from typing import Any

from .._ir import BlockDesc, OpDesc, _attrs
from .._types import Array


def changed_constants(old: BlockDesc, new: BlockDesc) -> set[int] | None:
    """The positions of the constants that have other values, or None if anything else differs."""
    outlines = [(b.args, b.results, len(b.ops), [var.spec for var in b.vars.values()]) for b in (old, new)]
    if outlines[0] != outlines[1]:
        return None
    changed = {i for i, pair in enumerate(zip(old.ops, new.ops, strict=True)) if not _alike(*pair)}
    return changed if all(old.ops[i].type == new.ops[i].type == "core.constant" for i in changed) else None


def _alike(a: OpDesc, b: OpDesc) -> bool:
    def same(x: Any, y: Any) -> bool:
        if isinstance(x, BlockDesc) and isinstance(y, BlockDesc):
            return changed_constants(x, y) == set()
        if isinstance(x, tuple) and isinstance(y, tuple):
            return len(x) == len(y) and all(map(same, x, y))
        return _attrs.key(x) == _attrs.key(y)

    wiring = [(op.type, op.inputs, op.outputs, list(op.attrs)) for op in (a, b)]
    return wiring[0] == wiring[1] and all(map(same, a.attrs.values(), b.attrs.values()))


def constants_at(block: BlockDesc, positions: Collection[int]) -> list[Array]:
    return [block.ops[position].attrs["value"] for position in sorted(positions)]


def taking_constants(block: BlockDesc, positions: Collection[int]) -> BlockDesc:
    """A copy in which those constants are its last arguments."""
    copy = block.prune()
    copy.args += [block.ops[position].output_vars[0] for position in sorted(positions)]
    copy.ops = [op for position, op in enumerate(block.ops) if position not in positions]
    return copy
