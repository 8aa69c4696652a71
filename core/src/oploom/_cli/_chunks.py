"""Running a model on more examples than it takes at once."""

from collections.abc import Callable, Mapping

import numpy as np

from .._base import OploomError
from .._data import Rows
from .._tracing import ProgramDesc
from .._types import Array, Spec

Arrays = Mapping[str, Array]


def run_in_chunks(run: Callable[[Arrays], Arrays], program: ProgramDesc, feed: Arrays, size: int | None) -> Arrays:
    """Cut the examples into batches of the model's fixed size, or else of `size`, and join the results."""
    first = {name: spec.shape[0] for name, spec in program.inputs.items() if spec.ndim and feed[name].ndim == spec.ndim}
    misfits = [name for name, dim in first.items() if isinstance(dim, int) and len(feed[name]) != dim]
    free = [name for name, dim in first.items() if not isinstance(dim, int)]
    sources = {name: Rows(array) for name, array in feed.items()}
    if not misfits and not (size and free):
        return run(_whole(sources))
    for dim in {str(first[name]) for name in misfits + free}:
        lengths = {name: len(feed[name]) for name in misfits + free if str(first[name]) == dim}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
            raise OploomError(f"the arrays must have the same number of examples on their first axis: {found}")
    count, size = len(feed[(misfits or free)[0]]), int(first[misfits[0]]) if misfits else size
    if not count or not size:
        return run(_whole(sources))
    cut = [name for name in misfits + free if len(feed[name]) == count]
    uncut = _whole({name: source for name, source in sources.items() if name not in cut})
    parts: dict[str, list[Array]] = {name: [] for name in program.outputs}
    for start in range(0, count, size):
        real = min(size, count - start)
        rows = np.minimum(np.arange(start, start + (size if misfits else real)), count - 1)  # repeats fill a batch
        for name, value in run({name: sources[name][rows] if name in cut else uncut[name] for name in feed}).items():
            if value.shape[:1] != rows.shape or (parts[name] and value.shape[1:] != parts[name][0].shape[1:]):
                raise OploomError(
                    f"the {count} examples run in batches of {size}, but the output {name!r}, {Spec.of(value)}, "
                    "does not have one row for each. Choose outputs with --fetch, or give one batch of data."
                )
            parts[name].append(value[:real])
    return {name: np.concatenate(held) for name, held in parts.items()}


def _whole(sources: Mapping[str, Rows]) -> Arrays:
    return {name: source.whole() for name, source in sources.items()}
