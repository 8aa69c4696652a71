"""If."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims

from .._import import NotConstant, converts
from .._ops import branch
from ._common import Node, check_results, region, resized, scalar

_USUAL_SIZE = 1009  # any that is not special


@converts("If")
def if_(node: Node, condition: ol.Var) -> list[Any]:
    condition = scalar(condition)
    (value,) = node.elements(condition)

    def side(taken: bool) -> list[Any]:
        return node.scope.run(node.step.graphs["then_branch" if taken else "else_branch"])

    if isinstance(value, int):
        return side(bool(value))
    if not isinstance(value, dims.Symbol):
        return _either(node, condition, side, None)
    try:
        return _either(node, condition, side, value)
    except ol.OploomError:
        # No one program holds both branches, as when one squeezes an axis if its size is 1.
        taken, assumption = node.assume(value, bool(value.substitute(dict.fromkeys(value.names, _USUAL_SIZE))))
    results = side(taken)
    node.scope.shared.assumptions.make(node.step, [assumption])
    return results


def _either(node: Node, condition: ol.Var, side: Callable[[bool], list[Any]], value: dims.Dim | None) -> list[ol.Var]:
    """Where the branches' sizes differ, both pad to the larger, and the right size is cut out afterwards."""

    def tensors(taken: bool) -> list[ol.Var]:
        results = side(taken)
        if not all(isinstance(result, ol.Var) for result in results):
            raise NotConstant(node, condition)
        return results

    traced = [ol.trace_block(lambda: tensors(True), []), ol.trace_block(lambda: tensors(False), [])]
    first, second = ([block.spec(name) for name in block.results] for block, _ in traced)
    if [(spec.ndim, spec.dtype) for spec in first] != [(spec.ndim, spec.dtype) for spec in second]:
        raise NotConstant(node, condition)
    for block, _ in traced:
        check_results(block)
    shapes = [(a.shape, b.shape) for a, b in zip(first, second, strict=True)]

    def padded(block: ol.BlockDesc, captured: Sequence[ol.Var]) -> list[ol.Var]:
        results = zip(ol.inline(block, captured), shapes, strict=True)
        return [resized(x, list(map(dims.maximum, *pair))) for x, pair in results]

    def size(a: dims.Dim, b: dims.Dim) -> dims.Dim:
        return a if dims.same(a, b) else b + (a - b) * node.size(flag)

    flag = xp.astype(condition, np.int64)
    results = branch(condition, lambda: padded(*traced[0]), lambda: padded(*traced[1]), taken=value)
    return [region(x, [0] * x.ndim, list(map(size, *pair))) for x, pair in zip(results, shapes, strict=True)]
