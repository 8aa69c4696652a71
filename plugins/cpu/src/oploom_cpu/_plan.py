"""A compiled block: one native call for each run."""

import contextvars
import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np

import oploom as ol
from oploom.internal import PerProcess
from oploom_compiler import Signature, Target, index_error, schedule
from oploom_compiler.steps import Schedule

from ._kernels import _frame
from ._runtime import Assembly, _arrays, _threads, entry_point, set_up

_idle_workspaces: list[tuple[ol.Array, int]] = []
"""Memory for scratch, slots and arena. All plans share it: one piece for each run in progress at the same time."""

_VARIANTS_KEPT = 4
_NO_MEMORY = np.empty(0, np.uint8)


class NativePlan:
    """State that a run only reads, and that nothing can write to, is compiled in. Its packing is then done once."""

    def __init__(self, block: ol.BlockDesc, target: Target, donate: Mapping[int, int]) -> None:
        self._block, self._target, self._donate = block, target, donate
        self._signature = Signature(block, donate)
        written = set(donate.values())
        self._state = [i for i, name in enumerate(block.args) if block.vars[name].persistable and i not in written]
        self._variants: dict[tuple[object, ...], Assembly] = {}
        self._making = PerProcess(threading.RLock)
        self._usual = None if self._state else self._variant([], timed=False)

    def __call__(self, args: Sequence[ol.Array]) -> list[ol.Array]:
        args = [arg if arg.flags.c_contiguous else arg.copy() for arg in args]
        self._signature.check(args)
        timed = ol.Profile.active() is not None
        assembly = self._variant(args, timed) if timed or not self._usual else self._usual
        results = [np.empty(shape, dtype) if i is None else args[i] for i, shape, dtype in self._signature.results]
        _run(assembly, (*args, *results))
        return results

    def _variant(self, args: Sequence[ol.Array], timed: bool) -> Assembly:
        constants = {i: args[i] for i in self._state if ol.Device.never_changes(args[i])}
        key = (timed, *constants, *map(id, constants.values()))
        if (assembly := self._variants.get(key)) is None:
            with self._making.get():
                if (assembly := self._variants.get(key)) is None:
                    # In a copy of the context, so that Ctrl-C cannot leave one of the compiler's traces current.
                    assembly = contextvars.copy_context().run(self._assembled, constants, timed)
                    self._variants = dict([*self._variants.items(), (key, assembly)][-_VARIANTS_KEPT:])
        return assembly

    def _assembled(self, constants: Mapping[int, ol.Array], timed: bool) -> Assembly:
        # A profile times each kernel by itself, which it could not do inside slabs.
        target = dataclasses.replace(self._target, slab_bytes=0) if timed else self._target
        planned = schedule(self._block, target, self._donate, constants)
        prepared = set_up(planned.setup, functools.partial(_run_once, target.device)) if planned.setup else []
        assembly = Assembly(planned, target.device, timed=timed)
        assembly.kept_alive += [*prepared, *constants.values()]
        return assembly


def _run_once(device: ol.Device, planned: Schedule, results: Sequence[ol.Array]) -> None:
    _run(Assembly(planned, device), tuple(results))


def _run(assembly: Assembly, arrays: tuple[ol.Array, ...]) -> None:
    try:
        memory, address = _idle_workspaces.pop()
    except IndexError:
        memory, address = _NO_MEMORY, 0
    if len(memory) < assembly.workspace_bytes:
        del memory  # before the larger one is taken
        memory = _arrays.aligned(assembly.workspace_bytes)
        address = memory.ctypes.data
    try:
        failed = entry_point()(assembly.address, arrays, address, _threads.pool())
        if failed >= 0:
            slots = np.frombuffer(memory, np.int64, _frame.FIRST_FREE, _frame.SCRATCH_BYTES)
            raise index_error(slots[_frame.BAD_INDEX], slots[_frame.BOUND], assembly.sources[failed])
    finally:
        _idle_workspaces.append((memory, address))
