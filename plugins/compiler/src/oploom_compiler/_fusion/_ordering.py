"""Bringing updates of state forward, so that each gradient is freed as soon as it has been made.

State may be overwritten only after the last step that can fail. So small checks of indices come forward too.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from .._base import hint
from .._graph import Assembly, Call, Map, Node, View
from ._formulas import Write

_MUCH_STATE = 16 << 20  # Less is updated at the end, since Ctrl-C must wait from the first update on.
_SMALL_CHECK = 1 << 16


def with_early_updates(
    nodes: Sequence[Node],
    writes: Mapping[Node, list[Write]],
    overwrites: Mapping[Node, Node],
    results: Collection[Node],
) -> list[Node]:
    """The same nodes. Each that moves follows the last of those that it has to wait for."""
    is_large = sum(hint(node.nbytes) for node in overwrites) >= _MUCH_STATE
    if not is_large and not any(isinstance(node, Assembly) for node in overwrites):
        return list(nodes)
    sources = {n: [s for w in writes[n] for s in w.sources] if n in writes else list(n.inputs) for n in nodes}
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in (node for node in nodes if node in writes or isinstance(node, Call)):
        for source in sources[node]:
            readers[source].append(node)
    turns = {node: turn for turn, node in enumerate(nodes)}

    def latest(others: Sequence[Node]) -> int:
        return max(map(turns.__getitem__, others), default=0)

    fallible = {n for n in nodes if isinstance(n, Call) or any(write.fallible for write in writes.get(n, ()))}
    checking: set[Node] = set()
    for node in (node for node in reversed(nodes) if node in writes and not isinstance(node, Assembly)):
        is_small = hint(node.size) <= _SMALL_CHECK or not sources[node]
        if is_small and (node in fallible or not checking.isdisjoint(readers[node])) and node not in overwrites:
            checking.add(node)
    last_fallible = 0
    for node in nodes:
        if node in checking:
            turns[node] = max(latest(sources[node]), last_fallible)
        last_fallible = turns[node] if node in fallible else last_fallible
    updating: set[Node] = set()
    for node in reversed(nodes) if is_large else ():
        serves_updates = node in overwrites or (node not in results and updating.issuperset(readers[node]))
        if isinstance(node, Map | View) and node in writes and node not in fallible and serves_updates:
            updating.add(node)
    gradients = [s for node in updating for s in sources[node] if s in writes and s not in updating and s.size != 1]
    earliest = max(last_fallible, min(map(turns.__getitem__, gradients), default=len(nodes)))
    for node in (node for node in nodes if node in updating):
        old_readers = [other for other in readers[overwrites[node]] if other is not node] if node in overwrites else []
        turns[node] = min(max(latest(sources[node] + old_readers), earliest), turns[node])
    for node in nodes:
        node.era = nodes[turns[node]].era
    return sorted(nodes, key=turns.__getitem__)
