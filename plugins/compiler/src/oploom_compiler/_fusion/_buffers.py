"""Giving each stored value a buffer, and each group its steps."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import oploom as ol

from .._graph import Argument, Graph, Map, Node, Output, Table
from .._lowering import Dims, Target, lower
from ..steps import Buffer, Launch, Schedule, Step
from . import _repeating
from ._calls import call_steps
from ._emit import copy_kernel, group_kernel
from ._formulas import plan_writes
from ._fuse import fuse
from ._in_place import reads_of, shared_buffers
from ._ordering import with_early_updates
from ._storage import choose_stored, live_nodes


def assign_buffers(
    block: ol.BlockDesc,
    target: Target,
    donate: Mapping[int, int],
    dims: Dims,
    constants: Collection[int] = (),
    *,
    atomic: bool = True,
) -> Schedule:
    """A block of primitives as steps, with no offsets in the arena yet.

    If `atomic`, a run that fails must leave the donated arguments as they were. A loop's carries need not be.
    """
    graph = Graph(checks_ahead=atomic and bool(donate))
    args, results = lower(block, graph, target, dims, constants)
    results = _distinct(graph, args, results, donate)
    overwrites = {results[i]: args[j] for i, j in donate.items() if results[i] is not args[j] and args[j].size}
    nodes = live_nodes(graph.nodes, [node for node in results if node.size])
    # An argument that is also a result is copied early, so that its buffer is free to be overwritten.
    nodes.sort(key=lambda node: not (_copies_argument(node) and node not in overwrites))
    stored = choose_stored(nodes, results)
    if repeating := _repeating.with_repeats(nodes, stored, set(results)):
        nodes = live_nodes(repeating, [node for node in results if node.size])
        stored = choose_stored(nodes, results)
    writes = plan_writes(nodes, stored, fma="fma" in target.functions)
    if atomic:
        nodes = with_early_updates(nodes, writes, overwrites, set(results))
    groups = fuse(nodes, writes, overwrites, _repeating.LONG if repeating else None)
    outputs: dict[Node, dict[int, Output]] = defaultdict(dict)
    for node in nodes:
        if isinstance(node, Output):
            outputs[node.inputs[0]][node.position] = node
    owners = shared_buffers(groups, outputs, set(results), overwrites, atomic=atomic)
    buffers: dict[Node, Buffer] = {node: Buffer(node.nbytes, node.array) for node in nodes if isinstance(node, Table)}

    def buffer(node: Node) -> Buffer:
        return buffers.setdefault(owners.get(node, node), Buffer(node.nbytes))

    def inner(owned: ol.BlockDesc, donated: Mapping[int, int]) -> Schedule:
        return assign_buffers(owned, target, donated, dims, atomic=False)

    needed = {*results, *(place.node for group in groups for place in reads_of(group))}
    steps: list[Step] = []
    for group in groups:
        if group.call is not None:
            given = {position: buffer(node) for position, node in outputs[group.call].items()}
            steps += call_steps(group.call, list(map(buffer, group.call.inputs)), given, inner, dims)
        elif (first := group.writes[0]).copied and buffer(first.copied) is buffer(first.place.node):
            continue
        elif any(write.place.node in needed for write in group.writes):
            kernel, operands = group_kernel(group, needed)
            origins = {origin: None for write in group.writes for origin in write.origins if origin}
            steps.append(Launch(kernel, list(map(buffer, operands)), group.writes[0].source, tuple(origins)))
    for node, arg in overwrites.items():
        if buffer(node) is not buffer(arg):
            steps.append(Launch(copy_kernel(node.size, node.dtype), [buffer(node), buffer(arg)]))
    arg_buffers = list(map(buffer, args))
    result_buffers = [arg_buffers[donate[i]] if i in donate else buffer(node) for i, node in enumerate(results)]
    return Schedule(arg_buffers, result_buffers, steps)


def _distinct(graph: Graph, args: Sequence[Node], results: Sequence[Node], donate: Mapping[int, int]) -> list[Node]:
    """The results, with a copy wherever one would share memory with an argument, a constant or another."""
    distinct: dict[int, Node] = {}
    taken: set[Node] = set()
    for position in sorted(range(len(results)), key=lambda position: position not in donate):
        node = results[position]
        unchanged = position in donate and args[donate[position]] is node
        if not unchanged and (node in taken or isinstance(node, Argument | Table)):
            node = graph.add(Map(node.size, node.dtype, (node,), "copy"))
        taken.add(node)
        distinct[position] = node
    return [distinct[position] for position in range(len(results))]


def _copies_argument(node: Node) -> bool:
    return isinstance(node, Map) and node.function == "copy" and isinstance(node.inputs[0], Argument)
