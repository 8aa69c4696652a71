"""Finding the logits behind a model's probabilities, however the model computes them."""

import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float, kind_of, limits_of, promoted
from oploom.internal import UNCHANGED, makers
from oploom_activations import log_softmax, logsigmoid

from ._editing import repeated
from ._probing import Probe

Activation: TypeAlias = Literal["softmax", "sigmoid"]

SELECTING = (
    *UNCHANGED,
    *(f"math.{name}" for name in ("astype", "broadcast_to", "concat", "flip", "gather", "max", "min", "permute_dims")),
    *(f"math.{name}" for name in ("reshape", "slice", "split", "take", "take_along_axis")),
)
_UNBOUNDED = (*SELECTING, "core.constant", "math.add", "math.subtract", "math.multiply", "math.mean", "math.sum")
_NEAREST = 16  # A spelling of softmax or sigmoid has fewer ops than this.


class Logits(NamedTuple):
    value: ol.Var
    axis: int | None
    """The one along which the probabilities sum to 1, if there is one."""


def logits_behind(probe: Probe, name: str, activation: Activation) -> Logits | None:
    """What that activation turns into the value, if it is probabilities. In a mode where it is not, it stays.

    They are computed from the scores inside the model where that gives the same, as a probability that has rounded to
    0 or 1 has lost its gradient.
    """
    value, axes = ol.Var(probe.block, name), _summing_axes(probe, name)
    if axes is not None and (activation == "sigmoid" or axes or _is_cut_from_shares(probe, name)):
        log = _checked_log(probe, value, complement=False)
        log = log if activation == "softmax" else log - _checked_log(probe, value, complement=True)
        return Logits(log, max(axes, default=None))
    for flag in probe.flags(name)[:1]:
        on, off = (logits_behind(probe.given(flag, setting), name, activation) for setting in (True, False))
        if found := on or off:
            chosen = xp.where(ol.Var(probe.block, flag), on.value if on else value, off.value if off else value)
            return Logits(chosen, found.axis)
    return None


def _is_cut_from_shares(probe: Probe, name: str) -> bool:
    """Whether it is a selection or a clip of values that sum to 1. Other bounded scores may well be meant as logits."""
    made_by = makers(probe.head([name]))
    while (op := made_by.get(name)) is not None and op.type in (*SELECTING, "math.clip", "math.maximum"):
        if _summing_axes(probe, name := op.input_vars[0]):
            return True
    return False


def _summing_axes(probe: Probe, name: str) -> set[int] | None:
    """Those along which a value sums to 1; or None unless it lies between 0 and 1 whatever the weights are."""
    if all(op.type in _UNBOUNDED for op in probe.head([name]).ops):  # This spares most models the trials.
        return None
    tolerance, axes, seen = probe.tolerance(name), set(range(probe.block.spec(name).ndim)), set[float]()
    for (value,) in probe.trials([name]):
        finite = value[np.isfinite(value)]  # A softmax with no shift overflows.
        if ((finite < -tolerance) | (finite > 1 + tolerance)).any():
            return None
        seen.update([finite.min(), finite.max()] if finite.size else [])
        sums = {axis: value.sum(axis) for axis in axes if value.shape[axis] > 1}
        axes = {axis for axis, total in sums.items() if not (abs(total[total != 0] - 1) > 0.02).any()}  # 0 is padding.
    return axes if len(seen) > 1 else None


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
    wide = promoted(value.dtype, np.float32)
    return xp.log(xp.maximum(xp.astype(value, wide), limits_of(wide).tiny))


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
        if op is None or not is_float(value):
            return _plain_log(value)
        if op.type in SELECTING:
            logs = {held: self.of(held).name for held in op.input_vars if is_float(self._block.spec(held))}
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
            case "math.where":
                return xp.where(ol.Var(self._block, first), self.of(op.input_vars[1]), self.of(last))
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
            if (kind_of(scores), scores.ndim) != ("f", value.ndim):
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
