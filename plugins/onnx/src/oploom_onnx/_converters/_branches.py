"""If."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims

from .._import._node import NotConstant
from ._common import Node, converts, region, scalar

_GENERIC_SIZE = 1009


@converts("If")
def if_(node: Node, condition: ol.Var) -> list[Any]:
    condition = scalar(condition)
    (value,) = node.elements(condition)

    def branch(taken: bool) -> list[Any]:
        return node.scope.run(node.step.graphs["then_branch" if taken else "else_branch"])

    if isinstance(value, int):
        return branch(bool(value))
    try:
        return _either(node, condition, branch)
    except NotConstant:
        raise
    except ol.OploomError:
        if not isinstance(value, dims.Symbol):
            raise
    # No one program holds both branches, as when one squeezes an axis if its size is 1. Take the usual case.
    usual = value.substitute(dict.fromkeys(value.names, _GENERIC_SIZE))
    results = branch(bool(usual))
    reason = (
        f"{node.step} gives another rank or type at these sizes of {', '.join(sorted(value.names))}. "
        "Fix the sizes when the model is opened, with oploom_onnx.load(path, inputs={name: spec})."
    )
    return [
        require(x, holds=value if usual else 1 - value, reason=reason) if isinstance(x, ol.Var) else x for x in results
    ]


@ol.composite(
    samples=lambda rng: [(rng.normal(size=3), {"holds": 1, "reason": ""})], reference=lambda x, holds, reason: x
)
def require(x: ol.Var, *, holds: dims.Dim, reason: str) -> ol.Var:
    """`x`. Making a plan for sizes at which `holds` is 0 is an error, for the given reason."""
    if dims.same(holds, 0):
        raise ValueError(reason)
    return x


def _either(node: Node, condition: ol.Var, branch: Callable[[bool], list[Any]]) -> list[ol.Var]:
    """Where the branches' sizes differ, both pad to the larger, and the right size is cut out afterwards."""

    def tensors(taken: bool) -> list[ol.Var]:
        results = branch(taken)
        if not all(isinstance(result, ol.Var) for result in results):
            raise NotConstant(node, condition)
        return results

    traced = [ol.trace_block(lambda: tensors(True), []), ol.trace_block(lambda: tensors(False), [])]
    first, second = ([block.spec(name) for name in block.results] for block, _ in traced)
    if [(spec.ndim, spec.dtype) for spec in first] != [(spec.ndim, spec.dtype) for spec in second]:
        if isinstance(node.elements(condition)[0], dims.Symbol):
            raise ol.OploomError("its branches give different ranks")
        raise NotConstant(node, condition)
    shapes = [(a.shape, b.shape) for a, b in zip(first, second, strict=True)]

    def padded(block: ol.BlockDesc, captured: Sequence[ol.Var]) -> list[ol.Var]:
        return [
            xp.reshape(xp.pad(x, [(0, n - m) for n, m in zip(both, x.shape, strict=True)]), both) if x.ndim else x
            for x, pair in zip(ol.inline(block, captured), shapes, strict=True)
            for both in [list(map(dims.maximum, *pair))]
        ]

    def size(a: dims.Dim, b: dims.Dim) -> dims.Dim:
        return a if dims.same(a, b) else b + (a - b) * node.size(flag)

    flag = xp.astype(condition, np.int64)
    results = xp.cond(condition, lambda: padded(*traced[0]), lambda: padded(*traced[1]))
    return [region(x, [0] * x.ndim, list(map(size, *pair))) for x, pair in zip(results, shapes, strict=True)]
