"""Which values are written over another's buffer: new state over the old, and a changed array over the unchanged."""

from collections.abc import Collection, Mapping, Sequence

from .._base import Layout
from .._graph import Argument, Assembly, Node, Output, Table
from ._calls import changed_inputs
from ._formulas import Place
from ._fuse import Group


def reads_of(group: Group) -> list[Place]:
    """What a group takes from memory. A whole buffer, read in any order, has an empty layout at offset -1."""
    whole = group.call.inputs if group.call else group.writes[0].operands
    own = {write.place.node for write in group.writes}
    loads = [place for write in group.writes for place in write.reads if place.node not in own]
    return loads + [Place(node, Layout((), -1)) for node in whole]


def shared_buffers(
    groups: Sequence[Group],
    outputs: Mapping[Node, Mapping[int, Output]],
    results: Collection[Node],
    overwrites: Mapping[Node, Node],
    *,
    atomic: bool,
) -> dict[Node, Node]:
    """For each node with no buffer of its own, the one whose buffer it has.

    If `atomic`, a run that fails must leave the arguments as they were.
    """
    reads = list(map(reads_of, groups))
    safe_from = max((turn + 1 for turn, group in enumerate(groups) if group.fallible and atomic), default=0)
    last_reads = {place.node: turn for turn, places in enumerate(reads) for place in places}
    owners: dict[Node, Node] = {}
    for turn, group in reversed(list(enumerate(groups))):
        for node, old in _started_as_copies(group, outputs):
            final = owners.get(node, node)
            if last_reads[old] > turn or old in results or isinstance(old, Table):
                continue
            if not isinstance(old, Argument):
                owners[old] = final
            elif overwrites.get(final) is old and turn >= safe_from:
                owners[final] = old
        for write in group.writes if turn >= safe_from else ():
            if (arg := overwrites.get(node := write.place.node)) and write.mode == "set":
                here = Place(arg, Layout.identity(arg.size))
                is_last = last_reads.get(arg, turn) <= turn and not isinstance(node, Assembly)
                if is_last and all(place == here for place in reads[turn] if place.node is arg):
                    owners[node] = arg
    return {node: owners.get(owner, owner) for node, owner in owners.items()}


def _started_as_copies(group: Group, outputs: Mapping[Node, Mapping[int, Output]]) -> list[tuple[Node, Node]]:
    """Those that the group fills with a copy of another node, to change it: by a scatter, a loop or a branch."""
    if call := group.call:
        changed = changed_inputs(call)
        pairs = ((node, call.inputs[changed[place]]) for place, node in outputs[call].items() if place in changed)
        return [(node, old) for node, old in pairs if call.inputs.count(old) == 1]
    write = group.writes[0]
    return [(write.place.node, write.copied)] if write.copied else []
