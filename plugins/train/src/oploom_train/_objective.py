"""From a model and its data to a program that computes a loss."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.inputs import MODE
from oploom_activations import log_softmax, sigmoid, softmax

from ._examples import Data, check_numeric, check_present
from ._optimizers import STATE
from ._reading import parts
from ._scores import as_logits, class_axis, without_unit_axes
from ._sources import input_sources, sole, target_name

Loss: TypeAlias = str | Callable[[ol.Var, ol.Var], ol.Var]

LOSSES: dict[str, Callable[[ol.Var, ol.Var], ol.Var]] = {
    "cross_entropy": nn.cross_entropy,
    "binary_cross_entropy": nn.binary_cross_entropy_with_logits,
    "mse": nn.mse_loss,
    "huber": nn.huber_loss,
    "kl": lambda logits, target: nn.kl_div(log_softmax(logits), target, reduction="batchmean"),
}
_LOGITS_OF = {"cross_entropy": softmax.type, "kl": softmax.type, "binary_cross_entropy": sigmoid.type}
IGNORED = -100
TARGET = "fit.target"


def with_loss(
    model: ol.ProgramDesc, data: Data, held_out: Data, loss: Loss | None, chosen: str | None, target: str | None
) -> tuple[ol.ProgramDesc, dict[str, str]]:
    """A copy whose outputs are `loss` and perhaps `accuracy`, and the array in the data behind each of its inputs."""
    program, sources = model.clone(), input_sources(model, data, target)
    if f"{STATE}step" in program.state:
        raise ol.OploomError("this program already has an optimizer; train `program.prune(updates=False)` instead")
    if MODE not in program.inputs and any(op.type == "nn.dropout" for op in program.block.ops):
        message = f"the model has dropout but no input {MODE!r}, so dropout stays on in validation and prediction"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    if loss is None and "loss" in program.outputs:
        program.outputs = {name: program.outputs[name] for name in ("loss", "accuracy") if name in program.outputs}
        with program.edit():
            program.outputs = {name: xp.mean(program.var(name)).name for name in program.outputs}
        return program, sources
    if loss is None:
        raise ol.OploomError(f"the model has no output named 'loss', so choose a loss: {', '.join(LOSSES)}")

    scores = [name for name in program.outputs if program.var(name).dtype.kind == "f"]
    prediction = program.var(chosen or sole(scores, "prediction", ("logits",)))
    check_present({source: model.inputs[name] for name, source in sources.items()}, data)
    target = target or target_name(data, {MODE, *sources.values()})
    if target not in data:
        raise ol.OploomError(f"the data has no target {target!r}; it has: {', '.join(data)}")
    if not (callable(loss) or (isinstance(loss, str) and loss in LOSSES)):
        raise ol.OploomError(f"there is no loss {loss!r}; choose from: {', '.join(LOSSES)}")
    with program.edit():
        prediction, wanted, classes = _paired(program, prediction, loss, target, data[target])
        for array in (arrays[target] for arrays in (data, held_out) if target in arrays):
            _check_targets(loss, classes, target, array, prediction)
        shape = prediction.shape[:-1] if classes else prediction.shape
        # `[n]` and `[n,1]` mean the same.
        column = ol.dims.same(wanted.shape, (*shape, 1)) or ol.dims.same((*wanted.shape, 1), shape)
        if isinstance(loss, str):
            wanted = xp.reshape(wanted, shape) if column else wanted
        first = len(program.block.ops)
        value = (LOSSES[loss] if isinstance(loss, str) else loss)(prediction, wanted)
        made = [program.block.spec(name) for op in program.block.ops[first:] for name in op.output_vars]
        if column and callable(loss) and any(ol.dims.same(spec.shape, shape[:1] * 2) for spec in made):
            raise ol.OploomError(
                f"the loss broadcasts the prediction {prediction.spec} against the target {wanted.spec}"
            )
        program.outputs = {"loss": xp.mean(value).name}
        if classes:
            hits, counted = xp.argmax(prediction, axis=-1) == wanted, wanted >= 0
            program.outputs["accuracy"] = (xp.sum(hits) / xp.sum(counted)).name
        elif loss == "cross_entropy":
            program.outputs["accuracy"] = xp.mean(xp.argmax(prediction, axis=-1) == xp.argmax(wanted, axis=-1)).name
        elif loss == "binary_cross_entropy":
            program.outputs["accuracy"] = xp.mean((prediction > 0) == (wanted > 0.5)).name
    return program, sources | {TARGET: target}


def _activation(loss: Loss) -> str | None:
    """The type of the op that the loss itself applies to its logits."""
    return _LOGITS_OF.get(loss) if isinstance(loss, str) else None


def _paired(
    program: ol.ProgramDesc, prediction: ol.Var, loss: Loss, name: str, array: ol.Array
) -> tuple[ol.Var, ol.Var, bool]:
    """The scores and a new input for the target, both with any classes last, and whether that holds class numbers."""
    check_numeric(name, array)
    if not prediction.ndim or not array.ndim:
        raise ol.OploomError(f"the prediction and the target {name!r} each need an axis of examples")
    activation = _activation(loss)
    of_classes = activation == softmax.type
    prediction = without_unit_axes(prediction, array, of_classes) if isinstance(loss, str) else prediction
    axis = class_axis(prediction, array) if of_classes else -1
    prediction = as_logits(prediction, activation) if activation else prediction
    prediction = xp.moveaxis(prediction, axis, -1)
    axis = axis if array.ndim == prediction.ndim else -1
    given = np.moveaxis(array, axis, -1).shape
    classes = loss == "cross_entropy" and (array.ndim != prediction.ndim or given[-1] == 1)
    if classes or (callable(loss) and array.dtype.kind in "iu" and array.size == len(array)):
        dtype: Any = np.int64
    else:
        dtype = prediction.dtype if isinstance(loss, str) or array.dtype.kind == "f" else array.dtype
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
