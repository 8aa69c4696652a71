"""Giving each rank its share of the random bits that one process would draw for the whole batch.

A draw's counter is the element's index. So for a part of the batch it is moved to the index in the whole.
"""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dims import Dim, Symbol
from oploom.internal import Replacement, expansion, inlined, owned_blocks, rewritten, with_blocks

_KEY = ol.Spec((), np.uint64)


@dataclass(frozen=True)
class Share:
    """The dimensions named in `batch` stand for a part, from `start`, of `total` examples."""

    batch: Collection[str]
    start: Dim
    total: Dim

    def of(self, source: ol.BlockDesc) -> ol.BlockDesc:
        """A block with the same variables, or `source` itself if it draws nothing along the batch.

        Gradients must have been added already, since ops that draw are replaced by their expansions.
        """
        indices = set[str]()

        def rule(block: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
            if op.type == "math.iota" or (op.input_vars and indices.issuperset(op.input_vars)):
                indices.update(op.output_vars)
            return self._replacement(block, op, indices)

        block = rewritten(source, rule)
        return source if block.ops == source.ops else block

    def _replacement(self, block: ol.BlockDesc, op: ol.OpDesc, indices: Collection[str]) -> Replacement:
        if op.type == "math.random_bits" and (counter := op.inputs["counter"][0]) in indices:
            if (moved := self._moved(block.spec(counter))) is None:
                return None
            return op.replace(inputs={**op.inputs, "counter": inlined(block, moved, [counter])})
        if owned_blocks(op):
            return shared if (shared := with_blocks(op, self.of)) != op else None
        if (body := _keyed_expansion(block, op)) and (shared_body := self.of(body)) is not body:
            return inlined(block, shared_body, op.input_vars, origin=op.origin)
        return None

    def _moved(self, counter: ol.Spec) -> ol.BlockDesc | None:
        """A block from a part's counters to the whole's."""
        shape = counter.shape
        for axis, size in enumerate(shape):
            if isinstance(size, Symbol) and not size.names.isdisjoint(self.batch):
                start, total = (size.substitute(dict.fromkeys(self.batch, end)) for end in (self.start, self.total))
                return _shifted(counter, shape[:axis], start, total - size, shape[axis + 1 :])
        return None


def _shifted(counter: ol.Spec, outer: Sequence[Dim], start: Dim, gap: Dim, inner: Sequence[Dim]) -> ol.BlockDesc:
    def shift(counters: ol.Var) -> list[ol.Var]:
        lines = xp.reshape(xp.arange(ol.dims.size(outer)), (*outer, 1, *[1] * len(inner)))
        return [counters + xp.astype((lines * gap + start) * ol.dims.size(inner), np.uint64)]

    return ol.trace_block(shift, [counter])[0]


def _keyed_expansion(block: ol.BlockDesc, op: ol.OpDesc) -> ol.BlockDesc | None:
    """The expansion of an op that may draw, which needs a key among its inputs."""
    if ol.op(op.type).expansion is None or _KEY not in map(block.spec, op.input_vars):
        return None
    try:
        return expansion(block, op)
    except ol.OploomError:
        message = f"{op.type} needs known sizes, so any random bits that it draws are the same on every rank"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
