"""Where variables' values live."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from ._spec import Array, as_array


class Scope(MutableMapping[str, Array]):
    """Arrays by name. A name that is missing here is looked up in the parent; assignment is always local.

    An array that you put in or take out stays yours: later runs never write to it.
    """

    def __init__(self, values: Mapping[str, Any] | None = None, *, parent: Scope | None = None) -> None:
        self.parent = parent
        self._values: dict[str, Array] = {}
        self._unshared: set[str] = set()  # arrays that nobody else has seen, which a run may update in place
        self.update(values or {})

    def __getitem__(self, name: str) -> Array:
        holder = self._holder(name)
        holder._unshared.discard(name)
        return holder._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = as_array(value)
        self._unshared.discard(name)

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        self._unshared.discard(name)

    def __contains__(self, name: object) -> bool:
        return name in self._values or (self.parent is not None and name in self.parent)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._values, *(self.parent or ())]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Scope({', '.join(self)})"

    def _holder(self, name: str) -> Scope:
        """The nearest scope that has the name, or else this one."""
        scope: Scope | None = self
        while scope is not None and name not in scope._values:
            scope = scope.parent
        return self if scope is None else scope
