"""Checking a node against its op's schema.

The onnx package's checker is too strict for this: it refuses much that exporters write and that converts well.
"""

from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema

from .._reading import Step
from ._table import schema

_ALSO_TAKES: dict[int, int] = {AttributeProto.FLOAT: AttributeProto.INT, AttributeProto.FLOATS: AttributeProto.INTS}


def check_attribute_types(step: Step) -> None:
    """A converter computes with attributes, and a list in place of a number would be repeated, not multiplied."""
    if not step.attributes or (found := schema(step.op_type, step.domain, step.opset)) is None:
        return
    types: dict[str, Any] = {name: formal.type for name, formal in found.attributes.items()}
    for name, attribute in step.attributes.items():
        given, wanted = attribute.type, types.get(name)
        if given and wanted and given not in (wanted, _ALSO_TAKES.get(wanted)):
            raise ValueError(f"the attribute {name!r} must be of type {_type_name(wanted)}, not {_type_name(given)}")


def _type_name(kind: Any) -> str:
    return AttributeProto.AttributeType.Name(kind).lower()


def schema_mismatch(step: Step) -> str | None:
    """What the node lacks or has too much of, which explains why its converter failed."""
    if (found := schema(step.op_type, step.domain, step.opset)) is None:
        return None
    if (count := len(step.inputs)) > found.max_input:
        return f"it has {count} inputs, and the op takes at most {found.max_input}"
    for position, formal in enumerate(found.inputs):
        if formal.option == OpSchema.FormalParameterOption.Single and not any(step.inputs[position : position + 1]):
            return f"it lacks the input {formal.name!r}"
    required = (name for name, attribute in found.attributes.items() if attribute.required)
    absent = (name for name in required if not step.attributes.get(name, AttributeProto()).type)
    return next((f"it lacks the attribute {name!r}" for name in absent), None)
