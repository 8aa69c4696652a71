"""A block, with the ways to copy it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base import OploomError
from .._types import Dim, Symbol, check_spec
from . import _attrs, _text
from ._block import Block, owned_blocks
from ._descs import OpDesc
from ._rewriter import copy_ops, rewrite, rewritten, with_blocks


class BlockDesc(Block):
    """A function in single-assignment form. It reads nothing but its arguments.

    Grow it with `add_arg` and `append`, which check each step, and then set `results`. A block that has become an
    op's attribute is shared, so change a `clone` of it instead.
    """

    def inline(
        self, block: BlockDesc, args: Sequence[str], *, sizes: Mapping[str, Dim] | None = None, origin: str = ""
    ) -> dict[str, str]:
        """Append a copy of `block`'s ops applied to `args`. Returns the name here of each of its variables."""
        return copy_ops(self, block, args, (lambda _, op: _with_sizes(op, sizes)) if sizes else None, origin)

    def specialize(self, sizes: Mapping[str, Dim]) -> BlockDesc:
        """A copy with the named dimensions replaced, and every shape inferred and checked again."""
        block = rewritten(self)
        for name in block.args:
            block.vars[name].spec = block.spec(name).substitute(sizes)
            check_spec(block.spec(name))
        rewrite(block, lambda _, op: _with_sizes(op, sizes) if sizes and op.attrs else op)
        return block

    def _with_symbols_renamed(self, symbols: Mapping[str, Symbol]) -> BlockDesc:
        """As `specialize`, but nothing is inferred again."""
        block = rewritten(self)
        for var in block.vars.values():
            var.spec = var.spec.substitute(symbols)
        block.ops = [_with_sizes(op, symbols, BlockDesc._with_symbols_renamed) if op.attrs else op for op in self.ops]
        return block

    def prune(self, results: Iterable[str] | None = None) -> BlockDesc:
        """A copy with only the ops that `results` need. Every argument stays."""
        return rewritten(self, results=self.results if results is None else results)

    def clone(self) -> BlockDesc:
        """A separate copy, down through the blocks that its ops own."""
        block = rewritten(self)
        block.ops = [with_blocks(op, BlockDesc.clone) for op in self.ops]
        return block

    def verify(self) -> None:
        """Raise unless every variable is assigned once, before its uses, with the spec that its op infers."""
        self._check_gradients_are_current()
        rebuilt = BlockDesc()
        for name in self.args:
            rebuilt.add_arg(self.spec(name), name)
        for op in self.ops:
            for block in owned_blocks(op):
                block.verify()
            rebuilt.append(op)
        for name in [*self.results, *self.vars]:
            if name not in rebuilt.vars:
                raise OploomError(f"nothing assigns the variable {name!r}")
            if rebuilt.spec(name) != self.spec(name):
                raise OploomError(f"{name!r} is declared as {self.spec(name)}, but its op gives {rebuilt.spec(name)}")

    def __str__(self) -> str:
        return "\n".join(_text.block_lines(self))


def _with_sizes(op: OpDesc, sizes: Mapping[str, Dim], inside: Any = BlockDesc.specialize) -> OpDesc:
    op = op.replace(attrs=_attrs.mapped(op.attrs, Symbol, lambda symbol: symbol.substitute(sizes)))
    return with_blocks(op, lambda block: inside(block, sizes))
