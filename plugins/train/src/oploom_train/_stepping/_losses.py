"""Comparing a model's prediction with the target, by a named loss or by a function."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.dtypes import is_complex, is_float, is_integer, promoted
from oploom_activations import log_softmax

from .._feeding import check_numeric, parts
from .._programs import Activation, Probe, logits_behind, mend_losses
from ._scores import class_axis, without_unit_axes

Loss: TypeAlias = str | Callable[[ol.Var, ol.Var], ol.Var]

LOSSES: dict[str, Callable[[ol.Var, ol.Var], ol.Var]] = {
    "cross_entropy": nn.cross_entropy,
    "binary_cross_entropy": nn.binary_cross_entropy_with_logits,
    "mse": nn.mse_loss,
    "huber": nn.huber_loss,
    "kl": lambda logits, target: nn.kl_div(log_softmax(logits), target, reduction="batchmean"),
}
_ACTIVATIONS: dict[str, Activation] = {"cross_entropy": "softmax", "kl": "softmax", "binary_cross_entropy": "sigmoid"}
IGNORED = -100
TARGET = "fit.target"


class Comparison(NamedTuple):
    metrics: dict[str, ol.Var]
    """`loss`, and perhaps `accuracy`."""

    of_logits: bool
    """Whether the prediction is probabilities, and the loss was taken on the logits behind them."""


def compare(
    program: ol.ProgramDesc, probe: Probe, prediction: ol.Var, loss: Loss, target: str, arrays: list[ol.Array]
) -> Comparison:
    """Add the loss, and an input for the target, whose `arrays` are those for training and for any validation."""
    if not (callable(loss) or (isinstance(loss, str) and loss in LOSSES)):
        raise ol.OploomError(f"there is no loss {loss!r}; choose from: {', '.join(LOSSES)}")
    check_numeric(target, arrays[0])
    if not prediction.ndim or not arrays[0].ndim:
        raise ol.OploomError(f"the prediction and the target {target!r} each need an axis of examples")
    activation = _activation(loss)
    if isinstance(loss, str):
        prediction = without_unit_axes(prediction, arrays[0], activation == "softmax")
    found = logits_behind(probe, prediction.name, activation) if activation else None
    axis = ((found and found.axis) or class_axis(prediction, arrays[0])) if activation == "softmax" else -1
    prediction = found.value if found else prediction
    prediction, wanted, classes = _paired(program, prediction, axis, loss, arrays[0])
    for array in arrays:
        _check_targets(loss, classes, target, array, prediction)
    first = len(program.block.ops)
    metrics = _metrics(loss, prediction, wanted, classes)
    return Comparison(metrics, mend_losses(probe, first) if callable(loss) else bool(found))


def _metrics(loss: Loss, prediction: ol.Var, wanted: ol.Var, classes: bool) -> dict[str, ol.Var]:
    block, shape = prediction.block, prediction.shape[:-1] if classes else prediction.shape
    # `[n]` and `[n,1]` mean the same.
    column = ol.dims.same(wanted.shape, (*shape, 1)) or ol.dims.same((*wanted.shape, 1), shape)
    if isinstance(loss, str):
        wanted = xp.reshape(wanted, shape) if column else wanted
    first = len(block.ops)
    metrics = {"loss": (LOSSES[loss] if isinstance(loss, str) else loss)(prediction, wanted)}
    made = [block.spec(name) for op in block.ops[first:] for name in op.output_vars]
    if column and callable(loss) and any(ol.dims.same(spec.shape, shape[:1] * 2) for spec in made):
        raise ol.OploomError(f"the loss broadcasts the prediction {prediction.spec} against the target {wanted.spec}")
    if classes:
        metrics["accuracy"] = xp.sum(xp.argmax(prediction, axis=-1) == wanted) / xp.sum(wanted >= 0)
    elif loss == "cross_entropy":
        metrics["accuracy"] = xp.argmax(prediction, axis=-1) == xp.argmax(wanted, axis=-1)
    elif loss == "binary_cross_entropy":
        metrics["accuracy"] = (prediction > 0) == (wanted > 0.5)
    return metrics


def _activation(loss: Loss) -> Activation | None:
    return _ACTIVATIONS.get(loss) if isinstance(loss, str) else None


def _paired(
    program: ol.ProgramDesc, prediction: ol.Var, axis: int, loss: Loss, array: ol.Array
) -> tuple[ol.Var, ol.Var, bool]:
    """The scores and a new input for the target, both with the classes last, and whether that holds class numbers."""
    prediction = xp.moveaxis(prediction, axis, -1)
    axis = axis if array.ndim == prediction.ndim else -1
    given = np.moveaxis(array, axis, -1).shape
    classes = loss == "cross_entropy" and (array.ndim != prediction.ndim or given[-1] == 1)
    if classes or (callable(loss) and is_integer(array) and array.size == len(array)):
        dtype: Any = np.int64
    else:
        dtype = prediction.dtype if isinstance(loss, str) or is_float(array) else array.dtype
        dtype = promoted(prediction, 1j) if is_complex(array) and (callable(loss) or is_complex(prediction)) else dtype
    # The target shares the prediction's symbolic sizes.
    shape = prediction.shape[:-1] if classes else prediction.shape
    shared = [dim if isinstance(dim, ol.dims.Symbol) else n for n, dim in zip(given, shape, strict=False)]
    sizes = [*shape[:1], *shared[1:], *given[max(len(shared), 1) :]]
    sizes.insert(axis % len(sizes), sizes.pop())  # back in the order of the array
    return prediction, xp.moveaxis(program.add_input(TARGET, ol.Spec(sizes, dtype)), axis, -1), classes


def _check_targets(loss: Loss, classes: bool, name: str, array: ol.Array, prediction: ol.Var) -> None:
    check_numeric(name, array)
    count = prediction.shape[-1]
    if classes and isinstance(count, int):
        if count < 2:
            raise ol.OploomError("cross_entropy needs a score for each class; for one score use binary_cross_entropy")
        for part in parts(array):
            if (bad := ((part < 0) | (part >= count)) & (part != IGNORED)).any():
                from_one = all(((labels >= 1) & (labels <= count)).all() for labels in parts(array))
                raise ol.OploomError(
                    f"{name!r} holds {part[bad][0]}, but the model's classes are 0 to {count - 1}"
                    + ". The labels seem to count from 1; if so, subtract 1." * from_one
                )
    elif not classes and _activation(loss):
        for part in parts(array):
            if (bad := (part < 0) | (part > 1)).any():
                raise ol.OploomError(f"{name!r} holds {part[bad][0]}, but {loss} takes probabilities, from 0 to 1")
