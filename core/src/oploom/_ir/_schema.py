"""An op's slots and attributes, read from the signature of the function that defines it."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from .._base import OploomError, suggest
from . import _attrs

GRAD = "@GRAD"
_SHAPE_ONLY, _INDEX = "shape only", "index"
T = TypeVar("T")

ShapeOnly: TypeAlias = Annotated[T, _SHAPE_ONLY]
"""Annotates an input whose shape and dtype matter but whose values do not. It keeps no buffer alive."""

Index: TypeAlias = Annotated[T, _INDEX]
"""Annotates an input such as indices or labels. A Python number given for it does not take the other inputs' dtype."""


def slot_name(parameter: str) -> str:
    """Python cannot spell `out@GRAD`, so a parameter named `out_grad` stands for that slot."""
    return parameter.removesuffix("_grad") + GRAD if parameter.endswith("_grad") else parameter


@dataclass(frozen=True)
class Slot:
    """A named port of an op. It holds one variable, or any number if `many`, or perhaps none if `optional`."""

    name: str
    many: bool = False
    optional: bool = False
    shape_only: bool = False
    _starred: bool = False
    _index: bool = False

    def __str__(self) -> str:
        return "*" * self.many + self.name + "=None" * self.optional


def packed(slot: Slot, values: Sequence[Any]) -> Any:
    """The slot's values as its function sees them."""
    return tuple(values) if slot.many else (values[0] if values else None)


class Schema:
    """Positional parameters are input slots, and keyword-only parameters are attributes."""

    def __init__(self, function: Callable[..., Any], outputs: Sequence[str]) -> None:
        self.signature = inspect.signature(function)
        self.inputs: list[Slot] = []
        self.outputs = [Slot(slot_name(name.lstrip("*")), many=name.startswith("*")) for name in outputs]
        self.attrs: dict[str, inspect.Parameter] = {}
        self._parameters: list[str] = []
        hints = typing.get_type_hints(function, include_extras=True)
        for name, parameter in self.signature.parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind is parameter.VAR_KEYWORD:
                raise OploomError(f"{function.__name__} cannot take **{name}: name each attribute after a `*`")
            if parameter.kind is parameter.KEYWORD_ONLY:
                self.attrs[name] = parameter.replace(annotation=hint)
            else:
                self.inputs.append(_input_slot(function, parameter, hint))
                self._parameters.append(name)
        self._input_names, self._output_names = ({slot.name for slot in side} for side in (self.inputs, self.outputs))
        self._starred = any(slot._starred for slot in self.inputs)
        names = [slot.name for slot in self.inputs + self.outputs] + list(self.attrs)
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise OploomError(f"{function.__name__} uses {repeated[0]!r} for more than one input, output or attribute")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
        """Sort a Python call's arguments into slots and attributes."""
        attrs = {name: value for name, value in kwargs.items() if name not in self._parameters}
        try:
            if len(attrs) == len(kwargs) and len(args) <= len(self.inputs) and not self._starred:  # the usual call
                given = dict(zip(self._parameters, args, strict=False))
            else:
                given = self.signature.bind_partial(*args, **{k: kwargs[k] for k in kwargs.keys() - attrs}).arguments
        except TypeError as error:
            hint = f"; pass attributes by keyword ({', '.join(self.attrs)})" if self.attrs else ""
            raise OploomError(f"{error}: the inputs are ({', '.join(self._parameters)}){hint}") from None
        inputs = {}
        for slot, parameter in zip(self.inputs, self._parameters, strict=True):
            value = given.get(parameter)
            if slot.many and not isinstance(value, tuple | list | None):
                raise OploomError(f"the input {parameter!r} takes a list of arrays, got {type(value).__name__}")
            inputs[slot.name] = [] if value is None else list(value) if slot.many else [value]
        return inputs, attrs

    def check_inputs(self, inputs: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
        _check_slot_names(inputs, self._input_names, "input")
        checked: dict[str, Sequence[str]] = {}
        for slot in self.inputs:
            count = len(checked.setdefault(slot.name, inputs.get(slot.name, ())))
            if not slot.many and count != 1 and not (slot.optional and count == 0):
                raise OploomError(f"the input {slot.name!r} takes one variable, got {count or 'none'}")
        return checked

    def check_outputs(self, outputs: Mapping[str, Sequence[str]]) -> None:
        _check_slot_names(outputs, self._output_names, "output")

    def check_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute, checked and with defaults filled in."""
        if unknown := attrs.keys() - self.attrs.keys():
            raise OploomError(f"unknown attribute {min(unknown)!r}. {suggest(min(unknown), self.attrs)}")
        result = {}
        for name, parameter in self.attrs.items():
            value = attrs.get(name, parameter.default)
            if value is parameter.empty:
                raise OploomError(f"the attribute {name!r} is required")
            try:
                result[name] = _attrs.checked(value, parameter.annotation)
            except TypeError:
                hint = "; it cannot be traced, so close over it or use functools.partial" * hasattr(value, "block")
                expected = _attrs.describe(parameter.annotation)
                raise OploomError(f"the attribute {name!r} must be {expected}, got {value!r}{hint}") from None
        return result

    def arguments(self, inputs: Mapping[str, Sequence[Any]]) -> list[Any]:
        args: list[Any] = []
        for slot in self.inputs:
            values = inputs.get(slot.name, ())
            args.extend(values if slot._starred else [packed(slot, values)])
        return args

    def call(
        self, function: Callable[..., Any], inputs: Mapping[str, Sequence[Any]], attrs: Mapping[str, Any]
    ) -> dict[str, tuple[Any, ...]]:
        """Call a function that has this signature, and sort what it returns into the output slots."""
        returned = function(*self.arguments(inputs), **attrs)
        if not self.outputs:
            return {}
        results = [returned] if len(self.outputs) == 1 else returned
        if (
            not isinstance(results, tuple | list)
            or len(results) != len(self.outputs)
            or any(isinstance(r, tuple | list) != slot.many for r, slot in zip(results, self.outputs, strict=True))
            or any(result is None for result in results)
        ):
            declared = tuple(map(str, self.outputs))
            raise OploomError(
                f"the op declares outputs={declared}, but its function returned {returned!r}. "
                "Name each output in `outputs=`; '*name' declares a list."
            )
        return {slot.name: tuple(r) if slot.many else (r,) for slot, r in zip(self.outputs, results, strict=True)}

    def returned(self, outputs: Mapping[str, Sequence[Any]]) -> Any:
        """The output slots' values as a Python call returns them."""
        results = tuple(packed(slot, outputs[slot.name]) for slot in self.outputs)
        return results[0] if len(results) == 1 else results


def _check_slot_names(given: Mapping[str, Any], known: set[str], role: str) -> None:
    for name in given:
        if name not in known:
            raise OploomError(f"unknown {role} slot {name!r}. {suggest(name, known)}")


def _input_slot(function: Callable[..., Any], parameter: inspect.Parameter, hint: Any) -> Slot:
    marks = getattr(hint, "__metadata__", ())
    starred = parameter.kind is parameter.VAR_POSITIONAL
    many = starred or typing.get_origin(hint.__origin__ if marks else hint) in (Sequence, list, tuple)
    if parameter.default is not parameter.empty and parameter.default is not None and not many:
        raise OploomError(
            f"{function.__name__}: {parameter.name!r} is positional, so it is an input and can only default to None. "
            "To make it an attribute, put it after a `*`."
        )
    return Slot(
        slot_name(parameter.name), many, parameter.default is None, _SHAPE_ONLY in marks, starred, _INDEX in marks
    )
