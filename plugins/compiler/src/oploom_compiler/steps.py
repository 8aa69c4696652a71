"""A schedule: the steps that a device runs, and the buffers that they use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import oploom as ol

from ._base import Space
from .kernels import DeviceKernel, Kernel, LoopKernel

__all__ = ["Branch", "Buffer", "HostCall", "Launch", "Scan", "Schedule", "Slabs", "Step", "While"]


@dataclass(eq=False)
class Buffer:
    """An argument or a result of the schedule, a constant `array`, or else a range of the arena at `offset`."""

    nbytes: int
    array: ol.Array | None = None
    offset: int | None = None


@dataclass
class Launch:
    """Runs a kernel.

    `source` names the op, for a kernel that can fail. `origins` are the user's lines and ops that it computes.
    """

    kernel: Kernel | DeviceKernel
    buffers: list[Buffer]
    source: str = ""
    origins: tuple[str, ...] = ()

    @property
    def outputs(self) -> list[Buffer]:
        return [self.buffers[position] for position in sorted(self.kernel.outputs)]

    @property
    def fallible(self) -> bool:
        kernel = getattr(self.kernel, "kernel", self.kernel)
        return isinstance(kernel, LoopKernel) and any(item.function == "checked" for item in kernel.instructions)


@dataclass
class HostCall:
    """A block of one op, for `Device.interpret`. An input is None if only its shape matters."""

    block: ol.BlockDesc
    inputs: list[Buffer | None]
    outputs: list[Buffer]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """In a general plan, what the symbols stand for."""

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in self.inputs if buffer is not None] + self.outputs


@dataclass
class Scan:
    """Runs `body`, whose arena is `workspace`, on one slice of each of `xs` and `ys` at a time.

    The body updates the carries in place: its first results are its first arguments.
    """

    body: Schedule
    length: int
    reverse: bool
    carries: list[Buffer]
    xs: list[Buffer]
    captured: list[Buffer]
    ys: list[Buffer]
    workspace: Buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.carries, *self.xs, *self.captured, *self.ys, self.workspace]

    @property
    def outputs(self) -> list[Buffer]:
        return [*self.carries, *self.ys]


@dataclass
class While:
    """Runs `body`, which updates the carries in place, for as long as `condition` writes true to `flag`."""

    condition: Schedule
    body: Schedule
    carries: list[Buffer]
    captured: list[Buffer]
    flag: Buffer
    workspace: Buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.carries, *self.captured, self.flag, self.workspace]

    @property
    def outputs(self) -> list[Buffer]:
        return [*self.carries, self.flag]


@dataclass
class Branch:
    """Runs one of two schedules from `inputs` to `outputs`."""

    then: Schedule
    otherwise: Schedule
    flag: Buffer
    inputs: list[Buffer]
    outputs: list[Buffer]
    workspace: Buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [self.flag, *self.inputs, *self.outputs, self.workspace]


@dataclass
class Slabs:
    """Runs `body` `count` times, in any order or at once, each time with an arena of its own.

    The body's arguments are `parts`, each moved on by its stride in bytes for each run, and then `captured`.
    """

    body: Schedule
    count: int
    parts: list[Buffer]
    strides: list[int]
    captured: list[Buffer]
    outputs: list[Buffer]
    """Those of the parts that it writes."""
    units: int | None = None
    """In a general plan, the strides of all the slabs together. Those that do not divide evenly go to the first."""

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.parts, *self.captured]


Step: TypeAlias = Launch | HostCall | Scan | While | Branch | Slabs


@dataclass
class Schedule:
    """Steps, in order. A result that takes over a donated argument is the same `Buffer` as that argument."""

    args: list[Buffer]
    results: list[Buffer]
    steps: list[Step]
    arena_bytes: int = 0
    setup: Schedule | None = None
    """Work on constants alone, to run once. Its results are the arrays of some of this schedule's constants."""
    space: Space | None = None
    """Of the sizes in a general plan."""


def inner_schedules(step: Step) -> list[Schedule]:
    match step:
        case Scan() | Slabs():
            return [step.body]
        case While():
            return [step.condition, step.body]
        case Branch():
            return [step.then, step.otherwise]
    return []


def every_step(schedule: Schedule) -> Iterator[Step]:
    """At any depth, but for those of the setup."""
    for step in schedule.steps:
        yield step
        for inner in inner_schedules(step):
            yield from every_step(inner)
