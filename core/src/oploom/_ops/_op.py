"""An op as a Python function. A call is traced, or else run at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._base import OploomError, global_name, located, user_line
from .._ir import BlockDesc, Inferred, OpDef, Specs, _registry
from .._plugins import _selection
from .._runtime import run_eagerly
from .._tracing import checked_expansion, current_trace, traced_expansion
from .._types import Spec
from ._op_types import P, R_co, Typed


class Op(Typed[P, R_co], OpDef):
    """An op, as made by `composite`, `kernel` or `structural`.

    Calling it while a function is traced adds it to the program. Calling it on arrays runs it at once, on `numpy`.
    `inputs` and `outputs` are its slots. `pure`, `expansion`, `samples` and `reference` are as they were declared.
    """

    @property
    def type(self) -> str:
        """`plugin.name`, or `local.name` for an op that no plugin registers."""
        return self._type or _registry.assign_type(self)

    def __repr__(self) -> str:
        return f"<op {self.type}>"

    def __reduce__(self) -> Any:
        """An op is pickled by name, as a function is, and is its own copy."""
        return global_name(self) if self._is_local else (op, (self.type,))

    def expand(self, inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]) -> BlockDesc:
        """The op as other ops: a shared block whose arguments and results are its inputs and outputs, in order."""
        return checked_expansion(self, inputs, attrs)

    def _derived_specs(self, inputs: Specs, attrs: Mapping[str, Any]) -> Inferred:
        return traced_expansion(self, inputs, attrs)[1]

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            inputs, attrs = self._schema.bind(args, kwargs)
        except OploomError as error:
            raise located(error, self.type, user_line()) from None
        trace = current_trace()
        outputs = run_eagerly(self, inputs, attrs) if trace is None else trace.add(self, inputs, attrs)
        return self._schema.returned(outputs)


AnyOp: TypeAlias = Op[..., Any]


def op(type: str) -> AnyOp:
    """The op of that type, such as `"activations.softplus"`. Its plugin is loaded if need be."""
    return _registry.selected_op(type, _selection.current())  # type: ignore[return-value]
