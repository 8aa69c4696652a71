"""Giving each rank its share of the random bits that one process would draw for the whole batch.

A draw's counter is the element's index. So for a part of the batch it is moved to the index in the whole.
"""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dims import Dim, Symbol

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
        block, indices = source.prune([]), set[str]()
        changed = False
        for op in source.ops:
            if op.type == "math.iota" or (op.input_vars and indices.issuperset(op.input_vars)):
                indices.update(op.output_vars)
            changed |= self._add(block, op, indices)
        block.vars.update((name, replace(var)) for name, var in source.vars.items())
        block.results = list(source.results)
        return block if changed else source

    def _add(self, block: ol.BlockDesc, op: ol.OpDesc, indices: Collection[str]) -> bool:
        """Append the op, or what takes its place. Returns whether there was a change."""
        if op.type == "math.random_bits" and (counter := op.inputs["counter"][0]) in indices:
            if (moved := self._moved(block.spec(counter))) is not None:
                name = block.inline(moved, [counter])[moved.results[0]]
                block.append(op.replace(inputs={**op.inputs, "counter": name}))
                return True
        elif owned := {name: value for name, value in op.attrs.items() if isinstance(value, ol.BlockDesc)}:
            shared = {name: self.of(body) for name, body in owned.items()}
            block.append(op.replace(attrs={**op.attrs, **shared}))
            return shared != owned
        elif (expansion := _keyed_expansion(block, op)) and (body := self.of(expansion)) is not expansion:
            names = block.inline(body, op.input_vars, origin=op.origin)
            for result, output in zip(body.results, op.output_vars, strict=True):
                block.append(ol.OpDesc("core.identity", {"x": names[result]}, {"out": output}))
            return True
        block.append(op)
        return False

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
    definition, specs = ol.op(op.type), {slot: list(map(block.spec, names)) for slot, names in op.inputs.items()}
    if definition.expansion is None or not any(_KEY in held for held in specs.values()):
        return None
    try:
        return definition.expand(specs, op.attrs)
    except ol.OploomError:
        message = f"{op.type} needs known sizes, so any random bits that it draws are the same on every rank"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
