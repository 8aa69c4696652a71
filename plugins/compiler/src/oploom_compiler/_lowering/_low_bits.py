"""Telling when a product's operand is only a widened form of something narrow, as a quantised weight is."""

import numpy as np

from .._base import Size, function_cost, hint
from .._graph import Graph, Map, Node, View, behind_view, extent

SMALLEST_WIDENED = 1 << 16
_DEAREST = 16
_BYTES = {np.dtype(np.int8), np.dtype(np.uint8)}


def keep_narrow(node: Node) -> bool:
    """Whether a short formula gives it from about half as many bytes, or fewer. If so, none of that will be stored."""
    if isinstance(node.size, Size) or extent(node) < max(SMALLEST_WIDENED, node.size):
        return False
    steps, leaves, waiting = list[Map](), dict[Node, int](), [node]
    while waiting:
        part = waiting.pop()
        if isinstance(base := behind_view(part), Map) and 8 * extent(part) >= node.size:
            steps.append(base)
            waiting += base.inputs
            if sum(function_cost(step.function) for step in steps) > _DEAREST:
                return False
        else:
            leaves[base] = extent(part) * base.dtype.itemsize
    is_narrow = any(leaf.dtype.itemsize < node.dtype.itemsize and 8 * hint(leaf.size) >= node.size for leaf in leaves)
    if not is_narrow or sum(leaves.values()) > 0.6 * node.nbytes:
        return False
    for step in steps:
        step.widens = True
    return True


def in_words(graph: Graph, left: Node, right: Node, depth: int, dots: int) -> tuple[Node, Node] | None:
    """Two operands that are cast from bytes, in the dtypes for a device that sums up to `dots` products at once."""
    a, b = _as_bytes(graph, left), _as_bytes(graph, right)
    if a is None or b is None or isinstance(depth, Size):
        return None
    if dots >= 4 and a.dtype != b.dtype and depth % 4 == 0 and depth > 4:
        return a, b
    half = np.dtype(np.int16)
    return (graph.cast(a, half), graph.cast(b, half)) if dots >= 2 and depth % 2 == 0 and depth > 2 else None


def _as_bytes(graph: Graph, node: Node) -> Node | None:
    """The 8-bit integers that an int32 is cast from."""
    base = behind_view(node)
    if node.dtype != np.int32 or not isinstance(base, Map) or base.function != "astype":
        return None
    if (source := base.inputs[0]).dtype not in _BYTES:
        return None
    return graph.view(source, node.layout) if isinstance(node, View) else source
