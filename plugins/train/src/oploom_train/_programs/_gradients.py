"""The backward pass, as training takes it."""

from collections.abc import Mapping, Sequence

import oploom as ol
import oploom_math as xp
from oploom.internal import UNCHANGED, downstream, makers, rewrite, upstream

from ._editing import stepping_back
from ._widening import widen

_SAME_VALUE = (*UNCHANGED, "math.astype", "math.reshape")
_SUMS = ("math.sum", "math.mean", "math.count_nonzero")


def gradients_of(block: ol.BlockDesc, seeds: Mapping[str, ol.Var | None], trained: Sequence[str]) -> dict[str, ol.Var]:
    """Those of the state in `trained` that the variables in `seeds` reach, in float32 or wider."""
    wide = widen(block, seeds)
    sources = {wide.get(name, name): name for name in trained}
    targets = [ol.Var(block, wide.get(name, name)) for name in seeds]
    tables = [block.vars[name] for name in trained if block.vars[name].stop_gradient]
    try:
        for table in tables:
            table.stop_gradient = False
        found = ol.append_backward(targets, sources, seeds=list(seeds.values())) if targets else {}
    finally:
        for table in tables:
            table.stop_gradient = True
    if not found:
        raise ol.OploomError("there is nothing to train: the loss depends on no parameter that is not frozen")
    for source, gradient in found.items():
        block.vars[gradient.name].gradient_of = sources[source]
    return {sources[source]: gradient for source, gradient in found.items()}


def mean_of(total: ol.Var, count: ol.Var) -> ol.Var:
    """`total / count`, but 0 for 0 / 0. With nothing to count there is no gradient, so slopes need only the count."""
    empty = count == 0
    alone = ol.stop_gradient(total / xp.where(total == 0, 1, count))
    return xp.where(empty, alone, total / xp.where(empty, 1, count))


def guard_means(block: ol.BlockDesc, result: str) -> None:
    """Have each division by a sum over all axes, on the way to `result`, give 0 for 0 / 0."""
    made_by, needed = makers(block), upstream(block, [result])

    def is_count(name: str) -> bool:
        op = made_by.get(name := stepping_back(made_by, name, _SAME_VALUE))
        return op is not None and op.type in _SUMS and not block.spec(name).ndim

    def rule(block: ol.BlockDesc, op: ol.OpDesc) -> list[str] | None:
        if op.type != "math.divide" or op.output_vars[0] not in needed or not is_count(op.input_vars[1]):
            return None
        return [mean_of(*(ol.Var(block, name) for name in op.input_vars)).name]

    rewrite(block, rule)


def backward_ops(block: ol.BlockDesc, seeds: set[str], results: Sequence[str]) -> list[str]:
    """The kinds of op between the seeds and the gradients, by which two backward passes can be told apart."""
    reached, needed = downstream(block, seeds), upstream(block, results)
    ops = (op for op in block.ops if not reached.isdisjoint(op.input_vars) and not needed.isdisjoint(op.output_vars))
    return sorted(op.type for op in ops if op.type not in _SAME_VALUE)
