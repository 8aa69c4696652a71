"""From a schedule to the runtime's instructions."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom_compiler import Address, Placed, Placer
from oploom_compiler.steps import Branch, Buffer, HostCall, Launch, Scan, Schedule, Slabs, While

from .._kernels import _frame, compile_kernels, rebased
from .._llvm import ceil_div
from ._arrays import ALIGNMENT
from ._entry import runtime_addresses
from ._host_call import Callback, host_function, stopwatch
from ._interpreter import ADD, CALL, JUMP_UNLESS_ZERO, LOAD_FLAG, RETURN

_NEVER_ZERO = _frame.ARENA


class Assembly:
    """`code` for a run whose arrays are the schedule's arguments and then its results."""

    def __init__(self, schedule: Schedule, device: ol.Device, *, timed: bool = False) -> None:
        self._timed = timed
        outside = [*schedule.args, *schedule.results]
        self.code: list[int] = [len(outside), 0]  # The second is the size of the slot table, known only at the end.
        self.sources: dict[int, str] = {}
        self.kept_alive: list[Any] = []
        self._device = device
        self._placer = Placer(functools.partial(_constant, self.kept_alive), _frame.FIRST_FREE + len(outside))
        self._calls: dict[int, Any] = {}
        donated = set(schedule.args).intersection(schedule.results)
        addresses = [(_frame.FIRST_FREE + position, 0) for position in range(len(outside))]
        placed = self._placer.steps(schedule, addresses, (_frame.ARENA, 0))
        self._first_overwrite = next((item for item in placed if not donated.isdisjoint(item.step.outputs)), None)
        self._steps(placed)
        self.code += [RETURN, 0, 0, 0]  # The interpreter reads four words at a time.
        self.code[1] = ceil_div(8 * self._placer.slots, ALIGNMENT) * ALIGNMENT
        self.workspace_bytes = _frame.SCRATCH_BYTES + self.code[1] + schedule.arena_bytes
        compiled = compile_kernels(self._calls.values())
        self.kept_alive += compiled.values()
        for position, kernel in self._calls.items():
            self.code[position + 1 : position + 3] = compiled[kernel].address, compiled[kernel].chunks
        self._words = np.array(self.code, np.int64)
        self.address = self._words.ctypes.data

    def _steps(self, placed: Sequence[Placed]) -> None:
        for item in placed:
            step, operands = item.step, item.operands
            if item is self._first_overwrite:  # Every loop, and every step that can fail, comes before it.
                self.code += [ADD, _frame.STOPPABLE, _frame.ZERO, 0]
            match step:
                case Launch():
                    with self._timing(step):
                        self.sources[len(self.code)] = step.source
                        self._calls[len(self.code)], shifts = rebased(step.kernel)
                        self._call(0, [(slot, offset + shifts.get(i, 0)) for i, (slot, offset) in enumerate(operands)])
                case Slabs():
                    self._slabs(step, operands)
                case HostCall():
                    with self._timing(step):
                        self._callback(host_function(step, self._device), operands)
                case Scan():
                    self._scan(item, step.length)
                case While():
                    self._while(item)
                case Branch():
                    self._branch(item)

    @contextlib.contextmanager
    def _timing(self, step: Launch | HostCall) -> Iterator[None]:
        start, stop = stopwatch(step) if self._timed else (None, None)
        if start:
            self._callback(start, [])
        yield
        if stop:
            self._callback(stop, [])

    def _callback(self, function: Callback, operands: Sequence[Address]) -> None:
        self.kept_alive.append(function)
        described = [(_frame.ZERO, id(function)), (_frame.ZERO, len(operands))]
        self._call(runtime_addresses()["callback"], [*described, *operands])

    def _call(self, function: int, operands: Sequence[Address], chunks: int = 1) -> None:
        self.code += [CALL, function, chunks, len(operands), *(word for address in operands for word in address)]

    def _slabs(self, slabs: Slabs, operands: Sequence[Address]) -> None:
        body = Assembly(slabs.body, self._device)
        assert body.workspace_bytes - _frame.SCRATCH_BYTES <= _frame.SCRATCH_BYTES - _frame.SLAB_SLOTS, (
            "a slab must fit a thread's scratch"
        )
        strides = np.array(slabs.strides + [0] * len(slabs.captured), np.int64)
        self.kept_alive += [body, strides]
        tables = [(_frame.ZERO, body.address), (_frame.ZERO, strides.ctypes.data)]
        self._call(runtime_addresses()["slab"], [*tables, *operands], slabs.count)

    def _jump_unless_zero(self, slot: int, target: int) -> None:
        self.code += [JUMP_UNLESS_ZERO, slot, target]

    def _scan(self, scan: Placed, length: int) -> None:
        remaining = self._placer.new_slot()
        moving = [(remaining, (_frame.ZERO, length), -1), *scan.slices]
        self.code += [word for slot, start, _ in moving for word in (ADD, slot, *start)]
        top = len(self.code)
        self._steps(*scan.inner)
        self.code += [word for slot, _, step in moving for word in (ADD, slot, slot, step)]
        self._jump_unless_zero(remaining, top)

    def _while(self, loop: Placed) -> None:
        condition, body = loop.inner
        with self._skipped_unless_zero(_NEVER_ZERO):
            top = len(self.code)
            self._steps(body)
        self._steps(condition)
        self._jump_unless_zero(self._flag(loop.flag), top)

    def _branch(self, branch: Placed) -> None:
        then, otherwise = branch.inner
        with contextlib.ExitStack() as until_the_end:
            with self._skipped_unless_zero(self._flag(branch.flag)):
                self._steps(otherwise)
                until_the_end.enter_context(self._skipped_unless_zero(_NEVER_ZERO))
            self._steps(then)

    def _flag(self, address: Address) -> int:
        self.code += [LOAD_FLAG, slot := self._placer.new_slot(), *address]
        return slot

    @contextlib.contextmanager
    def _skipped_unless_zero(self, slot: int) -> Iterator[None]:
        self._jump_unless_zero(slot, 0)
        target = len(self.code) - 1
        yield
        self.code[target] = len(self.code)


def _constant(kept_alive: list[Any], buffer: Buffer) -> Address:
    kept_alive.append(buffer.array)
    return _frame.ZERO, kept_alive[-1].ctypes.data
