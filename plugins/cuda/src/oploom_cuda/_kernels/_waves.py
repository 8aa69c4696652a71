"""Sharing one launch among small tasks that do not depend on each other, and the source of such a launch."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

import oploom as ol
from oploom_compiler import Address
from oploom_compiler.kernels import LoopKernel

from ._tasks import THREADS, Code

_MOST_BLOCKS = 512  # A larger task fills the card alone, and should not be held to another's registers.
_MOST_TASKS = 8
_MOST_POINTERS = 256  # A launch takes 4 KB of parameters.
_LOOK_BACK = 16


class Job(NamedTuple):
    """A task on particular memory. A `guarded` one is skipped once the run has failed. `ticket` names its failure."""

    code: Code
    addresses: Sequence[Address]
    sizes: Sequence[int]
    guarded: bool = False
    ticket: int = 0

    def must_follow(self, earlier: Job) -> bool:
        if (earlier.ticket and (self.guarded or self.ticket)) or (earlier.guarded and self.ticket):
            return True
        return any(
            slot == other_slot and start < other_start + earlier.sizes[j] and other_start < start + self.sizes[i]
            for i, (slot, start) in enumerate(self.addresses)
            for j, (other_slot, other_start) in enumerate(earlier.addresses)
            if (i in self.code.written or j in earlier.code.written) and not self._sets_other_elements(i, earlier, j)
        )

    def _sets_other_elements(self, i: int, earlier: Job, j: int) -> bool:
        """As the pieces of a concatenation do."""
        a, b = self.code, earlier.code
        if not (
            a.piece and b.piece and i in a.written and j in b.written and self.addresses[i] == earlier.addresses[j]
        ):
            return False
        dtypes = {piece.instructions[piece.stores[0].value].dtype for piece in (a.piece, b.piece)}
        if len(dtypes) > 1 or max(a.blocks, b.blocks) > _MOST_BLOCKS:
            return False
        return not np.isin(_positions(a.piece), _positions(b.piece)).any()


def _positions(kernel: LoopKernel) -> ol.Array:
    access = kernel.stores[0].access
    steps = (np.arange(size) * stride for size, stride in zip(kernel.sizes, access.strides, strict=True))
    return functools.reduce(np.add.outer, steps).ravel() + access.offset


def waves(jobs: Iterable[Job]) -> list[list[Job]]:
    """Each job joins the earliest wave with room that comes after everything it depends on."""
    made: list[list[Job]] = []
    for job in jobs:
        host = None
        for wave in reversed(made[-_LOOK_BACK:]) if job.code.blocks <= _MOST_BLOCKS else ():
            if any(map(job.must_follow, wave)):
                break
            pointers = sum(len(member.addresses) for member in [*wave, job])
            if len(wave) < _MOST_TASKS and pointers <= _MOST_POINTERS and wave[0].code.blocks <= _MOST_BLOCKS:
                host = wave
        if host is None:
            made.append(host := [])
        host.append(job)
    return made


class Source(NamedTuple):
    """A kernel of the run's status and then every job's pointers. Equal ones have equal names."""

    name: str
    text: str


def source(wave: Sequence[Job]) -> Source:
    functions: dict[str, str] = {}
    calls, first_block, first_pointer = [], 0, 0
    for job in wave:
        pointers = range(len(job.addresses))
        lines = filter(None, map(str.strip, job.code.body.splitlines()))
        definition = "\n".join(
            [
                "(const u32 block, const u32 thread, char* shared, i64* status, u64 ticket"
                + "".join(f", char* p{n}" for n in pointers)
                + ") {",
                *lines,
                "}",
            ]
        )
        name = functions.setdefault(definition, f"NAME_{len(functions)}")
        given = "".join(f", p{first_pointer + n}" for n in pointers)
        call = f"{name}(blockIdx.x - {first_block}, threadIdx.x, shared, status, {job.ticket}{given});"
        first_block, first_pointer = first_block + job.code.blocks, first_pointer + len(pointers)
        calls.append(f"if (blockIdx.x < {first_block}) {{ {'if (!status[0]) ' * job.guarded}{call} }}")
    parameters = "".join(f", char* p{n}" for n in range(first_pointer))
    text = "\n".join(
        [
            *(f"INLINE void {name}{definition}" for definition, name in functions.items()),
            f'extern "C" __global__ void __launch_bounds__({THREADS}) NAME(i64* status{parameters}) {{',
            f"__shared__ __align__(16) char shared[{max(16, *(job.code.shared_bytes for job in wave))}];",
            "\nelse ".join(calls),
            "}\n",
        ]
    )
    name = f"oploom_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
    return Source(name, text.replace("NAME", name))
