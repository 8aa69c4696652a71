"""Noticing that something which a trace has read from outside its arguments has changed."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Collection, Iterable, Iterator

from ._reachable import Guard, Place, Search


class _Snapshot:
    def __init__(self, guards: dict[Place, Guard], written: Collection[Place] = ()) -> None:
        """`written` are the places that the trace itself changed, such as a log or a counter."""
        self.guards, self.written = guards, written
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
_last_writers: weakref.WeakValueDictionary[Place, _Snapshot] = weakref.WeakValueDictionary()


def _after_other_traces(snapshot: _Snapshot) -> _Snapshot:
    """With what they have since written to the same places, or two traces with one log would outdate each other."""
    writers = {place: _last_writers.get(place) for place in snapshot.written}
    later = {place: writer.guards[place] for place, writer in writers.items() if writer is not None}
    return _Snapshot(snapshot.guards | later, snapshot.written)


class Watch:
    """Over all that some functions, ops or blocks can reach: closures, globals, attributes, and arrays' contents."""

    def __init__(self, *roots: object) -> None:
        self._roots, self._snapshot, self._revision = {id(root): root for root in roots}, _NOTHING, 0
        self.compares_types = False
        """As the search found, at the last `reading`."""

    def revision(self) -> int:
        """A number that grows when any of it has changed since the last `reading`."""
        if (snapshot := self._snapshot).guards and not snapshot.holds():
            if snapshot.written and (later := _after_other_traces(snapshot)).holds():
                self._snapshot = later
            else:
                self._revision, self._snapshot = self._revision + 1, _NOTHING
        return self._revision

    def add(self, roots: Iterable[object]) -> None:
        self._roots = self._roots | {id(root): root for root in roots}

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A context in which something is derived from the roots."""
        self.revision()
        search = Search(list(self._roots.values()))
        before, earlier, self.compares_types = search.guards, self._snapshot.written, search.compares_types
        yield
        after = Search(list(self._roots.values())).guards
        written = {place for place, old in before.items() if place in after and not old.agrees(after[place])}
        self._snapshot = _Snapshot(after, written.union(after.keys() & earlier))
        _last_writers.update(dict.fromkeys(written, self._snapshot))
