"""Which of a run's arrays its kernels use where they are, and which through a fixed copy in the workspace.

A graph holds addresses. State and weights stay put, so it holds theirs. An argument that has moved lately, as a batch
does, and each new result get a place in the workspace. If those copies would cost more than a graph saves, there is no
graph, and only NumPy arrays are copied.
"""

from collections.abc import Sequence
from typing import Any

from .._kernels import aligned

_SETTLED_AFTER = 64  # runs at one address
_BYTES_PER_LAUNCH = 6 << 20  # what a card copies in the time that Python takes to launch a kernel

ON_HOST = -1


class Bindings:
    """For one plan on one workspace. `sizes` are in bytes, for the arguments and then the new results."""

    def __init__(self, sizes: Sequence[int], donated: Sequence[int], arena_bytes: int, replayed: int) -> None:
        self._sizes, self._donated, self._arena_bytes, self._replayed = sizes, donated, arena_bytes, replayed
        self._runs = 0
        self._moved_at: dict[int, int] = {}
        self._unsettled: list[int] | None = None
        self._workspace = 0
        self.addresses: list[int] | None = None
        self.staged: dict[int, int] = {}
        """For each array that is copied, its offset from the start of the arena."""
        self.nbytes = arena_bytes
        self.graphs: dict[Any, Any] | None = None

    def bind(self, addresses: list[int]) -> None:
        """Take the next run's arguments. Any graph that no longer fits them is dropped."""
        self._runs += 1
        first = self.addresses is None
        for position, (new, old) in enumerate(zip(addresses, self.addresses or addresses, strict=True)):
            if new != old or new == ON_HOST:
                self._moved_at[position] = self._runs
        self.addresses = addresses
        self._moved_at = {p: run for p, run in self._moved_at.items() if self._runs - run < _SETTLED_AFTER}
        on_host = [position for position in self._moved_at if addresses[position] == ON_HOST]
        if (unsettled := [*sorted(self._moved_at), ON_HOST, *sorted(on_host)]) == self._unsettled:
            return
        self._unsettled = None if first else unsettled
        moving = [position for position in self._moved_at if position not in on_host]
        extra = [*moving, *range(len(addresses), len(self._sizes))]
        copies = extra + [position for position in moving if position in self._donated]
        cost = sum(1 + self._sizes[position] / _BYTES_PER_LAUNCH for position in copies)
        self.graphs = {} if cost < self._replayed and not first else None
        self.staged, self.nbytes = {}, self._arena_bytes
        for position in on_host if self.graphs is None else on_host + extra:
            self.staged[position] = self.nbytes
            self.nbytes += aligned(self._sizes[position])

    def use(self, workspace: int) -> None:
        """The workspace moves when some plan needs a larger one."""
        if workspace != self._workspace and self.graphs:
            self.graphs.clear()
        self._workspace = workspace
