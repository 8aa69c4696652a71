"""Where variables' values live."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NoReturn

import numpy as np

from .._base import OploomError, PerProcess, Task, UnknownName, between_forks, suggest
from .._types import Array, as_array, is_frozen, is_remote
from .._watching import Search, Watchable
from ._misspellings import check_spelling

_NO_LOCK = contextlib.nullcontext()


class _Runs:
    """The runs on one family of scopes. One that updates holds `lock` throughout, and others only as they start."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.reading: set[int] = set()


def _forbid_use(scope: Scope, *_: object) -> None:
    def refuse() -> NoReturn:
        raise OploomError(
            f"this process was forked while another thread's run, of over {UPDATE.patience:g} s, was updating the "
            "scope, so it may have only a part of that update. Fork between runs, or spawn the worker."
        )

    scope._runs.make = refuse


UPDATE = Task(30.0, _forbid_use)


class Scope(MutableMapping[str, Array], Watchable):
    """Arrays by name. A name that is missing here is looked up in the parent; assignment is always local.

    An array that you put in or take out stays yours: later runs never write to it. State stays on the device that
    last used it until it is read, which gives a NumPy array. A mistyped name is refused, at the latest by the next run.

    Threads may share a scope. Runs that update it, or any scope with the same root, take turns. Other runs go side by
    side, and each sees the whole state as one update left it.
    """

    def __init__(self, values: Mapping[str, Any] | None = None, *, parent: Scope | None = None) -> None:
        self._parent = parent
        self._values: dict[str, Array] = {}
        self._unshared: set[str] = set()  # arrays that nobody else has seen, which a run may update in place
        self._initial: dict[str, list[Array]] = {}  # for state that a program brought, what it started as
        self._runs: PerProcess[_Runs] = PerProcess(_Runs) if parent is None else parent._runs
        self._unchecked: set[str] = set()  # names that have been assigned since the last run
        self.update(values._snapshot() if isinstance(values, Scope) else values or {})
        if isinstance(values, Scope):
            self._unchecked = set(values._unchecked)

    @property
    def parent(self) -> Scope | None:
        return self._parent

    def __getitem__(self, name: str) -> Array:
        holder = self._holder(name)
        if (value := holder._values.get(name)) is None:
            raise UnknownName(f"the scope has no {name!r}. {suggest(str(name), self)}")
        if not self._runs.made:  # No executor has used it, as with the scopes of operators.
            return value if type(value) is np.ndarray else as_array(value)
        with self._runs.get().lock:
            if type(value := holder._values[name]) is not np.ndarray:
                value = holder._values[name] = as_array(value)  # It moves to the host, or writes to it would be lost.
            holder._unshared.discard(name)
            return value

    def __setitem__(self, name: str, value: Any) -> None:
        if not (is_remote(value) and isinstance(value.dtype, np.dtype)) and is_frozen(value := as_array(value)):
            value = value.view()  # Only a program's own initial state is compiled into its plans.
        if self._runs.made and name not in self:
            check_spelling({name: value}, {known: self._held(known) for known in self._brought()})
        with self._runs.get().lock if self._runs.made else _NO_LOCK:
            self._unshared.discard(name)
            self._initial.pop(name, None)
            self._values[name] = value
            self._unchecked.add(name)

    def update(self, values: Any = (), /, **named: Any) -> None:
        """Other threads' runs, and a process that is forked meanwhile, see all of the new values or none."""
        if not self._runs.made:
            return super().update(values, **named)
        values = dict(values, **named)  # Reading another scope takes its lock.
        with self._runs.get().lock:
            return between_forks(UPDATE, MutableMapping.update, self, values)

    def __delitem__(self, name: str) -> None:
        with self._runs.get().lock if self._runs.made else _NO_LOCK:
            self._unshared.discard(name)
            self._initial.pop(name, None)
            self._unchecked.discard(name)
            del self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or (self._parent is not None and name in self._parent)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._values, *(self._parent or ())]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Scope({', '.join(self)})"

    def __reduce__(self) -> Any:
        """A copy shares no bookkeeping, and never writes to the arrays that it starts with."""
        with self._runs.get().lock:
            values = {name: self[name] for name in self._values}
            return functools.partial(Scope, parent=self._parent), (values,), {"_unchecked": set(self._unchecked)}

    def _watched(self, search: Search) -> None:
        search.enter(self._values, self._parent)

    def _brought(self) -> list[str]:
        """The names that are known to be programs' state."""
        own = [name for name in self._values if name not in self._unchecked]
        return own if self._parent is None else own + self._parent._brought()

    def _check_spelling(self, state: Mapping[str, Array]) -> None:
        """Refuse what was assigned under a mistyped name, now that there is a program to compare it with."""
        with self._runs.get().lock:
            assigned = {name: self._values[name] for name in self._unchecked}
            check_spelling(assigned, state, " Delete it from the scope to go on.")
            self._unchecked.clear()
        if self._parent is not None:
            self._parent._check_spelling(state)

    def _held(self, name: str) -> Array:
        """The value, on whichever device it is."""
        return self._holder(name)._values[name]

    def _snapshot(self) -> dict[str, Array]:
        """Every value, as one update left them."""
        with self._runs.get().lock:
            return {name: self[name] for name in self}

    def _holder(self, name: str) -> Scope:
        """The nearest scope that has the name, or else this one."""
        scope: Scope | None = self
        while scope is not None and name not in scope._values:
            scope = scope._parent
        return self if scope is None else scope
