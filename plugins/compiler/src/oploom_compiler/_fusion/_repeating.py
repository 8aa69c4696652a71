"""Computing an elementwise value a second time, where it would be kept for long beside all that it comes from.

A backward pass reads an activation's input, its output and steps in between. Only the input need wait for it.
"""

import dataclasses
import itertools
from collections.abc import Collection, Sequence

from .._base import function_cost, hint
from .._graph import Argument, Copy, Iota, Map, Node, Product, Reduction, Scalar, Table, View

LONG = 6  # products, between a value and a use of it
_MUCH_KEPT = 32 << 20
_DEAREST = 80


def with_repeats(nodes: Sequence[Node], stored: Collection[Node], results: Collection[Node]) -> list[Node] | None:
    """The nodes, with late uses reading copies that are made just before them. None if that would save little."""
    clock = dict(zip(nodes, itertools.accumulate(isinstance(node, Product) for node in nodes), strict=True))
    if max(clock.values(), default=0) <= LONG:
        return None
    kept = {used for node in nodes for used in node.inputs if clock[node] - clock[used] > LONG}
    for node in reversed(nodes):
        if node in kept and node not in stored:
            kept.update(node.inputs)
    if sum(hint(node.nbytes) for node in kept if isinstance(node, Map | Product) and node in stored) < _MUCH_KEPT:
        return None
    repeated = _formulas(nodes, kept, stored, results)
    ordered: list[Node] = []
    copies: dict[Node, Node] = {}

    def again(node: Node, user: Node) -> Node:
        if node not in repeated:
            return node
        if node not in copies or clock[user] - clock[copies[node]] > LONG:
            copy = copies[node] = dataclasses.replace(node, inputs=tuple(again(used, user) for used in node.inputs))
            copy.origin, copy.era, clock[copy] = node.origin, user.era, clock[user]
            ordered.append(copy)
        return copies[node]

    for node in nodes:
        if isinstance(node, Map | View | Product | Reduction):
            node.inputs = tuple(again(x, node) if clock[node] - clock[x] > LONG else x for x in node.inputs)
        ordered.append(node)
    return ordered


def _formulas(
    nodes: Sequence[Node], kept: Collection[Node], stored: Collection[Node], results: Collection[Node]
) -> dict[Node, frozenset[Node]]:
    """The steps of each short formula that needs only what is kept anyway or is small."""
    formulas: dict[Node, frozenset[Node]] = {}

    def is_at_hand(used: Node, user: Node) -> bool:
        is_kept = used in kept and used in stored
        return is_kept or isinstance(used, Argument | Table | Scalar | Iota) or 8 * hint(used.size) <= hint(user.size)

    for node in nodes:
        if not isinstance(node, Map | View) or isinstance(node, Copy) or node in results:
            continue
        if (isinstance(node, Map) and node.widens) or not all(
            x in formulas or is_at_hand(x, node) for x in node.inputs
        ):
            continue
        steps = frozenset([node]).union(
            *(formulas.get(used, ()) for used in node.inputs if 8 * hint(used.size) > hint(node.size))
        )
        if sum(function_cost(step.function) if isinstance(step, Map) else 1 for step in steps) <= _DEAREST:
            formulas[node] = steps
    return formulas
