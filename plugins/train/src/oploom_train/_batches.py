"""Splitting a data set, and cutting it into batches."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np

import oploom as ol

Data = Mapping[str, ol.Array]


def example_count(data: Data) -> int:
    counts = {name: len(array) if array.ndim else None for name, array in data.items()}
    if len(set(counts.values())) != 1 or not (count := next(iter(counts.values()))):
        found = ", ".join(f"{name} has {'no axes' if count is None else count}" for name, count in counts.items())
        raise ol.OploomError(
            f"the arrays must have the same number of examples, one or more, on their first axis: {found}"
        )
    return count


def split(data: Data, fraction: float, rng: "np.random.Generator") -> tuple[Data, Data | None]:
    """The examples to train on, and a random `fraction` held out."""
    count = example_count(data)
    held = max(round(count * fraction), 1) if 0 < fraction < 1 else 0
    if not 0 <= fraction < 1 or held == count:
        raise ol.OploomError(
            f"the validation share must be from 0 to below 1 and leave some of {count}, got {fraction}"
        )
    if not held:
        return data, None
    order = rng.permutation(count)
    kept, held_out = (
        {name: array[np.sort(part)] for name, array in data.items()} for part in (order[held:], order[:held])
    )
    return kept, held_out


def whole_batches(data: Data, size: int) -> Data:
    """For a model whose batch size is fixed, the examples that fill whole batches."""
    count = example_count(data)
    if count < size:
        raise ol.OploomError(f"the model takes batches of exactly {size}, but there are only {count} examples")
    if count % size:
        message = f"the model takes batches of exactly {size}, so the last {count % size} examples are left out"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return {name: array[: count - count % size] for name, array in data.items()}


def batches(data: Data, size: int, rng: "np.random.Generator | None" = None) -> Iterator[tuple[Data, int]]:
    """Each batch with its number of examples, shuffled if there is a generator. The last may be short."""
    count = example_count(data)
    order = np.arange(count) if rng is None else rng.permutation(count)
    for start in range(0, count, size):
        chosen = order[start : start + size]
        yield {name: array[chosen] for name, array in data.items()}, len(chosen)
