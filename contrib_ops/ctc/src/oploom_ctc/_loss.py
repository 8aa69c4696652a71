"""The CTC loss: a kernel op, whose hand-written grad maker emits a second kernel op."""

import itertools
from typing import Any, Literal

import numpy as np

import oploom as ol
import oploom_math as xp

from ._lattice import Lattice

_INPUTS = "log_probs[t,n,c], targets[n,s]:int64, input_lengths[n]:int64, target_lengths[n]:int64"
_FLOATS = ["float16", "float32", "float64"]


def _samples(rng: np.random.Generator) -> list[tuple[Any, ...]]:
    targets = np.array([[1, 1], [2, 1], [2, 0], [0, 0], [1, 2]])
    return [(rng.normal(size=(4, 5, 3)), targets, np.array([4, 4, 2, 3, 2]), np.array([2, 2, 1, 0, 2]))]


def _by_enumeration(log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any) -> Any:
    """Each loss and its gradient, from every path that collapses to the target."""
    values, gradient = np.zeros(len(targets)), np.zeros_like(log_probs)
    for row, (steps, length) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        paths = [
            (range(steps), row, path)
            for path in itertools.product(range(log_probs.shape[2]), repeat=steps)
            if [label for label, _ in itertools.groupby(path) if label] == list(targets[row, :length])
        ]
        if not paths:
            raise ValueError("no path gives this target")
        values[row] = -np.logaddexp.reduce([log_probs[path].sum() for path in paths])
        for path in paths:
            gradient[path] -= np.exp(log_probs[path].sum() + values[row])
    return values, gradient


@ol.kernel(
    f"{_INPUTS}, weights[n] -> out[t,n,c]",
    dtypes=_FLOATS,
    samples=lambda rng: [(*sample, rng.normal(size=5)) for sample in _samples(rng)],
    reference=lambda *inputs: _by_enumeration(*inputs[:4])[1] * inputs[4][:, None],
)
def losses_grad(
    log_probs: ol.Array,
    targets: ol.Array,
    input_lengths: ol.Array,
    target_lengths: ol.Array,
    weights: ol.Array,
    *,
    blank: int = 0,
) -> ol.Array:
    """The gradient of `losses` for `log_probs`, with each sequence's loss weighted."""
    lattice, gradient = Lattice(log_probs, targets, input_lengths, target_lengths, blank), np.zeros(log_probs.shape)
    steps, rows = np.ogrid[: len(log_probs), : len(targets)]
    np.add.at(gradient, (steps[..., None], rows[..., None], lattice.labels), lattice.posteriors() * -weights[:, None])
    return gradient.astype(np.result_type(log_probs, weights))


class LossesGradMaker(ol.SingleGradOpDescMaker):
    """The lattice is computed again, which costs less than keeping it alive through the backward pass."""

    def apply(self) -> ol.OpDesc:
        inputs = {slot: self.input(slot) for slot in self.input_names()} | {"weights": self.output_grad("out")}
        return ol.OpDesc(losses_grad.type, inputs, {"out": self.input_grad("log_probs")}, self.attrs)


@ol.kernel(
    f"{_INPUTS} -> out[n]",
    dtypes=_FLOATS,
    grad=LossesGradMaker,
    order=1,
    samples=_samples,
    reference=lambda *inputs: _by_enumeration(*inputs)[0],
)
def losses(
    log_probs: ol.Array, targets: ol.Array, input_lengths: ol.Array, target_lengths: ol.Array, *, blank: int = 0
) -> ol.Array:
    """Each sequence's CTC loss. It is infinite, with a gradient of 0, if the input is too short for the target."""
    return -Lattice(log_probs, targets, input_lengths, target_lengths, blank).forward()[1].astype(log_probs.dtype)


def ctc_loss(
    log_probs: ol.Operand,
    targets: ol.Operand,
    input_lengths: ol.Operand,
    target_lengths: ol.Operand,
    *,
    blank: int = 0,
    reduction: Literal["mean", "sum", "none"] = "mean",
    zero_infinity: bool = False,
) -> ol.Var:
    """The CTC loss of `[time, batch, classes]` log-probabilities against padded `[batch, labels]` targets.

    As in PyTorch, the mean first divides each loss by its target's length.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ol.OploomError(f"the reduction is mean, sum or none; got {reduction!r}")
    each: ol.Var = losses(log_probs, targets, input_lengths, target_lengths, blank=blank)
    if zero_infinity:
        each = xp.where(xp.isinf(each), 0, each)
    if reduction == "mean":
        return xp.mean(each / xp.astype(xp.maximum(target_lengths, 1), each.dtype))
    return xp.sum(each) if reduction == "sum" else each
