"""The definition of an op, which is also the Python function that applies it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _attrs, _limits, _registry, _selection, _tracing
from ._block import BlockDesc
from ._descs import OpDesc
from ._errors import OploomError, located, user_line
from ._isolation import isolated
from ._op_types import P, R_co, Typed
from ._pickling import global_name
from ._reachable import Search, Watchable
from ._schema import Schema
from ._spec import UNKNOWN, DType, Spec, as_array
from ._symbol import Symbol, is_data_size
from ._var import Var, is_weak
from ._watching import Watch

if TYPE_CHECKING:
    from ._operator import OperatorBase

Samples: TypeAlias = "Callable[[np.random.Generator], Iterable[tuple[Any, ...]]]"
_KEPT = 512


class Op(Typed[P, R_co], Watchable):
    """An op, as made by `composite`, `kernel` or `structural`.

    Calling it while a function is traced adds it to the program. Calling it on arrays runs it at once, on `numpy`.
    `inputs` and `outputs` are its slots. `pure`, `expansion`, `samples` and `reference` are as they were declared.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        schema: Schema,
        operator: type[OperatorBase],
        shape_rule: Callable[..., Any] | None,
        *,
        kernel: Callable[..., Any] | None = None,
        dtypes: frozenset[DType] | None = None,
        expansion: Callable[..., Any] | None = None,
        grad: Any = None,
        order: int | None = None,
        pure: bool = True,
        skip_checks: Mapping[str, str] | None = None,
        samples: Samples | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = self.__name__ = name
        self.inputs, self.outputs = tuple(schema.inputs), tuple(schema.outputs)
        self.pure, self.expansion, self.samples, self.reference = pure, expansion, samples, reference
        self._function, self._schema, self._operator, self._shape_rule = function, schema, operator, shape_rule
        self._kernel, self._dtypes, self._grad, self._order = kernel, dtypes, grad, order
        self._skip_checks = skip_checks or {}
        self._type: str | None = None
        self._expansions: dict[Hashable, tuple[BlockDesc, dict[str, tuple[Spec, ...]]]] = {}
        self._signatures: dict[Hashable, tuple[dict[str, Any], dict[str, tuple[Spec, ...]]]] = {}
        self._watch, self._cached_at = Watch(self), 0

    @property
    def type(self) -> str:
        """`plugin.name`, or `local.name` for an op that no plugin registers."""
        return self._type or _registry.assign_type(self)

    def __repr__(self) -> str:
        return f"<op {self.type}>"

    def __reduce__(self) -> Any:
        """An op is pickled by name, as a function is, and is its own copy."""
        return global_name(self) if self._is_local else (_registry.op, (self.type,))

    def arguments(self, inputs: Mapping[str, Sequence[Any]]) -> list[Any]:
        """The values in each input slot, as the positional arguments of a function with this op's signature."""
        return self._schema.arguments(inputs)

    @property
    def _is_local(self) -> bool:
        return self.type.startswith("local.")

    def _watched(self, search: Search) -> None:
        """A kernel is left out, as it reads its values in each run."""
        if self._is_local:
            search.enter(self.expansion, self._shape_rule, self._grad)

    def _revision(self) -> int:
        """It grows when a local op closes over a value that has changed. What was derived before is then dropped."""
        if (revision := self._watch.revision()) != self._cached_at:
            self._expansions, self._signatures, self._cached_at = {}, {}, revision
        return revision

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return self._watch.reading() if self._is_local else contextlib.nullcontext()

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            inputs, attrs = self._schema.bind(args, kwargs)
        except OploomError as error:
            raise located(error, self.type, user_line()) from None
        trace = _tracing.current()
        outputs = self._run(inputs, attrs) if trace is None else self._add(trace, inputs, attrs)
        return self._schema.returned(outputs)

    def _infer(self, inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]) -> dict[str, tuple[Spec, ...]]:
        """The specs in each output slot."""
        if self._shape_rule is None:
            return self._expand(inputs, attrs)[1]
        with self._reading():
            outputs = self._schema.call(self._shape_rule, inputs, attrs)
        for spec in (spec for specs in outputs.values() for spec in specs):
            if not isinstance(spec, Spec) or any(dim is UNKNOWN for dim in spec.shape):
                raise OploomError(f"a shape rule must return Specs whose sizes follow from its inputs, got {spec!r}")
            _limits.check_spec(spec)
        return outputs

    def _checked(
        self, inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, tuple[Spec, ...]]]:
        """The checked attributes and the outputs' specs. Each pass of a compiler asks again, so they are kept."""
        plain = not attrs or not any(isinstance(v, np.ndarray | BlockDesc) for v in _attrs.leaves([*attrs.values()]))
        key = (*map(tuple, inputs.values()), _attrs.key(attrs) if attrs else ()) if plain else None
        self._revision()
        if (known := self._signatures.get(key)) is not None:
            return known
        checked = self._schema.check_attrs(attrs)
        outputs = self._infer(inputs, checked)
        found = {name for specs in outputs.values() for spec in specs for name in spec.symbols}
        if plain and (not found or found <= _given_symbols(inputs, attrs)):  # Each use needs new symbols of its own.
            if len(self._signatures) >= _KEPT:
                self._signatures.clear()
            self._signatures[key] = checked, outputs
        return checked, outputs

    def expand(self, inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]) -> BlockDesc:
        """The op as other ops: a shared block whose arguments and results are its inputs and outputs, in order."""
        _limits.check_stack()
        block, outputs = self._expand(inputs, attrs)
        if self._shape_rule is not None and not any(block.spec(name).symbols for name in block.results):
            declared = self._infer(inputs, attrs)
            if declared != outputs and not any(spec.symbols for specs in declared.values() for spec in specs):
                raise OploomError(f"the shape rule of {self.type} gives {declared}, but its expansion gives {outputs}")
        return block

    def _expand(
        self, inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]
    ) -> tuple[BlockDesc, dict[str, tuple[Spec, ...]]]:
        if self.expansion is None:
            raise OploomError(f"{self.type} has no expansion")
        key = tuple(tuple(inputs[slot.name]) for slot in self.inputs), _attrs.key(attrs), _selection.current()
        self._revision()
        if (known := self._expansions.get(key)) is not None:
            return known
        block = BlockDesc()
        with self._reading(), _tracing.Trace(block, "op") as trace:
            args = {s.name: [Var(block, block.add_arg(spec)) for spec in inputs[s.name]] for s in self.inputs}
            returned = self._schema.call(self.expansion, args, attrs)
            outputs = {slot: [trace.lift(value) for value in values] for slot, values in returned.items()}
        expansion = (
            block.prune(var.name for held in outputs.values() for var in held),
            {slot: tuple(var.spec for var in held) for slot, held in outputs.items()},
        )
        if own_sizes := set(filter(is_data_size, block.symbols())) - _given_symbols(inputs, attrs):
            if any(own_sizes & block.spec(name).symbols for name in expansion[0].results):
                raise OploomError("a composite's output shape cannot depend on the data; make it a plain function")
            return expansion  # Each use needs symbols of its own.
        if len(self._expansions) >= _KEPT:
            self._expansions.clear()
        self._expansions[key] = expansion
        return expansion

    def _add(self, trace: _tracing.Trace, inputs: dict[str, list[Any]], attrs: dict[str, Any]) -> dict[str, list[Var]]:
        try:
            if not self.pure and (trace.role in ("op", "loop") or trace.parent is not None):
                raise OploomError("an impure op cannot be inside a composite or a block: gradients run those again")
            operands = [value for slot in self.inputs if not slot._index for value in inputs[slot.name]]
            promoted = iter(trace.lift_operands(operands))
            names = {
                slot.name: [(trace.lift(value) if slot._index else next(promoted)).name for value in inputs[slot.name]]
                for slot in self.inputs
            }
        except OploomError as error:
            raise located(error, self.type, user_line()) from None
        op = trace.block.append(OpDesc(self.type, names, {}, attrs))
        return {slot: [Var(trace.block, name) for name in held] for slot, held in op.outputs.items()}

    @isolated
    def _run(self, inputs: dict[str, list[Any]], attrs: dict[str, Any]) -> dict[str, list[Any]]:
        from ._device import NUMPY
        from ._staging import make_plan

        block, arrays = BlockDesc(), []

        def feed(value: Any) -> Any:
            if is_weak(value) or isinstance(value, Var):
                return value
            try:
                arrays.append(as_array(value))
            except OploomError as error:
                raise located(error, self.type, user_line()) from None
            return Var(block, block.add_arg(Spec.of(arrays[-1])))

        with _tracing.Trace(block) as trace:
            outputs = self._add(trace, {slot: list(map(feed, values)) for slot, values in inputs.items()}, attrs)
        block.results = [var.name for held in outputs.values() for var in held]
        results = iter(make_plan(NUMPY, block)(arrays))
        return {slot: [next(results) for _ in held] for slot, held in outputs.items()}


def _given_symbols(inputs: Mapping[str, Sequence[Spec]], attrs: Mapping[str, Any]) -> set[str]:
    in_attrs = (value.names for value in _attrs.leaves([*attrs.values()]) if isinstance(value, Symbol))
    return set[str]().union(*(spec.symbols for specs in inputs.values() for spec in specs), *in_attrs)


AnyOp: TypeAlias = Op[..., Any]
