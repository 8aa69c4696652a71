"""A program's initial state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from .._base import OploomError, UnknownName, suggest
from .._types import Array, Spec, as_array, chosen, frozen, frozen_together
from ._scope import Scope


class InitialState(dict[str, Array]):
    """Frozen arrays by name. Assigning copies the value, and refuses a new name, shape or dtype."""

    def __init__(self, values: Mapping[str, Array] | None = None) -> None:
        super().__init__((name, frozen(value)) for name, value in (values or {}).items())

    def _declare(self, name: str, value: Array) -> None:
        super().__setitem__(name, frozen(value))

    def __missing__(self, name: str) -> Array:
        raise UnknownName(f"the program has no state {name!r}. {suggest(str(name), self)}")

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Any = (), /, **named: Any) -> None:
        """From a scope or another program's state, it takes the values that are for this one."""
        if isinstance(values, Scope):
            values._check_spelling(self)
        if isinstance(values, Scope | InitialState):
            held = values._snapshot() if isinstance(values, Scope) else values
            values = {name: held[name] for name in self if name in held}
        arrays = {name: as_array(value) for name, value in dict(values, **named).items()}
        for name, array in arrays.items():
            if (wanted := Spec.of(self[name])) != Spec.of(array):
                raise OploomError(f"the state {name!r} is {wanted}, but its value is {Spec.of(array)}")
        for name, array in zip(arrays, frozen_together(list(arrays.values())), strict=True):
            self._declare(name, chosen(array))

    def setdefault(self, name: str, default: Any = None) -> Array:
        return self[name]

    def __ior__(self, values: Any) -> Self:  # type: ignore[override, misc]
        self.update(values)
        return self

    def __reduce__(self) -> Any:
        return InitialState, (dict(self),)
