"""The compiled forms of one block: for each choice of constant state, and for each class of sizes."""

import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import oploom as ol
from oploom.internal import Assumptions, Cases, PerProcess, Tally, debug
from oploom_compiler import Signature, Target, expand, needed_bytes, schedule_primitives, schedule_text
from oploom_compiler.steps import Schedule

from ._runtime import Assembly, Instructions, _running, set_up

VARIANTS_KEPT = 4


class Ready(NamedTuple):
    signature: Signature
    instructions: Instructions


class Variants:
    def __init__(
        self, block: ol.BlockDesc, target: Target, donate: Mapping[int, int], tally: Tally | None = None
    ) -> None:
        """`tally` is given for a block with symbolic sizes."""
        self._block, self._target, self._donate, self._tally = block, target, donate, tally
        written = set(donate.values())
        self.state = [i for i, name in enumerate(block.args) if block.vars[name].persistable and i not in written]
        self._cases: dict[Hashable, Cases[Ready]] = {}
        self._making = PerProcess(threading.RLock)

    def ready(self, key: Hashable, constants: Mapping[int, ol.Array], timed: bool, sizes: Mapping[str, int]) -> Ready:
        """`key` stands for the constants, and for whether kernels are timed."""
        with self._making.get():
            if (cases := self._cases.get(key)) is None:
                self._cases = dict([*self._cases.items(), (key, cases := Cases())][-VARIANTS_KEPT:])
        counted = self._tally.counted if self._tally else lambda compile: compile()

        def general(assumptions: Assumptions) -> Callable[[Mapping[str, int]], Ready | None]:
            return counted(lambda: self._compiled(self._specialized(assumptions.dims), constants, timed, assumptions))

        def exact() -> Ready:
            ready = counted(lambda: self._compiled(self._specialized(sizes), constants, timed, None))({})
            assert ready is not None
            return ready

        # In a copy of the context, so that Ctrl-C cannot leave one of the compiler's traces current.
        ready = contextvars.copy_context().run(cases.get, sizes, general, exact)
        self._check_memory(ready.instructions.needed_bytes, sizes)
        return ready

    def _specialized(self, sizes: Mapping[str, ol.dims.Dim]) -> ol.BlockDesc:
        return self._block.specialize(sizes) if sizes else self._block

    def _check_memory(self, nbytes: int, sizes: Mapping[str, int]) -> None:
        try:
            self._target.device.check_memory(nbytes, "the plan")
        except ol.OploomError:  # It takes the sizes as numbers to name the largest value.
            self._target.device.check_memory(nbytes, self._specialized(sizes))

    def _compiled(
        self, block: ol.BlockDesc, constants: Mapping[int, ol.Array], timed: bool, assumptions: Assumptions | None
    ) -> Callable[[Mapping[str, int]], Ready | None]:
        for position, array in constants.items():
            if (spec := block.spec(block.args[position])) != ol.Spec.of(array):
                raise ol.OploomError(f"the plan takes {spec}, got {ol.Spec.of(array)}")
        # A profile times each kernel by itself, which it could not do inside slabs.
        target = dataclasses.replace(self._target, slab_bytes=0) if timed else self._target
        planned = schedule_primitives(expand(block, target.device), target, self._donate, constants, assumptions)
        if self._tally:
            debug(lambda: f"plan for cpu:\n{schedule_text(planned)}")
        if planned.space is None:
            target.device.check_memory(needed_bytes(planned), block)
        prepared = set_up(planned.setup, functools.partial(_run_once, target.device)) if planned.setup else []
        assembly, ends, donate = Assembly(planned, target.device, timed=timed), _ends(block), self._donate
        assembly.kept_alive += [*prepared, *constants.values()]

        def bound(values: Mapping[str, int]) -> Ready | None:
            instructions = assembly.bound(values)
            return instructions and Ready(Signature(ends, donate, values), instructions)

        return bound


def _ends(block: ol.BlockDesc) -> ol.BlockDesc:
    """Only the arguments and the results, so that the ops need not be kept."""
    ends = ol.BlockDesc()
    ends.args, ends.results = block.args, block.results
    ends.vars = {name: block.vars[name] for name in [*block.args, *block.results]}
    return ends


def _run_once(device: ol.Device, planned: Schedule, results: Sequence[ol.Array]) -> None:
    instructions = Assembly(planned, device).bound({})
    assert instructions is not None
    _running.run(instructions, tuple(results))
