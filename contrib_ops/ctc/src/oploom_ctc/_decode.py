"""Greedy decoding, as a composite."""

import itertools
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp


def _reference(scores: Any, input_lengths: Any, blank: int) -> Any:
    labels = np.full(scores.shape[1::-1], -1)
    for row, length in enumerate(input_lengths):
        found = [label for label, _ in itertools.groupby(scores[:length, row].argmax(-1)) if label != blank]
        labels[row, : len(found)] = found
    return labels, (labels >= 0).sum(1)


@ol.composite(
    outputs=["labels", "lengths"],
    samples=lambda rng: [(rng.normal(size=(9, 4, 3)), np.array([9, 0, 5, 1]), {"blank": blank}) for blank in (0, 2)],
    reference=_reference,
)
def greedy_decode(scores: ol.Var, input_lengths: ol.Var | None = None, *, blank: int = 0) -> tuple[ol.Var, ol.Var]:
    """The best class at each step of `[time, batch, classes]`, with repeats merged and blanks dropped.

    Returns the labels as `[batch, time]`, padded with -1, and how many each sequence has.
    """
    if scores.ndim != 3:
        raise ValueError("the scores must be [time, batch, classes]")
    best, steps = xp.argmax(scores, axis=-1).T, xp.arange(scores.shape[0])
    kept = (best != blank) & ((best != xp.roll(best, 1, axis=1)) | (steps == 0))
    if input_lengths is not None:
        kept = kept & (steps < input_lengths[:, None])
    labels = xp.take_along_axis(xp.where(kept, best, -1), xp.argsort(~kept))
    return labels, xp.sum(kept, axis=1)
