"""The ops that the onnx package defines as functions of other ops."""

from collections.abc import Sequence
from typing import Any

import onnx

import oploom as ol

from .._reading import Step
from ._table import is_function, schema


def definition(step: Step, inputs: Sequence[Any]) -> onnx.FunctionProto:
    if not is_function(step):
        raise ValueError("there is no converter for it")
    found: Any = schema(step.op_type, step.domain, step.opset)
    for name, attribute in found.attributes.items():
        if attribute.default_value.type:
            step.attributes.setdefault(name, attribute.default_value)
    versions = found.function_opset_versions or found.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= step.opset), default=min(versions))
    if found.has_function:
        return _parsed(found.get_function_with_opset_version(version))
    node = onnx.helper.make_node(step.op_type, step.inputs, step.outputs, domain=step.domain)
    for name, attribute in step.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    types = [_type(value).SerializeToString() for value in inputs]
    try:
        body = found.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError) as error:
        raise ValueError(str(error)) from None
    return _parsed(body)


def _parsed(body: bytes) -> onnx.FunctionProto:
    function = onnx.FunctionProto()
    if not function.ParseFromString(body):
        raise ValueError("the onnx package cannot expand it for these inputs and attributes")
    return function


def _type(value: Any) -> onnx.TypeProto:
    if not isinstance(value, ol.Var):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), shape)
