"""A program's initial state, and telling a mistyped name for it from another program's."""

from __future__ import annotations

import difflib
import re
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from ._errors import OploomError, UnknownName, suggest
from ._frozen import frozen, meant
from ._spec import Array, Spec, as_array

_every: weakref.WeakValueDictionary[int, InitialState] = weakref.WeakValueDictionary()


class InitialState(dict[str, Array]):
    """Frozen arrays by name. Assigning copies the value, and refuses a new name, shape or dtype."""

    def __init__(self, values: Mapping[str, Array] | None = None) -> None:
        super().__init__((name, frozen(value)) for name, value in (values or {}).items())
        _every[id(self)] = self

    def _declare(self, name: str, value: Array) -> None:
        super().__setitem__(name, frozen(value))

    def __missing__(self, name: str) -> Array:
        raise UnknownName(f"the program has no state {name!r}. {suggest(str(name), self)}")

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Any = (), /, **named: Any) -> None:
        arrays = {name: as_array(value) for name, value in dict(values, **named).items()}
        for name, array in arrays.items():
            if (wanted := Spec.of(self[name])) != Spec.of(array):
                raise OploomError(f"the state {name!r} is {wanted}, but its value is {Spec.of(array)}")
        for name, array in arrays.items():
            self._declare(name, meant(array))

    def setdefault(self, name: str, default: Any = None) -> Array:
        return self[name]

    def __ior__(self, values: Any) -> Self:  # type: ignore[override, misc]
        self.update(values)
        return self

    def __reduce__(self) -> Any:
        return InitialState, (dict(self),)


def is_declared(name: str) -> bool:
    """Whether any program in this process has state of that name."""
    return any(name in (reference() or ()) for reference in _every.valuerefs())


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """Names that differ only in their numbers are those of other layers."""
    stem = re.sub(r"\d+", "", str(name))
    others = [other for other in known if re.sub(r"\d+", "", other) != stem]
    return next(iter(difflib.get_close_matches(str(name), others, 1, 0.8)), None)


def check_names(given: Collection[str], state: Collection[str], parameters: Iterable[str], advice: str = "") -> None:
    """Values for other programs may be among those given. One that is for none is refused, if it can be a mistake."""
    if not (strays := [name for name in given if name not in state and not is_declared(name)]):
        return
    lacking = [name for name in state if name not in given]
    lacks_a_parameter = not set(lacking).isdisjoint(parameters)
    for name in strays:
        if (near := misspelling_of(name, lacking)) or lacks_a_parameter:
            hint = f"Did you mean {near!r}?" if near else suggest(str(name), lacking)
            raise OploomError(f"a value is given for {name!r}, but no program has state of that name. {hint}{advice}")
