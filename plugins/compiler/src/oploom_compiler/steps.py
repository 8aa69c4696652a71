"""A schedule: the steps that a device runs, and the buffers that they use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import oploom as ol

from .kernels import Kernel

__all__ = ["Branch", "Buffer", "HostCall", "Launch", "Scan", "Schedule", "Step", "While"]


@dataclass(eq=False)
class Buffer:
    """An argument or a result of the schedule, a constant `array`, or else a range of the arena at `offset`."""

    nbytes: int
    array: ol.Array | None = None
    offset: int | None = None


@dataclass
class Launch:
    """`source` names the op, for a kernel that can fail. `origins` are the user's lines and ops that it computes."""

    kernel: Kernel
    buffers: list[Buffer]
    source: str = ""
    origins: tuple[str, ...] = ()


@dataclass
class HostCall:
    """A block of one op, for `Device.interpret`. An input is None if only its shape matters."""

    block: ol.BlockDesc
    inputs: list[Buffer | None]
    outputs: list[Buffer]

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


Step: TypeAlias = Launch | HostCall | Scan | While | Branch


@dataclass
class Schedule:
    """A result that takes over a donated argument is the same `Buffer` as that argument."""

    args: list[Buffer]
    results: list[Buffer]
    steps: list[Step]
    arena_bytes: int
