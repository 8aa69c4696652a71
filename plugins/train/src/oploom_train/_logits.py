"""Giving a loss that wants logits those behind a model's probabilities, however the model computes them."""

import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import log_softmax, logsigmoid

from ._probing import Probe
from ._rewriting import expansion, makers, redirect, repeated

Activation: TypeAlias = Literal["softmax", "sigmoid"]

_APPLIED_BY: dict[str, Activation] = {
    "nn.cross_entropy": "softmax",
    "activations.log_softmax": "softmax",
    "activations.softmax": "softmax",
    "math.logsumexp": "softmax",
    "nn.binary_cross_entropy_with_logits": "sigmoid",
    "activations.logsigmoid": "sigmoid",
    "activations.sigmoid": "sigmoid",
    "activations.softplus": "sigmoid",
    "math.logistic": "sigmoid",
    "math.logaddexp": "sigmoid",
}
# In a model, the others may be part of a layer.
_LOSSES = (
    "nn.cross_entropy",
    "activations.log_softmax",
    "nn.binary_cross_entropy_with_logits",
    "activations.logsigmoid",
)
_SELECTING = (
    "core.identity",
    *(f"math.{name}" for name in ("astype", "broadcast_to", "concat", "flip", "gather", "max", "min", "permute_dims")),
    *(f"math.{name}" for name in ("reshape", "slice", "split", "take", "take_along_axis")),
)
_SCALING = (
    "math.multiply",
    "math.divide",
    "math.negative",
    "math.abs",
    "math.clip",
    "math.where",
    "core.stop_gradient",
)
_UNBOUNDED = (*_SELECTING, "core.constant", "math.add", "math.subtract", "math.multiply", "math.mean", "math.sum")
_NEAREST = 16  # A spelling of softmax or sigmoid has fewer ops than this.


class Probabilities(NamedTuple):
    axis: int | None
    """The one along which they sum to 1, if there is one."""


def probabilities(probe: Probe, name: str) -> Probabilities | None:
    """Whether a value lies between 0 and 1 whatever the weights are."""
    if all(op.type in _UNBOUNDED for op in probe.head([name]).ops):  # This spares most models the trials.
        return None
    tolerance, axes, seen = probe.tolerance(name), set(range(1, probe.block.spec(name).ndim)), set[float]()
    for (value,) in probe.trials([name]):
        finite = value[np.isfinite(value)]  # A softmax with no shift overflows.
        if ((finite < -tolerance) | (finite > 1 + tolerance)).any():
            return None
        seen.update([finite.min(), finite.max()] if finite.size else [])
        axes = {axis for axis in axes if value.shape[axis] > 1 and not (abs(value.sum(axis) - 1) > 0.02).any()}
    return Probabilities(max(axes, default=None)) if len(seen) > 1 else None


def logits(probe: Probe, value: ol.Var, activation: Activation) -> ol.Var:
    """What that activation turns into these probabilities.

    They are computed from the scores inside the model where that gives the same, as a probability that has rounded to
    0 or 1 has lost its gradient.
    """
    log = _checked_log(probe, value, complement=False)
    return log if activation == "softmax" else log - _checked_log(probe, value, complement=True)


def activation_in(loss: ol.BlockDesc, scores: set[str]) -> Activation | None:
    """The activation that a loss applies to the variables in `scores`."""
    scores, grown = set(scores), set[str]()
    for op in loss.ops:
        if not grown.isdisjoint(op.input_vars) and op.type in ("math.sum", "math.add", "math.log1p"):
            return "softmax" if op.type == "math.sum" else "sigmoid"
        if scores.isdisjoint(op.input_vars):
            continue
        if op.type in _APPLIED_BY:
            return _APPLIED_BY[op.type]
        if op.type == "math.exp":
            grown.update(op.output_vars)
        elif op.type in (*_SELECTING, *_SCALING) or (op.type == "math.subtract" and scores >= set(op.input_vars)):
            scores.update(op.output_vars if len(set(op.input_vars) & scores) == 1 or op.type != "math.multiply" else ())
        elif not op.type.startswith("math.") and (body := expansion(loss, op)):
            inner = {arg for arg, name in zip(body.args, op.input_vars, strict=True) if name in scores}
            if found := activation_in(body, inner):
                return found
    return None


def mend_losses(probe: Probe) -> bool:
    """Give each loss op in the block the logits behind its input, if that is probabilities. Says whether any was."""
    block, mended = probe.block, dict[int, ol.OpDesc]()
    for place, op in enumerate(list(block.ops)):
        if op.type in _LOSSES and (new := _mended(probe, op.input_vars[0], _APPLIED_BY[op.type])) is not None:
            mended[place] = op.replace(inputs=op.renamed({op.input_vars[0]: new.name}).inputs)
    if mended:
        block.ops = [mended.get(place, op) for place, op in enumerate(block.ops)]
        redirect(block, {})
    return bool(mended)


def _mended(probe: Probe, name: str, activation: Activation) -> ol.Var | None:
    block, op = probe.block, makers(probe.head([name])).get(name)
    if op is not None and op.type in ("math.divide", "math.multiply") and not block.spec(op.input_vars[1]).ndim:
        found = probabilities(probe, op.input_vars[0])
        if found and found.axis is not None:  # A temperature is meant for the logits.
            scores = logits(probe, ol.Var(block, op.input_vars[0]), activation)
            return ol.Var(block, repeated(block, op, {op.input_vars[0]: scores.name})[0])
    return logits(probe, ol.Var(block, name), activation) if probabilities(probe, name) else None


def _checked_log(probe: Probe, value: ol.Var, *, complement: bool) -> ol.Var:
    """The logarithm of the probabilities, or of 1 less them."""
    with contextlib.suppress(ol.OploomError):
        log = _Logs(probe, value.name, complement).of(value.name)
        pairs = ((1 - p if complement else p, found) for p, found in probe.trials([value.name, log.name]))
        if _agree(((wanted, np.exp(np.minimum(found, 1))) for wanted, found in pairs), probe.tolerance(value.name)):
            return xp.astype(log, value.dtype)
    return xp.astype(_plain_log(1 - value if complement else value), value.dtype)


def _agree(pairs: Iterator[tuple[ol.Array, ol.Array]], tolerance: float) -> bool:
    compared = False
    for wanted, found in pairs:
        if wanted.shape != found.shape or not (abs(wanted - found)[np.isfinite(wanted)] <= tolerance).all():
            return False
        compared = compared or bool(np.isfinite(wanted).any())
    return compared


def _plain_log(value: ol.Var) -> ol.Var:
    wide = np.result_type(value.dtype, np.float32)
    return xp.log(xp.maximum(xp.astype(value, wide), np.finfo(wide).tiny))


class _Logs:
    """Moves a logarithm back through a model's last ops, until it meets a softmax or a sigmoid.

    With `complement` it takes 1 less each of those, which is right through selections and means. The caller checks.
    """

    def __init__(self, probe: Probe, last: str, complement: bool) -> None:
        self._probe, self._block, self._complement = probe, probe.block, complement
        self._made_by, self._known = makers(probe.head([last])), dict[str, ol.Var]()

    def of(self, name: str) -> ol.Var:
        if name not in self._known:
            self._known[name] = self._of(name)
        return self._known[name]

    def _of(self, name: str) -> ol.Var:
        value, op = ol.Var(self._block, name), self._made_by.get(name)
        if op is None or value.dtype.kind != "f":
            return _plain_log(value)
        if op.type in _SELECTING:
            logs = {held: self.of(held).name for held in op.input_vars if self._block.spec(held).dtype.kind == "f"}
            if logs:
                return ol.Var(self._block, repeated(self._block, op, logs)[op.output_vars.index(name)])
        if (found := self._of_an_activation(value)) is not None:
            return found
        first, last = (op.input_vars or [name])[0], (op.input_vars or [name])[-1]
        match op.type:
            case "math.mean" | "math.sum":
                total = xp.logsumexp(self.of(first), axis=op.attrs["axis"], keepdims=op.attrs["keepdims"])
                count = xp.asarray(self.of(first).size, dtype=total.dtype) / total.size
                return total - xp.log(count) if op.type == "math.mean" else total
            case "math.add":
                return xp.logsumexp(xp.stack(xp.broadcast_arrays(self.of(first), self.of(last))), axis=0)
            case "math.multiply":
                return self.of(first) + self.of(last)
            case "math.divide":
                return self.of(first) - self.of(last)
            case "math.reciprocal":
                return -self.of(first)
            case "math.exp":
                return ol.Var(self._block, first)
            case "math.clip":  # One that only keeps a later logarithm finite makes no difference to the check.
                return self.of(first)
        return _plain_log(value)

    def _of_an_activation(self, value: ol.Var) -> ol.Var | None:
        """Tries the nearest values first, so that no op which matters is passed over."""
        tolerance = self._probe.tolerance(value.name)
        earlier = dict.fromkeys(
            name for op in self._probe.head([value.name]).ops[::-1][:_NEAREST] for name in op.input_vars
        )
        for scores in (ol.Var(self._block, name) for name in earlier):
            if (scores.dtype.kind, scores.ndim) != ("f", value.ndim):
                continue
            if not self._probe.is_function_of(value.name, scores.name):
                continue
            trials = list(self._probe.trials([value.name, scores.name], scores.name))
            for factor in (1, -1, 2, -2):
                if _agree(((p, 0.5 + np.tanh(factor * z / 2) / 2) for p, z in trials), tolerance):
                    return logsigmoid(xp.reshape(scores, value.shape) * (-factor if self._complement else factor))
            for axis in reversed(range(value.ndim)):
                if _agree(((p, np.exp(z - np.logaddexp.reduce(z, axis, keepdims=True))) for p, z in trials), tolerance):
                    log = log_softmax(xp.reshape(scores, value.shape), axis=axis)
                    return _log_of_the_others(log, axis) if self._complement else log
        return None


def _log_of_the_others(log: ol.Var, axis: int) -> ol.Var:
    """Only the likeliest class can be so near 1 that the others must be added up."""
    likeliest = log > np.log(0.75).item()
    others = xp.logsumexp(xp.where(likeliest, -xp.inf, log), axis=axis, keepdims=True)
    return xp.where(likeliest, others, xp.log1p(-xp.exp(xp.where(likeliest, -1, log))))
