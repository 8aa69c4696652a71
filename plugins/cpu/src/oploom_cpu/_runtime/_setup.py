"""Running a schedule's setup: work on constants, such as packing an inference model's weights.

The plans for a model's different input shapes mostly ask for the same results, and share them.
"""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import oploom as ol
from oploom.internal import let_go
from oploom_compiler.steps import Buffer, Launch, Schedule

from ._arrays import aligned


@dataclass
class Prepared:
    array: ol.Array
    sources: list[ol.Array]
    """Kept alive, because their identities are in the key."""


_known: weakref.WeakValueDictionary[bytes, Prepared] = weakref.WeakValueDictionary()


def set_up(setup: Schedule, run: Callable[[Schedule, list[ol.Array]], object]) -> list[Prepared]:
    """Fill in the array of each result. `run` runs a schedule with no arguments, given arrays for its results."""
    keys, sources = _recipes(setup)
    prepared = []
    # A weight and its packed copy are both in memory for a moment, so the largest go while there is most room.
    for part in sorted(_parts(setup), key=lambda part: -sum(buffer.nbytes for buffer in part.results)):
        kept = [item for buffer in part.results if (item := _known.get(keys[buffer]))]
        if len(kept) < len(part.results):
            fresh = [Prepared(aligned(buffer.nbytes), sources[buffer]) for buffer in part.results]
            for buffer in part.results:
                buffer.array = None
            run(part, [item.array for item in fresh])
            for array in (array for item in fresh for array in item.sources):
                let_go(array)
            kept = [_known.setdefault(keys[buffer], item) for buffer, item in zip(part.results, fresh, strict=True)]
        for buffer, item in zip(part.results, kept, strict=True):
            buffer.array = item.array
        prepared += kept
    return prepared


def _parts(setup: Schedule) -> list[Schedule]:
    """Its steps, in groups that need nothing from each other."""
    made = {buffer for step in setup.steps for buffer in step.outputs}
    turns: dict[Buffer, list[int]] = {}
    for turn, step in enumerate(setup.steps):
        own = made.intersection(step.buffers)
        joined = sorted({turn}.union(*(turns.get(buffer, ()) for buffer in own)))
        turns.update((buffer, joined) for other in joined for buffer in setup.steps[other].buffers if buffer in made)
    parts: dict[int, Schedule] = {}
    for buffer in setup.results:
        steps = [setup.steps[turn] for turn in turns[buffer]]
        parts.setdefault(turns[buffer][0], Schedule([], [], steps, setup.arena_bytes)).results.append(buffer)
    return list(parts.values())


def _recipes(setup: Schedule) -> tuple[dict[Buffer, bytes], dict[Buffer, list[ol.Array]]]:
    """For each buffer, a hash of how it is made, and the constants that it is made from."""
    made = {buffer for step in setup.steps for buffer in step.outputs}
    constants = {b: b.array for step in setup.steps for b in step.buffers if b not in made and b.array is not None}
    keys = {buffer: b"%d" % id(array) for buffer, array in constants.items()}
    sources = {buffer: [array] for buffer, array in constants.items()}
    for step in setup.steps:
        assert isinstance(step, Launch)
        recipe = repr((step.kernel, [keys.get(buffer) for buffer in step.buffers]))
        arrays = list({id(array): array for buffer in step.buffers for array in sources.get(buffer, [])}.values())
        for position, buffer in enumerate(step.outputs):
            keys[buffer], sources[buffer] = (
                hashlib.sha256(f"{position} {buffer.nbytes} {recipe}".encode()).digest(),
                arrays,
            )
    return keys, sources
