"""Loops and branches, as `Loop` and `If`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

import oploom as ol

from . import _sizes
from ._graph import Graph, Subgraph

Convert: TypeAlias = Callable[[Graph, ol.BlockDesc, Sequence[str]], list[str]]
_COUNTER, _FLAG = ol.Spec((), np.int64), ol.Spec((), bool)


def _flipped(graph: Graph, value: str) -> str:
    return graph.add("Slice", value, *(_sizes.vector(graph, [n]) for n in (-1, -(2**63), 0, -1)))


def _arguments(graph: Graph, carries: Sequence[ol.Spec]) -> dict[str, ol.Spec]:
    own = {graph.fresh_name("step"): _COUNTER, graph.fresh_name("goes_on"): _FLAG}
    return own | {graph.fresh_name("carry"): spec for spec in carries}


def _scan(graph: Graph, op: ol.OpDesc, inputs: list[str], specs: list[ol.Spec], convert: Convert) -> list[str]:
    """`Scan` would be closer, but needs at least one sequence, and ONNX Runtime's cannot run no steps."""
    body, reverse, count = op.attrs["body"], op.attrs["reverse"], len(op.inputs["init"])
    end = count + len(op.inputs["xs"])
    length = _sizes.scalar(graph, op.attrs["length"])
    last = _sizes.scalar(graph, op.attrs["length"] - 1)
    inner, arguments = graph.inner(), _arguments(graph, specs[:count])
    step, goes_on, *carries = arguments
    position = inner.add("Sub", last, step) if reverse else step
    slices = [inner.add("Gather", x, position, axis=0) for x in inputs[count:end]]
    results = convert(inner, body, [*carries, *slices, *inputs[end:]])
    closed = inner.closed(arguments, [goes_on, *results], [_FLAG, *map(body.spec, body.results)])
    outputs = graph.add_many(
        "Loop", [length, graph.constant(np.array(True)), *inputs[:count]], len(specs), {"body": closed}
    )
    # After no steps, a runtime cannot know the other sizes of what it stacks.
    stacked = [_sizes.reshaped(graph, y, spec.shape) for y, spec in zip(outputs[count:], specs[count:], strict=True)]
    return outputs[:count] + [_flipped(graph, y) if reverse else y for y in stacked]


def _while_loop(graph: Graph, op: ol.OpDesc, inputs: list[str], specs: list[ol.Spec], convert: Convert) -> list[str]:
    condition, captured = op.attrs["condition"], inputs[len(specs) :]
    starts = convert(graph.with_own_sizes(), condition, inputs)
    inner, arguments = graph.inner(), _arguments(graph, specs)
    carries = convert(inner.with_own_sizes(), op.attrs["body"], [*list(arguments)[2:], *captured])
    goes_on = convert(inner.with_own_sizes(), condition, carries + captured)
    closed = inner.closed(arguments, goes_on + carries, [_FLAG, *specs])
    return graph.add_many("Loop", ["", *starts, *inputs[: len(specs)]], len(specs), {"body": closed})


def _cond(graph: Graph, op: ol.OpDesc, inputs: list[str], specs: list[ol.Spec], convert: Convert) -> list[str]:
    predicate, *xs = inputs
    if (known := graph.shared.constants.get(predicate)) is not None:
        return convert(graph.with_own_sizes(), op.attrs["then" if known else "otherwise"], xs)

    def branch(block: ol.BlockDesc) -> Subgraph:
        inner = graph.inner()
        return inner.closed({}, convert(inner, block, xs), list(map(block.spec, block.results)))

    branches = {"then_branch": branch(op.attrs["then"]), "else_branch": branch(op.attrs["otherwise"])}
    return graph.add_many("If", [predicate], len(specs), branches)


RULES = {"math.scan": _scan, "math.while_loop": _while_loop, "math.cond": _cond}
