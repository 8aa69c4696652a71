"""From a schedule to the runtime's instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
from oploom_compiler.steps import Branch, Buffer, HostCall, Launch, Scan, Schedule, Slabs, While

from . import _frame
from ._arrays import ALIGNMENT
from ._codegen import compile_kernels
from ._entry import runtime_addresses
from ._host_call import Callback, host_function, stopwatch
from ._indexing import ceil_div
from ._rebase import rebased
from ._runtime import ADD, CALL, JUMP_UNLESS_ZERO, LOAD_FLAG, RETURN

Address: TypeAlias = tuple[int, int]
"""A slot, and a byte offset from the address in it."""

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
        self._slots = _frame.FIRST_FREE + len(outside)
        self._calls: dict[int, Any] = {}
        donated = set(schedule.args).intersection(schedule.results)
        self._first_overwrite = next((step for step in schedule.steps if not donated.isdisjoint(step.outputs)), None)
        self._steps(schedule, [(_frame.FIRST_FREE + i, 0) for i in range(len(outside))], (_frame.ARENA, 0))
        self.code += [RETURN, 0, 0, 0]  # The interpreter reads four words at a time.
        self.code[1] = ceil_div(8 * self._slots, ALIGNMENT) * ALIGNMENT
        self.workspace_bytes = _frame.SCRATCH_BYTES + self.code[1] + schedule.arena_bytes
        compiled = compile_kernels(self._calls.values())
        self.kept_alive += compiled.values()
        for position, kernel in self._calls.items():
            self.code[position + 1 : position + 3] = compiled[kernel].address, compiled[kernel].chunks
        self._words = np.array(self.code, np.int64)
        self.address = self._words.ctypes.data

    def _steps(self, schedule: Schedule, outside: Sequence[Address], arena: Address) -> None:
        addresses = dict(zip([*schedule.args, *schedule.results], outside, strict=True))
        for step in schedule.steps:
            for buffer in step.buffers:
                if buffer.array is not None:
                    self.kept_alive.append(buffer.array)
                    addresses[buffer] = _frame.ZERO, buffer.array.ctypes.data
                elif buffer.offset is not None:
                    addresses[buffer] = arena[0], arena[1] + buffer.offset
            operands = [addresses[buffer] for buffer in step.buffers]
            if step is self._first_overwrite:  # Every loop, and every step that can fail, comes before it.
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
                    self._scan(step, addresses)
                case While():
                    self._while(step, addresses)
                case Branch():
                    self._branch(step, addresses)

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

    def _new_slot(self, start: Address) -> int:
        self._slots += 1
        self.code += [ADD, self._slots - 1, *start]
        return self._slots - 1

    def _scan(self, scan: Scan, addresses: Mapping[Buffer, Address]) -> None:
        if not scan.length:
            return
        steps = {self._new_slot((_frame.ZERO, scan.length)): -1}
        (remaining,) = steps

        def moving(buffer: Buffer) -> Address:
            (slot, offset), step = addresses[buffer], buffer.nbytes // scan.length
            slot = self._new_slot((slot, offset + (buffer.nbytes - step) * scan.reverse))
            steps[slot] = -step if scan.reverse else step
            return slot, 0

        carries, captured = ([addresses[buffer] for buffer in part] for part in (scan.carries, scan.captured))
        outside = [*carries, *map(moving, scan.xs), *captured, *carries, *map(moving, scan.ys)]
        top = len(self.code)
        self._steps(scan.body, outside, addresses[scan.workspace])
        for slot, step in steps.items():
            self.code += [ADD, slot, slot, step]
        self._jump_unless_zero(remaining, top)

    def _while(self, loop: While, addresses: Mapping[Buffer, Address]) -> None:
        carries, captured = ([addresses[buffer] for buffer in part] for part in (loop.carries, loop.captured))
        with self._skipped_unless_zero(_NEVER_ZERO):
            top = len(self.code)
            self._steps(loop.body, [*carries, *captured, *carries], addresses[loop.workspace])
        self._steps(loop.condition, [*carries, *captured, addresses[loop.flag]], addresses[loop.workspace])
        self._jump_unless_zero(self._flag(addresses[loop.flag]), top)

    def _branch(self, branch: Branch, addresses: Mapping[Buffer, Address]) -> None:
        outside = [addresses[buffer] for buffer in [*branch.inputs, *branch.outputs]]
        with contextlib.ExitStack() as until_the_end:
            with self._skipped_unless_zero(self._flag(addresses[branch.flag])):
                self._steps(branch.otherwise, outside, addresses[branch.workspace])
                until_the_end.enter_context(self._skipped_unless_zero(_NEVER_ZERO))
            self._steps(branch.then, outside, addresses[branch.workspace])

    def _flag(self, address: Address) -> int:
        self._slots += 1
        self.code += [LOAD_FLAG, self._slots - 1, *address]
        return self._slots - 1

    @contextlib.contextmanager
    def _skipped_unless_zero(self, slot: int) -> Iterator[None]:
        self._jump_unless_zero(slot, 0)
        target = len(self.code) - 1
        yield
        self.code[target] = len(self.code)
