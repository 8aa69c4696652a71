"""Where variables' values live."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import OploomError
from ._forking import PerProcess
from ._spec import Array, Spec, as_array, is_remote

if TYPE_CHECKING:
    from ._device import Device, Plan

_NO_LOCK = contextlib.nullcontext()


class _Runs:
    """The runs on one family of scopes. One that updates holds `lock` throughout, and others only as they start."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.reading: set[int] = set()


class Scope(MutableMapping[str, Array]):
    """Arrays by name. A name that is missing here is looked up in the parent; assignment is always local.

    An array that you put in or take out stays yours: later runs never write to it. State stays on the device that
    last used it, and reading it gives a NumPy array.

    Threads may share a scope. Runs that update it, or any scope with the same root, take turns. Other runs go side by
    side, and each sees the whole state as one update left it.
    """

    def __init__(self, values: Mapping[str, Any] | None = None, *, parent: Scope | None = None) -> None:
        self.parent = parent
        self._values: dict[str, Array] = {}
        self._unshared: set[str] = set()  # arrays that nobody else has seen, which a run may update in place
        self._initial: dict[str, list[Array]] = {}  # for state that a program brought, what it started as
        self._runs: PerProcess[_Runs] = PerProcess(_Runs) if parent is None else parent._runs
        self.update(values or {})

    def __getitem__(self, name: str) -> Array:
        holder = self._holder(name)
        value = holder._values[name]
        if not self._runs.made:  # No executor has used it, as with the scopes of operators.
            return value if type(value) is np.ndarray else as_array(value)
        with self._runs.get().lock:
            if type(value := holder._values[name]) is not np.ndarray:
                return as_array(value)
            holder._unshared.discard(name)
            return value

    def __setitem__(self, name: str, value: Any) -> None:
        if (
            not (is_remote(value) and isinstance(value.dtype, np.dtype))
            and not (value := as_array(value)).flags.writeable
        ):
            value = value.view()  # A device takes a read-only array that owns its memory for one that never changes.
        with self._runs.get().lock if self._runs.made else _NO_LOCK:
            self._unshared.discard(name)
            self._initial.pop(name, None)
            self._values[name] = value

    def __delitem__(self, name: str) -> None:
        with self._runs.get().lock if self._runs.made else _NO_LOCK:
            self._unshared.discard(name)
            self._initial.pop(name, None)
            del self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or (self.parent is not None and name in self.parent)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._values, *(self.parent or ())]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Scope({', '.join(self)})"

    def _held(self, name: str) -> Array:
        """The value, on whichever device it is."""
        return self._holder(name)._values[name]

    def _run(
        self,
        plan: Plan,
        fed: list[Array],
        names: Iterable[str],
        initial: Mapping[str, Array],
        device: Device,
        updated: Collection[str],
    ) -> list[Array]:
        """Run a plan on `fed` and then the state in `names`. Its last results replace the state in `updated`."""
        runs = self._runs.get()
        if not updated:
            try:
                with runs.lock:
                    runs.reading.add(id(fed))
                    state = self._states(names, initial, device, updated)
                return plan(fed + state)
            finally:
                runs.reading.discard(id(fed))
        with runs.lock:
            for name in updated if runs.reading else ():  # Those runs keep the arrays that they started with.
                self._holder(name)._unshared.discard(name)
            results = plan(fed + self._states(names, initial, device, updated))
            try:
                self._replace(updated, results[-len(updated) :])
            except BaseException:  # Ctrl-C, which must not leave the step half applied
                self._replace(updated, results[-len(updated) :])
                raise
            return results

    def _states(
        self, names: Iterable[str], initial: Mapping[str, Array], device: Device, updated: Container[str]
    ) -> list[Array]:
        """What the last run of the same program left here needs no checks, which would be most of a small step."""
        values, known, own = self._values, self._initial, self._unshared if device.on_host else ()
        return [
            values[name]
            if name in own and name in known and known[name][-1] is initial[name] and type(values[name]) is np.ndarray
            else self._state(name, initial[name], device, overwritten=name in updated)
            for name in names
        ]

    def _state(self, name: str, initial: Array, device: Device, *, overwritten: bool) -> Array:
        """The value for a run. Programs share state by name, but only if they agree on how it starts."""
        holder = self._holder(name)
        if name not in holder._values:
            holder._values[name], holder._initial[name] = initial, [initial]
        value, known = holder._values[name], holder._initial.get(name)
        if value.shape != initial.shape or value.dtype != initial.dtype:
            raise OploomError(f"the state {name!r} is {Spec.of(initial)}, but the scope holds {Spec.of(value)}")
        if known and known[0] is not initial and known[-1] is not initial:
            if not np.array_equal(known[0], initial, equal_nan=True):
                raise OploomError(
                    f"the scope holds {name!r} from another program, whose value for it differs. Give this program "
                    "its own Executor or Scope; or, to use the other's state, pass scope=Scope(executor.scope)."
                )
            known[1:] = [initial]
        if overwritten and name not in holder._unshared:
            # The copy is kept now, so that a plan which works in place changes all of the state or none.
            value = holder._values[name] = device.place(value, copy=True)
            holder._unshared.add(name)
        elif not device.on_host or type(value) is not np.ndarray:
            value = holder._values[name] = device.place(value)
        return value

    def _replace(self, names: Iterable[str], values: Sequence[Array]) -> None:
        for name, value in zip(names, values, strict=True):
            holder = self if name in self._values else self._holder(name)
            holder._values[name] = value
            holder._unshared.add(name)

    def _holder(self, name: str) -> Scope:
        """The nearest scope that has the name, or else this one."""
        scope: Scope | None = self
        while scope is not None and name not in scope._values:
            scope = scope.parent
        return self if scope is None else scope
