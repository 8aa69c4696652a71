"""Running one op on arrays, at once."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._base import OploomError, isolated, located, user_line
from .._ir import BlockDesc, OpDef
from .._tracing import Trace, Var, is_weak
from .._types import Spec, as_array
from ._device import NUMPY, make_plan


@isolated
def run_eagerly(op: OpDef, inputs: Mapping[str, Sequence[Any]], attrs: Mapping[str, Any]) -> dict[str, list[Any]]:
    block, arrays = BlockDesc(), []

    def feed(value: Any) -> Any:
        if is_weak(value) or isinstance(value, Var):
            return value
        try:
            arrays.append(as_array(value))
        except OploomError as error:
            raise located(error, op.type, user_line()) from None
        return Var(block, block.add_arg(Spec.of(arrays[-1])))

    with Trace(block) as trace:
        outputs = trace.add(op, {slot: list(map(feed, values)) for slot, values in inputs.items()}, attrs)
    block.results = [var.name for held in outputs.values() for var in held]
    results = iter(make_plan(NUMPY, block)(arrays))
    return {
        slot: [next(results).item() if var.weak else next(results) for var in held] for slot, held in outputs.items()
    }
