"""Noticing that something which a trace has read from outside its arguments has changed."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterable, Iterator

from ._reachable import ABSENT, Guard, Place, guards_for


class _Snapshot:
    def __init__(self, guards: dict[Place, Guard]) -> None:
        self.guards = guards
        same, equal = ([g for g in guards.values() if g.by_identity == wanted] for wanted in (True, False))
        self._read_same, self._same = [guard.read for guard in same], [guard.value for guard in same]
        self._read_equal, self._equal = [guard.read for guard in equal], [guard.value for guard in equal]

    def holds(self) -> bool:
        """Every call of a compiled function asks, so the loops are C's."""
        try:
            return all(map(operator.is_, map(operator.call, self._read_same), self._same)) and (
                not self._equal or list(map(operator.call, self._read_equal)) == self._equal
            )
        except Exception:  # An emptied cell, say.
            return False


_NOTHING = _Snapshot({})


class Watch:
    """Over all that some functions, ops or blocks can reach: closures, globals, attributes, and arrays' contents."""

    def __init__(self, *roots: object) -> None:
        self._roots, self._snapshot, self._revision = {id(root): root for root in roots}, _NOTHING, 0

    def revision(self) -> int:
        """A number that grows when any of it has changed since the last `reading`."""
        if (snapshot := self._snapshot).guards and not snapshot.holds():
            self._revision, self._snapshot = self._revision + 1, _NOTHING
        return self._revision

    def add(self, roots: Iterable[object]) -> None:
        self._roots = self._roots | {id(root): root for root in roots}

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A context in which something is derived from the roots.

        What it changes, such as a log or a counter, is its output and is not watched. Otherwise two traces could
        outdate each other for ever. What it only sets for the first time is watched.
        """
        self.revision()
        before = guards_for(self._roots.values())
        yield
        after = guards_for(self._roots.values())
        for place, old in before.items():
            if place in after and old.value is not None and old.value is not ABSENT and not old.agrees(after[place]):
                del after[place]
        self._snapshot = _Snapshot(after)
