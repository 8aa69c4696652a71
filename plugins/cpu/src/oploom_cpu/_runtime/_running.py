"""Running instructions, in memory that all plans share."""

import numpy as np

import oploom as ol
from oploom_compiler import index_error

from .._kernels import _frame
from . import _arrays, _threads
from ._assemble import Instructions
from ._entry import entry_point

_idle_workspaces: list[tuple[ol.Array, int]] = []
"""Memory for scratch, slots and arena: one piece for each run in progress at the same time."""

_NO_MEMORY = np.empty(0, np.uint8)


def run(instructions: Instructions, arrays: tuple[ol.Array, ...]) -> None:
    try:
        memory, address = _idle_workspaces.pop()
    except IndexError:
        memory, address = _NO_MEMORY, 0
    if len(memory) < instructions.workspace_bytes:
        del memory  # before the larger one is taken
        memory = _arrays.aligned(instructions.workspace_bytes * 9 // 8)  # with room for the next length
        address = memory.ctypes.data
    try:
        failed = entry_point()(instructions.address, arrays, address, _threads.pool())
        if failed >= 0:
            slots = np.frombuffer(memory, np.int64, _frame.FIRST_FREE, _frame.SCRATCH_BYTES)
            raise index_error(slots[_frame.BAD_INDEX], slots[_frame.BOUND], instructions.assembly.sources[failed])
    finally:
        _idle_workspaces.append((memory, address))
