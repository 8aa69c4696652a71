"""Building nodes. Equal ones are shared, and views are composed and moved out of the way of arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

import oploom as ol

from ._layout import Layout
from ._nodes import Assembly, DType, Map, Node, Piece, Scalar, Table, View

N = TypeVar("N", bound=Node)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin = ""
        self._known: dict[Any, Any] = {}

    def add(self, node: N) -> N:
        node.origin = self.origin
        self.nodes.append(node)
        return node

    def shared(self, kind: type[N], *fields: Any) -> N:
        if (key := (kind, *fields)) not in self._known:
            self._known[key] = self.add(kind(*fields))
        return self._known[key]  # type: ignore[no-any-return]

    def constant(self, array: ol.Array) -> Node:
        if array.size == 1:
            return self.shared(Scalar, 1, array.dtype, (), array.tobytes())
        return self.add(Table(array.size, array.dtype, (), np.ascontiguousarray(array)))

    def fill(self, value: Any, size: int, dtype: DType) -> Node:
        if size == 0:
            return self.constant(np.empty(0, dtype))
        with np.errstate(over="ignore"):
            return self.view(self.constant(np.array(value, dtype)), Layout.of([size], [0]))

    def view(self, node: Node, layout: Layout) -> Node:
        if isinstance(node, View) and (joined := layout.then(node.layout)) is not None:
            node, layout = node.inputs[0], joined
        if layout == Layout.identity(node.size):
            return node
        return self.shared(View, layout.size, node.dtype, (node,), layout)

    def cast(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        if (value := constant_value(node)) is not None and np.can_cast(node.dtype, dtype):
            return self.fill(value, node.size, dtype)
        return self.map("astype", dtype, node)

    def map(self, function: str, dtype: DType, *inputs: Node) -> Node:
        if (simpler := self._identity(function, inputs)) is not None:
            return simpler
        if (moved := self._before_views(inputs)) is not None:
            return self.view(self.map(function, dtype, *moved[0]), moved[1])
        return self.shared(Map, inputs[0].size, dtype, inputs, function)

    def assemble(self, size: int, pieces: Sequence[Piece], source: str = "") -> Node:
        if len(pieces) == 1 and pieces[0][1:] == (Layout.identity(size), False, ()):
            return pieces[0].value
        inputs = tuple(node for piece in pieces for node in (piece.value, *(index for index, _, _ in piece.indices)))
        return self.shared(Assembly, size, pieces[0].value.dtype, inputs, tuple(pieces), source)

    def _identity(self, function: str, inputs: Sequence[Node]) -> Node | None:
        """Only the identities that hold for every float, which `x + 0` and `x * 0` do not."""
        match function, [constant_value(node) for node in inputs]:
            case "multiply", [1, _]:
                return inputs[1]
            case "multiply" | "divide", [_, 1]:
                return inputs[0]
            case "where", [condition, _, _] if condition is not None:
                return inputs[1 if condition else 2]
        return None

    def _before_views(self, inputs: Sequence[Node]) -> tuple[list[Node], Layout] | None:
        """Inputs to compute on instead, and the view to take afterwards: ahead of a broadcast or a transpose."""
        if not all(isinstance(node, View) for node in inputs):
            return None
        views = [node for node in inputs if isinstance(node, View)]
        lead = max(views, key=lambda view: view.inputs[0].size)
        size = lead.inputs[0].size
        back = lead.layout.inverse() if size == lead.size else None
        if size >= lead.size and back is None:
            return None
        moved = []
        for view in views:
            base = view.inputs[0]
            if (base.size, view.layout) == (size, lead.layout):
                moved.append(base)
            elif base.size == 1:
                moved.append(self.view(base, Layout.of([size], [0])))
            elif back is not None and base.size < size and (layout := back.then(view.layout)) is not None:
                moved.append(self.view(base, layout))
            else:
                return None
        return moved, lead.layout


def constant_value(node: Node) -> Any:
    """The value that all of a node's elements are known to have, or None."""
    base = node.inputs[0] if isinstance(node, View) else node
    return base.value if isinstance(base, Scalar) else None
