"""Choosing the order in which a value lies in memory: the one that its operands already have.

A convolution's product comes out with channels last, and is only viewed with them first. Whatever follows is then
computed with channels last too, so that a whole network runs without a transposition.
"""

from collections.abc import Collection, Sequence

from .._base import Layout, hint, permutation, row_major
from ._nodes import Node, View


def memory_order(strides: Sequence[int]) -> list[int]:
    """Axes, from the widest stride to the narrowest. Broadcast ones stay out of the last place, which vectors take."""
    real = [axis for axis, stride in enumerate(strides) if stride]
    order = sorted(real, key=lambda axis: -abs(hint(strides[axis])))
    if order == real:
        return list(range(len(strides)))
    return [*order[:-1], *(axis for axis, stride in enumerate(strides) if not stride), order[-1]]


def axis_strides(node: Node, shape: Sequence[int]) -> list[int]:
    """For each axis of `shape`, the typical distance in memory between neighbours along it."""
    if isinstance(node, View) and (parts := node.layout.split(shape)) is not None:
        return [min((abs(hint(stride)) for stride in part.strides if stride), default=0) for part in parts]
    return [hint(stride) * (size not in (0, 1)) for size, stride in zip(shape, row_major(shape), strict=True)]


def extent(node: Node) -> int:
    """About how many different elements are behind a node."""
    sizes = [node.layout.densely()[1].size, node.inputs[0].size] if isinstance(node, View) else [node.size]
    return min(map(hint, sizes))


def own_order(node: Node) -> Layout | None:
    """The view of `node` that walks through memory in order, unless the node itself does."""
    if not isinstance(node, View) or (order := memory_order(node.layout.strides)) == sorted(order):
        return None
    return permutation([size for size, _ in node.layout.axes], order)


def common_order(operands: Sequence[Node], settled: Collection[Node]) -> Layout | None:
    """The order to compute an elementwise function in, if not the one given. The largest operands decide."""
    if not any(map(own_order, operands)):
        return None
    largest = max(map(extent, operands))
    leaders = [node for node in operands if extent(node) == largest]
    if any(node in settled for node in leaders):
        return None
    views = [node for node in operands if isinstance(node, View)]
    orders = sorted(filter(None, map(own_order, leaders)), key=lambda order: len(order.axes))
    return next((order for order in orders if all(order.then(view.layout) is not None for view in views)), None)
