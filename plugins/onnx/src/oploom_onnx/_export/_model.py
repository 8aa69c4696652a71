"""A whole program as a model: its inputs, state and outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

import oploom as ol
from oploom.inputs import MODE

from ._graph import Graph, Node, Shared, all_nodes, needed_nodes, node_proto, value_info
from ._walk import convert

OPSET, _IR_VERSION = 18, 8
_NEXT = ".next"


def export(program: ol.ProgramDesc) -> onnx.ModelProto:
    """The program, in evaluation mode, as a model of standard ONNX ops. Symbolic sizes stay dynamic.

    State becomes initializers. If a run changes state that the outputs depend on, that state can also be fed, and
    its new value is one more output, `NAME.next`.
    """
    if not isinstance(program, ol.ProgramDesc):
        raise ol.OploomError(f"export takes a ProgramDesc, from `trace` or `load`; got {type(program).__name__}")
    if not program.outputs and not program.updates:
        raise ol.OploomError("cannot export the program: it has no outputs")
    block = program.block.prune([*program.outputs.values(), *program.updates.values()])
    inputs = {name: spec for name, spec in program.inputs.items() if (name, spec) != (MODE, ol.Spec((), bool))}
    graph = Graph(Shared({*block.args, *program.outputs, *(name + _NEXT for name in program.updates)}))
    args = [name if name in inputs or name in program.state else graph.constant(np.array(False)) for name in block.args]
    results = convert(graph, block, args, outermost=True)

    outputs = dict(zip(program.outputs, results, strict=False))
    specs = {name: block.spec(var) for name, var in program.outputs.items()}
    changes = {old: new for old, new in zip(program.updates, results[len(outputs) :], strict=True) if old != new}
    carried = _carried_state(graph.nodes, set(outputs.values()), changes) if outputs else list(changes)
    for name in carried:
        if name + _NEXT in outputs:
            raise ol.OploomError(
                f"cannot export the program: rename the output {name + _NEXT!r}, as state needs that name"
            )
        inputs[name] = specs[name + _NEXT] = block.spec(name)
        outputs[name + _NEXT] = changes[name]
    renamed = _name_outputs(graph, outputs, {*inputs, *program.state})
    needed = {*outputs, *outputs.values(), *inputs}
    nodes = needed_nodes(graph.nodes, needed)
    _refuse_faults(nodes)

    named = set[str]().union(*(spec.symbols for spec in inputs.values()))
    domains = sorted({node.domain for node in all_nodes(nodes)} - {""})
    model = helper.make_model(
        helper.make_graph(
            [node_proto(node, renamed, named) for node in nodes],
            "main",
            [value_info(name, spec, named) for name, spec in inputs.items()],
            [value_info(name, spec, named) for name, spec in specs.items()],
        ),
        opset_imports=[helper.make_opsetid("", OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)],
        ir_version=_IR_VERSION,
        producer_name="oploom",
        producer_version=ol.__version__,
    )
    for name, value in {**program.state, **graph.shared.constants}.items():
        if name in needed:
            _add_initializer(model.graph, name, value)
    return model


def _carried_state(nodes: Sequence[Node], needed: set[str], changes: Mapping[str, str]) -> list[str]:
    """The changing state that the outputs depend on, in this run or a later one."""
    while True:
        needed_nodes(nodes, needed)
        carried = [name for name in changes if name in needed]
        if needed.issuperset(new := [changes[name] for name in carried]):
            return carried
        needed.update(new)


def _name_outputs(graph: Graph, outputs: Mapping[str, str], taken: set[str]) -> dict[str, str]:
    """The values that take an output's name. An output that cannot have its value renamed gets a copy."""
    made, renamed = {name for node in graph.nodes for name in node.outputs}, dict[str, str]()
    for name, value in outputs.items():
        if name in taken and value != name:
            raise ol.OploomError(
                f"cannot export the program: the output {name!r} has the name of an input or a parameter, "
                "which ONNX does not allow. Rename the output."
            )
        if value in made and value not in renamed:
            renamed[value] = name
        elif value != name:
            graph.nodes.append(Node("Identity", [value], [name], {}))
    return renamed


def _refuse_faults(nodes: Sequence[Node]) -> None:
    if faults := sorted({f"  {node.op_type} {node.fault}" for node in all_nodes(nodes) if node.fault}):
        fix = "Export only the outputs that do not need them, with `program.prune`, or add converters from a plugin."
        raise ol.OploomError("\n".join(["cannot export the program, because of these ops:", *faults, fix]))


def _add_initializer(graph: onnx.GraphProto, name: str, value: ol.Array) -> None:
    """In place, as protobuf copies a message by serialising it, which fails from 2 GB on."""
    tensor = graph.initializer.add(name=name, dims=value.shape, data_type=helper.np_dtype_to_tensor_dtype(value.dtype))
    tensor.raw_data = value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes()
