"""The commands of a plan. Each puts its work on a stream; those that the host decides also wait for the card."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import oploom as ol
from oploom_compiler import Address, index_error

from .._driver import Card, Workspace
from .._kernels import THREADS, Gemm, Source

ZERO, STATUS, ARENA, FIRST_FREE = range(4)
"""Slots. The arguments and results come next, and then the slices that scans move along."""

_MOST_NODES = 50_000
_USUAL_TRIPS = 16


@dataclass
class Run:
    """One run in progress. `graphs` has those captured for these addresses, or is None if they do not stay fixed."""

    card: Card
    stream: Any
    workspace: Workspace
    slots: list[int]
    functions: dict[str, Any]
    sources: Sequence[str]
    graphs: dict[Replay, Any] | None = None

    def resolved(self, addresses: Sequence[Address]) -> list[int]:
        return [self.slots[slot] + offset for slot, offset in addresses]

    def wait(self, flag: Address | None = None) -> bool:
        """Let the card finish, raise if an index was out of range, and give the value at `flag`."""
        words = np.zeros(4, np.int64)
        if self.sources:
            self.card.copy(words.ctypes.data, self.slots[STATUS], 24, self.stream)
        if flag:
            self.card.copy(words.ctypes.data + 24, self.resolved([flag])[0], 1, self.stream)
        self.stream.synchronize()
        ticket, index, bound, value = words.tolist()
        if ticket:
            raise index_error(index, bound, self.sources[ticket - 1])
        return bool(value)


class Command:
    recordable = True
    """Whether a graph can hold it."""

    @property
    def launches(self) -> int:
        return 1

    @property
    def replayed(self) -> int:
        """About how many launches graphs take off the host."""
        return 0

    def __call__(self, run: Run) -> None:
        raise NotImplementedError

    def with_graphs(self) -> Command:
        return self


def run_all(commands: Sequence[Command], run: Run) -> None:
    for command in commands:
        command(run)


@dataclass(eq=False)
class Kernel(Command):
    source: Source
    blocks: int
    addresses: Sequence[Address]

    def __call__(self, run: Run) -> None:
        run.functions[self.source.name]((self.blocks,), (THREADS,), run.resolved(self.addresses), stream=run.stream)


@dataclass(eq=False)
class Multiply(Command):
    gemm: Gemm
    addresses: Sequence[Address]
    tf32: bool

    def __call__(self, run: Run) -> None:
        run.workspace.blas.multiply(self.gemm, run.resolved(self.addresses), run.stream.ptr, tf32=self.tf32)


@dataclass(eq=False)
class Repeat(Command):
    """A scan. Each of `slices` is a slot, where it starts, and how far it moves. A graph holds every step of it."""

    length: int
    slices: Sequence[tuple[int, Address, int]]
    body: Sequence[Command]

    def __post_init__(self) -> None:
        self.recordable = all(command.recordable for command in self.body) and self.launches <= _MOST_NODES

    @property
    def launches(self) -> int:
        return self.length * sum(command.launches for command in self.body)

    def __call__(self, run: Run) -> None:
        for turn in range(self.length):
            for slot, (base, offset), step in self.slices:
                run.slots[slot] = run.slots[base] + offset + turn * step
            run_all(self.body, run)


@dataclass(eq=False)
class Loop(Command):
    """`trip` is the body and then the test again."""

    test: Sequence[Command]
    trip: Sequence[Command]
    flag: Address
    recordable = False

    @property
    def replayed(self) -> int:
        return _USUAL_TRIPS * sum(command.replayed for command in self.trip)

    def __call__(self, run: Run) -> None:
        run_all(self.test, run)
        while run.wait(self.flag):
            run_all(self.trip, run)

    def with_graphs(self) -> Command:
        return Loop(with_graphs(self.test), with_graphs(self.trip), self.flag)


@dataclass(eq=False)
class Choice(Command):
    then: Sequence[Command]
    otherwise: Sequence[Command]
    flag: Address
    recordable = False

    @property
    def replayed(self) -> int:
        return sum(command.replayed for command in [*self.then, *self.otherwise]) // 2

    def __call__(self, run: Run) -> None:
        run_all(self.then if run.wait(self.flag) else self.otherwise, run)

    def with_graphs(self) -> Command:
        return Choice(with_graphs(self.then), with_graphs(self.otherwise), self.flag)


@dataclass(eq=False)
class Callback(Command):
    """An op that Python runs. It may have effects, so it never follows a failure."""

    function: Callable[[Sequence[int]], None]
    addresses: Sequence[Address]
    recordable = False

    def __call__(self, run: Run) -> None:
        if run.sources:
            run.wait()
        self.function(run.resolved(self.addresses))


@dataclass(eq=False)
class Timed(Command):
    body: Sequence[Command]
    line: str
    origins: Sequence[str]
    recordable = False

    def __call__(self, run: Run) -> None:
        try:
            seconds = run.card.seconds(lambda: run_all(self.body, run), run.stream)
        except RuntimeError as error:  # CuPy's, for a launch that failed
            raise ol.OploomError("\n  in ".join([f"CUDA failed: {error}", self.line, *self.origins])) from error
        if profile := ol.Profile.active():
            profile.record(self, self.line, self.origins, seconds)


@dataclass(eq=False)
class Replay(Command):
    """Commands that one graph holds. They first run as they are, so CUDA and cuBLAS load nothing during a capture."""

    body: Sequence[Command]
    _warmed: set[Workspace] = field(default_factory=set)

    @property
    def replayed(self) -> int:
        return sum(command.launches for command in self.body) - 1

    def __call__(self, run: Run) -> None:
        if run.graphs is None or run.workspace not in self._warmed:
            run_all(self.body, run)
            self._warmed.add(run.workspace)
            return
        if self not in run.graphs:
            run.graphs[self] = run.workspace.capture(lambda on: run_all(self.body, replace(run, stream=on)))
        run.graphs[self].launch(run.stream)


def with_graphs(commands: Sequence[Command]) -> list[Command]:
    """Each stretch that a graph can hold becomes one `Replay`."""
    grouped: list[Command] = []
    for recordable, group in itertools.groupby(commands, lambda command: command.recordable):
        stretch = [command.with_graphs() for command in group]
        grouped += [Replay(stretch)] if recordable and Replay(stretch).replayed > 0 else stretch
    return grouped
