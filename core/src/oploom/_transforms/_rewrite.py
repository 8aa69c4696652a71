"""Transforming a program, op by op."""

from collections.abc import Callable, Sequence
from typing import Any

from .._autodiff import expanded
from .._base import OploomError, isolated, located
from .._ir import BlockDesc, OpDesc, Replacement, _registry, _rewriter, alone, owned_blocks, rewritten, with_blocks
from .._plugins import namespace
from .._tracing import ProgramDesc, Trace, Var, active_trace
from .._types import Spec
from ..tree import flatten


@isolated
def rewrite(program: ProgramDesc, rule: Callable[..., Any], *, expand: bool = False) -> ProgramDesc:
    """A copy in which `rule(op, *inputs)` has replaced some ops, in loops and branches too.

    The rule is given an `OpDesc`, and variables as that op's own function takes them. It returns what the op would, in
    the same shapes and dtypes, or None to keep the op. With `expand`, a composite that it keeps is opened, and the rule
    sees the ops inside; a `grad=` that it has still decides its gradient. Variables keep their names.
    """
    if not isinstance(program, ProgramDesc) or not callable(rule):
        raise OploomError(f"rewrite takes a ProgramDesc and a function, got {type(program).__name__} and {rule!r}")

    def applied(block: BlockDesc, op: OpDesc) -> Replacement:
        if op.type == "core.with_gradient":
            return None
        definition = _registry.op(op.type)
        inputs = definition.arguments({slot: [Var(block, name) for name in held] for slot, held in op.inputs.items()})
        # Only the main block can declare state, or draw without a key.
        with active_trace("rewrite") if block is copy.block else Trace(block, "op") as trace:
            if (returned := rule(op, *inputs)) is not None:
                return _fitted(trace, op, flatten(returned)[0])
        if expand and _can_open(block, op):
            return expanded(block, op, applied)
        return with_blocks(op, lambda inner: rewritten(inner, applied).prune()) if owned_blocks(op) else None

    copy = program.clone()
    with copy.edit():
        _rewriter.rewrite(copy.block, applied)
    return copy


def _can_open(block: BlockDesc, op: OpDesc) -> bool:
    """An op with a shape rule of its own may choose its expansion by sizes, and so must wait for them."""
    definition, single = _registry.op(op.type), alone(block, op)
    waits = definition._shape_rule is not None and any(var.spec.symbols for var in single.vars.values())
    return definition.expansion is not None and not waits and not op.type.startswith("core.")


def _fitted(trace: Trace, op: OpDesc, returned: Sequence[Any]) -> list[str]:
    block, values = trace.block, list(map(trace.lift, returned))
    source = block if op.outputs else alone(block, op)
    specs = list(map(source.spec, op.output_vars or source.results))
    try:
        Spec.check_all(specs, [value.spec for value in values], "what the rule returns")
    except ValueError as error:
        raise located(error, block.describe(op), op.origin) from None
    pairs = zip(values, specs, strict=True)
    return [(x if x.spec == spec else namespace().reshape(x, spec.shape)).name for x, spec in pairs]
