"""A compiled block: one native call for each run."""

import functools
from collections.abc import Sequence

import numpy as np

import oploom as ol
from oploom_compiler import Signature, index_error
from oploom_compiler.steps import Schedule

from . import _frame, _host_call, _threads
from ._assemble import Assembly

_idle_workspaces: list[tuple[ol.Array, int]] = []
"""Memory for scratch, slots and arena. All plans share it: one piece for each run in progress at the same time."""


class NativePlan:
    def __init__(self, block: ol.BlockDesc, schedule: Schedule, device: ol.Device) -> None:
        self._assembly = Assembly(schedule, device)
        self._timed = functools.cache(lambda: Assembly(schedule, device, timed=True))
        self._execute = _threads.entry_point()
        self._signature = Signature(block, schedule)

    def __call__(self, args: Sequence[ol.Array]) -> list[ol.Array]:
        args = [arg if arg.flags.c_contiguous else arg.copy() for arg in args]
        self._signature.check(args)
        results = [
            np.empty(shape, dtype) if reused is None else args[reused]
            for reused, shape, dtype in self._signature.results
        ]
        assembly = self._timed() if ol.Profile.active() else self._assembly
        memory, address = _workspace(assembly.workspace_bytes)
        try:
            failed = self._execute(assembly.address, (*args, *results), address, _threads.pool())
            if failed >= 0:
                raise _host_call.failures.pop(address, None) or _failure(assembly.sources.get(failed), memory, address)
        finally:
            _idle_workspaces.append((memory, address))
        return results


def _failure(source: str | None, memory: ol.Array, address: int) -> BaseException:
    if source is None:  # a callback that could not even start
        return KeyboardInterrupt()
    slots = np.frombuffer(memory, np.int64, _frame.FIRST_FREE, address - memory.ctypes.data + _frame.SCRATCH_BYTES)
    return index_error(slots[_frame.BAD_INDEX], slots[_frame.BOUND], source)


def _workspace(nbytes: int) -> tuple[ol.Array, int]:
    try:
        workspace = _idle_workspaces.pop()
    except IndexError:
        return _threads.aligned(nbytes)
    return workspace if len(workspace[0]) >= nbytes + _threads.ALIGNMENT else _threads.aligned(nbytes)
