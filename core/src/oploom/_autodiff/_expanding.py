"""Replacing an op by its expansion without changing its gradient, which may be written and not derived."""

from collections.abc import Callable

from .._base import OploomError
from .._ir import BlockDesc, OpDesc, Rule, _registry, alone, inlined
from .._tracing import expansion
from .._types import is_inexact
from ._backward import differentiate


def expanded(
    block: BlockDesc, op: OpDesc, rule: Rule[BlockDesc], prepare: Callable[[BlockDesc], BlockDesc] = lambda block: block
) -> list[str]:
    """Append the op's expansion, passed through a rule, and return what stands for its outputs.

    A written gradient is kept as a block, which passes through `prepare`. If either step fails, the error waits until
    that gradient is asked for.
    """
    values = inlined(block, expansion(block, op), op.input_vars, rule, op.origin)
    if _registry.grad_maker(op.type) is None or not any(is_inexact(block.spec(name)) for name in values):
        return values
    try:
        gradient, wrt = _written_gradient(block, op)
        inputs, attrs = {"values": values, "sources": op.input_vars}, {"gradient": prepare(gradient), "wrt": wrt}
        return block.append(OpDesc("core.with_gradient", inputs, {}, attrs, origin=op.origin)).output_vars
    except OploomError as error:
        reason = {"reason": f"the `grad=` of {op.type} was not kept: {error.args[0]}"}
        refusals = (OpDesc("core.unknown_gradient", {"x": x, "sources": op.input_vars}, {}, reason) for x in values)
        return [block.append(refusal).output_vars[0] for refusal in refusals]


def _written_gradient(block: BlockDesc, op: OpDesc) -> tuple[BlockDesc, tuple[int, ...]]:
    """The block that `core.with_gradient` takes, and the places of the inputs that it gives gradients for."""
    single = alone(block, op)
    inputs, outputs = list(single.args), single.results
    seeds = {name: single.add_arg(single.spec(name)) for name in outputs}
    grads = differentiate(single, list(seeds.items()), inputs)
    single.args, single.ops = [*outputs, *seeds.values(), *inputs], single.ops[1:]
    return single.prune(grads.values()), tuple(map(inputs.index, grads))
