"""One op of a Paddle program as its converter sees it, and the table of converters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import oploom as ol
import oploom_math as xp
from oploom.dtypes import computed_in
from oploom_math.folding import Folder

from . import _proto

Values: TypeAlias = dict[str, ol.Var]
Results: TypeAlias = ol.Var | Mapping[str, ol.Var | Sequence[ol.Var]]
"""What a converter returns: the value of the slot `Out`, or values by slot."""

T = TypeVar("T")
_REQUIRED: Any = object()
_COPYING = ("cast", "shape", "lookup_table", "lookup_table_v2")


@dataclass
class Node:
    op: Any
    values: Values
    folder: Folder
    run_block: Callable[[int, Values], Values]
    later: Iterable[Any]
    """The ops that follow it in its block."""
    wide: bool
    """Whether float16 inputs are read as float32."""

    def names(self, slot: str, *, output: bool = False) -> list[str]:
        return [name for s in (self.op.outputs if output else self.op.inputs) if s.name == slot for name in s.vars]

    def inputs(self, slot: str) -> list[ol.Var]:
        return [self._value(name) for name in self.names(slot)]

    def get(self, slot: str) -> ol.Var | None:
        return next(iter(self.inputs(slot)), None)

    def __getitem__(self, slot: str) -> ol.Var:
        if (var := self.get(slot)) is None:
            raise ol.OploomError(f"it lacks the input {slot}")
        return var

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """Paddle leaves out many attributes that have their default values."""
        for attr in self.op.attrs:
            if attr.name == name:
                value = _proto.attr_value(attr)
                if isinstance(value, _proto.VarName):
                    held = self._known([value], name)
                    return held[0] if len(held) == 1 else held
                return self._known(value, name) if attr.vars else value
        if default is _REQUIRED:
            raise ol.OploomError(f"it lacks the attribute {name}")
        return default

    def per_axis(self, name: str, count: int, default: int) -> list[Any]:
        """An attribute with one entry for each of `count` axes."""
        if not isinstance(values := self.attr(name, []) or [default] * count, list) or len(values) != count:
            raise ol.OploomError(f"its {name} must have {count} entries, got {values}")
        return values

    def choice(self, name: str, options: Mapping[Any, T], default: Any = _REQUIRED) -> T:
        if isinstance(chosen := self.attr(name, default), list) or chosen not in options:
            raise ol.OploomError(f"its {name} must be one of {', '.join(map(repr, options))}; got {chosen!r}")
        return options[chosen]

    def sizes(self, attr: str, *slots: str, default: Any = _REQUIRED) -> list[Any]:
        """Numbers and symbols from the first of the input slots that is filled, or else from the attribute."""
        for slot in slots:
            if names := self.names(slot):
                return self._known(names, slot)
        value = self.attr(attr, default)
        return list(value) if isinstance(value, list | tuple) else [value]

    def _value(self, name: str) -> ol.Var:
        if name not in self.values:
            raise ol.OploomError(f"it reads {name!r}, which no earlier op computes in inference")
        value = self.values[name]
        is_copied = self.op.type in _COPYING
        return xp.astype(value, computed_in(value)) if self.wide and not is_copied else value

    def _known(self, names: Sequence[str], what: str) -> list[Any]:
        found: list[Any] = []
        for name in names:
            known = self.folder.known(self._value(name))
            values = [None] if known is None else known.ravel().tolist()
            if not all(isinstance(value, int | float | ol.dims.Symbol) for value in values):
                raise ol.OploomError(f"its {what}, {name!r}, must be whole-number arithmetic on shapes and constants")
            found += values
        return found


Converter: TypeAlias = Callable[[Node], Results]
CONVERTERS: dict[str, Converter] = {}


def converts(*types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(types, converter))
        return converter

    return register
