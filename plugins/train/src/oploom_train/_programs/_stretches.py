"""Cutting a model that has no layers to name into stretches for the backward pass to compute again."""

import bisect
import itertools
import math

import oploom as ol
from oploom.internal import downstream, marked

_TYPICAL_SIZE = 64  # for a symbolic one


def mark_stretches(program: ol.ProgramDesc, trained: set[str]) -> None:
    """What is kept at the cuts, and what is recomputed at one time, both grow as the root of the depth."""
    block, results = program.block, {*program.outputs.values(), *program.updates.values()}
    varying = downstream(block, trained) & downstream(block, program.inputs)
    sizes = [{name: _bytes(block.spec(name)) for name in op.output_vars if name in varying} for op in block.ops]
    last_reads = {name: position for position, op in enumerate(block.ops) for name in op.input_vars}
    changes = [0] * len(sizes)
    for position, made in enumerate(sizes):
        for name, size in made.items():
            changes[position] += size
            changes[last_reads.get(name, position)] -= size
    totals = list(itertools.accumulate(sum(made.values()) for made in sizes))
    ops, names, start = list[ol.OpDesc](), dict[str, str](), 0
    for end in _cuts(list(itertools.accumulate(changes)), totals):
        stretch = [op.renamed(names) for op in block.ops[start:end]]
        leaving = [name for op in stretch for name in op.output_vars if last_reads.get(name, 0) >= end]
        stretch, outside = marked(block, stretch, [name for name in leaving if name not in results])
        ops, start = ops + stretch, end
        names |= outside
    block.ops = ops + [op.renamed(names) for op in block.ops[start:]]  # The last is needed again at once.


def _cuts(alive: list[int], totals: list[int]) -> list[int]:
    """Where stretches end, given after each op the bytes that are still needed, and those made so far."""
    needed = sorted(size for size in alive if size)
    wanted = math.isqrt(totals[-1] * needed[len(needed) // 10]) // 2 if needed else math.inf
    cuts, start = list[int](), 0
    while True:
        done = totals[start - 1] if start else 0
        if (first := bisect.bisect(totals, done + wanted)) == len(totals) or totals[-1] - totals[first] < wanted:
            return cuts
        last = max(bisect.bisect(totals, done + 2 * wanted), first + 1)
        start = min(range(first, last), key=lambda position: alive[position] or math.inf) + 1
        cuts.append(start)


def _bytes(spec: ol.Spec) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in spec.shape) * spec.dtype.itemsize
