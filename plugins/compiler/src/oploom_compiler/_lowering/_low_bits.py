"""Telling when a product's operand is only a widened form of something narrow, as a quantised weight is."""

import numpy as np

from oploom.dtypes import DType

from .._base import Size, function_cost, hint
from .._graph import Graph, Map, Node, View, behind_view, extent

SMALLEST_WIDENED = 1 << 16
_DEAREST = 16
_BYTES = {np.dtype(np.int8), np.dtype(np.uint8)}


def widening(node: Node) -> list[Map]:
    """The steps of a short formula that gives it from at most half as many bytes. Empty if there is none."""
    if isinstance(node.size, Size) or extent(node) < max(SMALLEST_WIDENED, node.size):
        return []
    steps, leaves, waiting = list[Map](), dict[Node, int](), [node]
    while waiting:
        part = waiting.pop()
        if isinstance(base := behind_view(part), Map) and 8 * extent(part) >= node.size:
            steps.append(base)
            waiting += base.inputs
            if sum(function_cost(step.function) for step in steps) > _DEAREST:
                return []
        else:
            leaves[base] = extent(part) * base.dtype.itemsize
    is_narrow = any(leaf.dtype.itemsize < node.dtype.itemsize and 8 * hint(leaf.size) >= node.size for leaf in leaves)
    return steps if is_narrow and sum(leaves.values()) <= 0.6 * node.nbytes else []


def as_bytes(graph: Graph, node: Node) -> Node | None:
    """The 8-bit integers that an int32 is cast from."""
    base = behind_view(node)
    if node.dtype != np.int32 or not isinstance(base, Map) or base.function != "astype":
        return None
    if (source := base.inputs[0]).dtype not in _BYTES:
        return None
    return graph.view(source, node.layout) if isinstance(node, View) else source


def dot_dtypes(dots: int, left: DType, right: DType, depth: int) -> tuple[DType, DType] | None:
    """Those to hold two operands of bytes in, for a device that sums up to `dots` products in one int32."""
    if isinstance(depth, Size):
        return None
    if dots >= 4 and left != right and depth % 4 == 0 and depth > 4:
        return left, right
    return (np.dtype(np.int16),) * 2 if dots >= 2 and depth % 2 == 0 and depth > 2 else None
