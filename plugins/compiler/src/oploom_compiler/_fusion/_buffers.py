"""Giving each stored value a buffer, and updating state in place where that is safe."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import oploom as ol

from .._base import Layout
from .._graph import Argument, Assembly, Graph, Map, Node, Output, Table
from .._lowering import Dims, Target, lower
from ..steps import Buffer, Launch, Schedule, Step
from ._calls import call_steps
from ._emit import copy_kernel, group_kernel
from ._formulas import Place, plan_writes
from ._fuse import Group, fuse
from ._storage import choose_stored, live_nodes


def assign_buffers(
    block: ol.BlockDesc, target: Target, donate: Mapping[int, int], dims: Dims, constants: Collection[int] = ()
) -> Schedule:
    """A block of primitives as steps, with no offsets in the arena yet."""
    graph, args, results = lower(block, target, dims, constants)
    results = _distinct(graph, args, results, donate)
    overwrites = {results[i]: args[j] for i, j in donate.items() if results[i] is not args[j] and args[j].size}
    nodes = live_nodes(graph.nodes, [node for node in results if node.size])
    # An argument that is also a result is copied early, so that its buffer is free to be overwritten.
    nodes.sort(key=lambda node: not (_copies_argument(node) and node not in overwrites))
    groups = fuse(nodes, plan_writes(nodes, choose_stored(nodes, results), fma="fma" in target.functions), overwrites)

    reads = [_reads(group) for group in groups]
    buffers = {node: Buffer(node.nbytes) for node in args}
    buffers |= {node: Buffer(node.nbytes, node.array) for node in nodes if isinstance(node, Table)}
    in_place = _safe_in_place(groups, reads, overwrites)
    buffers |= {node: buffers[overwrites[node]] for node in in_place}
    outputs: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in nodes:
        if isinstance(node, Output):
            outputs[node.inputs[0]][node.position] = node

    def buffer(node: Node) -> Buffer:
        return buffers.setdefault(node, Buffer(node.nbytes))

    def inner(owned: ol.BlockDesc, carries: int) -> Schedule:
        return assign_buffers(owned, target, {i: i for i in range(carries)}, dims)

    needed = {*results, *(place.node for places in reads for place in places)}
    steps: list[Step] = []
    for group in groups:
        if group.call is not None:
            given = {position: buffer(node) for position, node in outputs[group.call].items()}
            steps += call_steps(group.call, list(map(buffer, group.call.inputs)), given, inner, dims)
        elif any(write.place.node in needed for write in group.writes):
            kernel, operands = group_kernel(group, needed)
            origins = {origin: None for write in group.writes for origin in write.origins if origin}
            steps.append(Launch(kernel, list(map(buffer, operands)), group.writes[0].source, tuple(origins)))
    for node, arg in overwrites.items():
        if node not in in_place:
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


def _reads(group: Group) -> list[Place]:
    """What a group takes from memory. A whole buffer, read in any order, has an empty layout at offset -1."""
    whole = group.call.inputs if group.call else [factor.node for factor in group.writes[0].factors]
    own = {write.place.node for write in group.writes}
    loads = [place for write in group.writes for place in write.reads if place.node not in own]
    return loads + [Place(node, Layout((), -1)) for node in whole]


def _safe_in_place(groups: Sequence[Group], reads: Sequence[list[Place]], overwrites: Mapping[Node, Node]) -> set[Node]:
    """The results that can be written straight over the arguments that they replace."""
    safe: set[Node] = set()
    read_later: set[Node] = set()
    for group, places in zip(reversed(groups), reversed(reads), strict=True):
        if group.fallible:
            break
        for write in group.writes:
            node = write.place.node
            if node in overwrites and write.mode == "set" and not isinstance(node, Assembly):
                arg = overwrites[node]
                here = Place(arg, Layout.identity(arg.size))
                if arg not in read_later and all(place == here for place in places if place.node is arg):
                    safe.add(node)
        read_later.update(place.node for place in places)
    return safe
