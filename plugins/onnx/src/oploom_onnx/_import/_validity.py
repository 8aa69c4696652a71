"""Checking a node against its op's schema, so that a converter is only given what it expects.

The onnx package's checker is too strict for this: it refuses much that exporters write and runtimes accept.
"""

from onnx import AttributeProto
from onnx.defs import OpSchema

from ._graph import Step
from ._table import schema

_ALSO_TAKES = {AttributeProto.FLOAT: AttributeProto.INT, AttributeProto.FLOATS: AttributeProto.INTS}


def check_node(step: Step) -> None:
    if (found := schema(step.op_type, step.domain, step.opset)) is None:
        return
    if (count := len(step.inputs)) > found.max_input:
        raise ValueError(f"it has {count} inputs, and the op takes at most {found.max_input}")
    for position, formal in enumerate(found.inputs):
        if formal.option == OpSchema.FormalParameterOption.Single and not any(step.inputs[position : position + 1]):
            raise ValueError(f"it lacks the input {formal.name!r}")
    for name, formal_attribute in found.attributes.items():
        wanted, given = formal_attribute.type.value, step.attributes.get(name, AttributeProto()).type
        if formal_attribute.required and not given:
            raise ValueError(f"it lacks the attribute {name!r}")
        if given and given not in (wanted, _ALSO_TAKES.get(wanted)):
            kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (wanted, given)]
            raise ValueError(f"the attribute {name!r} must be of type {kinds[0]}, not {kinds[1]}")
