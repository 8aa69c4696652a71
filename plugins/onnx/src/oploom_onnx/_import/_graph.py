"""A model's graph in one plain form: local functions inlined, constants set apart, names unique, and nodes in order."""

from __future__ import annotations

import functools
import graphlib
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from ._tensors import Stored

_MOST_NODES = 1_000_000
_DEEPEST = 64
_TOO_MANY = f"it has over {_MOST_NODES} nodes once its functions are expanded"
_TOO_DEEP = f"its functions and graphs nest over {_DEEPEST} deep"


@dataclass(eq=False)
class Step:
    """A node. An input or an output that is left out has the empty name."""

    op_type: str
    domain: str
    opset: int
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, AttributeProto] = field(default_factory=dict)
    graphs: dict[str, Graph] = field(default_factory=dict)

    @functools.cached_property
    def reads(self) -> list[str]:
        """The inputs, and the outer values that its graphs use."""
        return [*filter(None, self.inputs), *(name for graph in self.graphs.values() for name in graph.captures)]

    def __str__(self) -> str:
        return f"the {self.op_type} node {self.name or next(filter(None, self.outputs), '')!r}"


@dataclass(eq=False)
class Graph:
    inputs: list[str]
    steps: list[Step]
    outputs: list[str]

    @functools.cached_property
    def captures(self) -> list[str]:
        own = {*self.inputs, *(name for step in self.steps for name in step.outputs)}
        read = [*(name for step in self.steps for name in step.reads), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]

    @functools.cached_property
    def selected(self) -> set[str]:
        """The values that a Where picks from, as they are or after a cast."""
        names: set[str] = set()
        for step in reversed(self.steps):
            if step.op_type == "Where" or (step.op_type in ("Cast", "Identity") and names.intersection(step.outputs)):
                names.update(step.inputs)
        return names

    def every_step(self) -> Iterator[Step]:
        """In order, with the steps of a node's graphs just before it."""
        for step in self.steps:
            for graph in step.graphs.values():
                yield from graph.every_step()
            yield step

    def pruned(self, outputs: Sequence[str]) -> Graph:
        needed, kept = set(filter(None, outputs)), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(step.reads)
        return Graph(self.inputs, kept[::-1], list(outputs))


@dataclass(frozen=True)
class _Context:
    names: ChainMap[str, str]
    opsets: Mapping[str, int]
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0


class Flattener:
    """`constants` refers to the model's own messages, so that changing one changes the model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.constants: dict[str, Stored] = {}
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._shared: dict[int, tuple[AttributeProto, str]] = {}
        self._taken: set[str] = {""}
        self._numbers = itertools.count(2)
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._expanded = 0
        if self._size(model.graph.node, 0) > _MOST_NODES:
            raise ValueError(_TOO_MANY)
        self.graph = self._graph(model.graph, _Context(ChainMap(), _opsets(model.opset_import)))

    def call(self, function: FunctionProto, step: Step) -> Graph:
        """The body of the function that defines an op, as a graph that reads the node's inputs."""
        context = _Context(ChainMap(), {step.domain: step.opset}, prefix=f"{step.name or step.op_type}/")
        steps, outputs = self._inlined(function, step, context)
        return Graph([], steps, outputs).pruned(outputs)

    def _size(self, nodes: Iterable[NodeProto], depth: int) -> int:
        """Counted before anything is expanded, as a small file can stand for any number of nodes."""
        if depth > _DEEPEST:
            raise ValueError(_TOO_DEEP)
        total = 0
        for node in nodes:
            key = plain_domain(node.domain), node.op_type, node.overload
            if key in self._functions and key not in self._sizes:
                self._sizes[key] = self._size(self._functions[key].node, depth + 1)
            graphs = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
            total += 1 + self._sizes.get(key, 0) + sum(self._size(graph.node, depth + 1) for graph in graphs)
        return total

    def _unique(self, name: str) -> str:
        if not isinstance(name, str):
            raise ValueError(f"the name {name!r} is not UTF-8")
        while name in self._taken:
            name = f"{name}#{next(self._numbers)}"
        self._taken.add(name)
        return name

    def _declare(self, names: Iterable[str], context: _Context) -> None:
        for name in filter(None, names):
            if name in context.names.maps[0]:
                raise ValueError(f"the value {name!r} is assigned twice")
            context.names[name] = self._unique(context.prefix + name if context.prefix else name)

    def _graph(self, proto: GraphProto, outer: _Context) -> Graph:
        context = _Context(outer.names.new_child(), outer.opsets, outer.arguments, outer.prefix, outer.depth + 1)
        stored: dict[str, Stored] = {tensor.name: tensor for tensor in proto.initializer}
        stored |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        inputs = [value.name for value in proto.input if value.name not in stored]
        self._declare([*inputs, *stored], context)
        self.constants.update((context.names[name], tensor) for name, tensor in stored.items())
        steps = self._steps(list(proto.node), context)
        graph = Graph(_looked_up(inputs, context), steps, _looked_up((value.name for value in proto.output), context))
        return graph.pruned(graph.outputs) if outer.depth else graph

    def _steps(self, nodes: Sequence[NodeProto], context: _Context) -> list[Step]:
        if context.depth > _DEEPEST + 1:
            raise ValueError(_TOO_DEEP)
        self._expanded += len(nodes)
        if self._expanded > _MOST_NODES:  # `_size` misses the copies of a graph that is passed to a function.
            raise ValueError(_TOO_MANY)
        self._declare((name for node in nodes for name in node.output), context)
        computed = [node for node in nodes if not self._set_apart(node, context)]
        return _in_order([step for node in computed for step in self._node(node, context)])

    def _set_apart(self, node: NodeProto, context: _Context) -> bool:
        if node.op_type != "Constant" or plain_domain(node.domain):
            return False
        if len(given := _attributes(node, context)) != 1 or len(node.output) != 1 or not node.output[0]:
            raise ValueError(f"the Constant node {node.name or node.output} must have one attribute and one output")
        (value,) = given.values()
        # Every call of a function sees the same tensor in the file, so there is one name for it.
        _, name = self._shared.setdefault(id(value), (value, context.names[node.output[0]]))
        context.names[node.output[0]], self.constants[name] = name, value
        return True

    def _node(self, node: NodeProto, context: _Context) -> list[Step]:
        domain, attributes = plain_domain(node.domain), _attributes(node, context)
        inputs, outputs = _looked_up(node.input, context), _looked_up(node.output, context)
        step = Step(node.op_type, domain, context.opsets.get(domain, 0), node.name, inputs, outputs, attributes)
        if (function := self._functions.get((domain, node.op_type, node.overload))) is None:
            graphs = {name: value.g for name, value in attributes.items() if value.type == AttributeProto.GRAPH}
            step.graphs = {name: self._graph(graph, context) for name, graph in graphs.items()}
            return [step]
        inner = _Context(ChainMap(), context.opsets, prefix=f"{node.name or node.op_type}/", depth=context.depth)
        steps, results = self._inlined(function, step, inner)
        pairs = zip(results, outputs, strict=False)
        return steps + [Step("Identity", "", 16, node.name, [a], [b]) for a, b in pairs if b]

    def _inlined(self, function: FunctionProto, step: Step, context: _Context) -> tuple[list[Step], list[str]]:
        names = ChainMap(dict(zip(function.input, itertools.chain(step.inputs, itertools.repeat("")), strict=False)))
        arguments = {default.name: default for default in function.attribute_proto} | step.attributes
        opsets = {**context.opsets, **_opsets(function.opset_import)}
        context = _Context(names, opsets, arguments, context.prefix, context.depth + 1)
        wanted = (inner if outer else "" for inner, outer in zip(function.output, step.outputs, strict=False))
        return self._steps(list(function.node), context), _looked_up(wanted, context)


def plain_domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


def _attributes(node: NodeProto, context: _Context) -> dict[str, AttributeProto]:
    found = ((a.name, context.arguments.get(a.ref_attr_name) if a.ref_attr_name else a) for a in node.attribute)
    return {name: value for name, value in found if value is not None}


def _looked_up(names: Iterable[str], context: _Context) -> list[str]:
    try:
        return [name and context.names[name] for name in names]
    except KeyError as error:
        raise ValueError(f"nothing gives the value {error}") from None


def _in_order(steps: list[Step]) -> list[Step]:
    """The specification wants nodes sorted, but graph editors often leave them otherwise."""
    maker = {name: index for index, step in enumerate(steps) for name in step.outputs}
    needs = {index: [maker[name] for name in step.reads if name in maker] for index, step in enumerate(steps)}
    if all(earlier < index for index, listed in needs.items() for earlier in listed):
        return steps
    try:
        return [steps[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"{steps[error.args[1][0]]} depends on its own output") from None
