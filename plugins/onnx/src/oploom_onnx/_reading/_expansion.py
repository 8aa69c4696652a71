"""Counting the nodes that a model's functions stand for, before any is expanded. A small file can claim any number."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

import oploom as ol

from ._graph import plain_domain

_MOST_NODES, _ALWAYS_ALLOWED, _MOST_GROWTH = 1_000_000, 20_000, 100
_DEEPEST = 64

Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]
_Count: TypeAlias = Counter[str]
"""The nodes, under the empty name, and how many copies there are of each attribute of the enclosing function."""


def callee(node: NodeProto) -> tuple[str, str, str]:
    return plain_domain(node.domain), node.op_type, node.overload


def check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise ol.OploomError(f"its functions and graphs nest over {_DEEPEST} deep")


def check_expansion(model: ModelProto, functions: Functions) -> None:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    stored = sum(_Tally({}).nodes(body, 0)[""] for body in bodies)
    most = min(max(_MOST_GROWTH * stored, _ALWAYS_ALLOWED), _MOST_NODES)
    if _Tally(functions).nodes(model.graph.node, 0)[""] > most:
        raise ol.OploomError(
            f"it has over {most} nodes once its functions are expanded, the limit for a model that stores {stored}"
        )


class _Tally:
    def __init__(self, functions: Functions) -> None:
        self._functions, self._bodies = functions, dict[tuple[str, str, str], _Count]()

    def nodes(self, nodes: Iterable[NodeProto], depth: int) -> _Count:
        check_depth(depth)
        total: _Count = Counter()
        for node in nodes:
            body = self._body(key, depth + 1) if (key := callee(node)) in self._functions else None
            total[""] += 1 if body is None else 1 + body[""]
            for attribute in node.attribute:
                copies = 1 if body is None else body[attribute.name]
                for name, count in self._attribute(attribute, depth + 1).items():
                    total[name] += copies * count
        # A count can be squared at each level, so it stops just past the limit.
        return Counter({name: min(count, _MOST_NODES + 1) for name, count in total.items()})

    def _attribute(self, attribute: AttributeProto, depth: int) -> Mapping[str, int]:
        if attribute.ref_attr_name:
            return {attribute.ref_attr_name: 1}
        return self.nodes(attribute.g.node, depth) if attribute.HasField("g") else {}

    def _body(self, key: tuple[str, str, str], depth: int) -> _Count:
        """With its attributes' defaults, as if every call used them."""
        if key not in self._bodies:
            body = self.nodes(self._functions[key].node, depth)
            for default in self._functions[key].attribute_proto:
                body[""] += body[default.name] * self._attribute(default, depth + 1).get("", 0)
            self._bodies[key] = body
        return self._bodies[key]
