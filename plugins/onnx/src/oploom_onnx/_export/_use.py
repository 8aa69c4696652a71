"""What a converter is given: one use of an op, and the means to put ONNX nodes in its place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import oploom as ol

NODE, SIZES = "<node>", "<sizes>"
"""The types of two ops that exist only in what converters trace: an ONNX node, and an int64 vector of sizes."""

Converter: TypeAlias = Callable[..., Any]


class ExportedOp:
    """The first argument of an export converter, before the op's own inputs and attributes.

    A converter is traced as a composite is, so it may use any oploom op beside `node`. It returns the op's outputs,
    or None to leave this use to the op's expansion.
    """

    def __init__(self, outputs: Sequence[ol.Spec], known: Sequence[tuple[ol.Var, ol.Array]]) -> None:
        self.outputs = list(outputs)
        """The shape and dtype of each of the op's outputs."""
        self._known = known

    def constant(self, x: ol.Var) -> ol.Array | None:
        """The value of one of the op's inputs, if it is fixed in the exported model. A parameter is not."""
        return next((value for var, value in self._known if var is x), None)

    def node(
        self,
        op_type: str,
        /,
        *inputs: Any,
        out: ol.Spec | Sequence[ol.Spec] | None = None,
        domain: str = "",
        **attrs: Any,
    ) -> Any:
        """Add an ONNX node, and return its output. `out` is that output's spec, by default the op's own, or a list.

        An input is a variable, an array, None to skip it, or a list of sizes, which becomes an int64 vector.
        """
        if out is None:
            out = self.outputs[0] if len(self.outputs) == 1 else self.outputs
        return node(op_type, *inputs, out=out, domain=domain, **attrs)


def node(op_type: str, /, *inputs: Any, out: ol.Spec | Sequence[ol.Spec], domain: str = "", **attrs: Any) -> Any:
    block, given = ol.op("core.dim_value")(value=0).block, list(inputs)  # the block that is being traced
    while given and given[-1] is None:
        given.pop()
    names = [_lifted(block, value).name for value in given if value is not None]
    fields = {"op_type": op_type, "domain": domain, "given": [value is not None for value in given], "attrs": attrs}
    outputs = _appended(block, NODE, names, [out] if isinstance(out, ol.Spec) else out, fields)
    return outputs[0] if isinstance(out, ol.Spec) else outputs


def _lifted(block: ol.BlockDesc, value: Any) -> ol.Var:
    if isinstance(value, list | tuple):
        return _appended(block, SIZES, [], [ol.Spec([len(value)], "int64")], {"sizes": tuple(value)})[0]
    return value if isinstance(value, ol.Var) and value.block is block else ol.op("core.identity")(value)


def _appended(
    block: ol.BlockDesc, type: str, inputs: Sequence[str], specs: Sequence[ol.Spec], attrs: Mapping[str, Any]
) -> list[ol.Var]:
    """No plugin defines these ops, so they bypass the checks of `BlockDesc.append`."""
    names = [block.fresh_name() for _ in specs]
    block.vars.update((name, ol.VarDesc(name, spec)) for name, spec in zip(names, specs, strict=True))
    block.ops.append(ol.OpDesc(type, {"inputs": inputs}, {"outputs": names}, attrs))
    return [ol.Var(block, name) for name in names]
