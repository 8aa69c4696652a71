"""From a model and its data to a program that computes a loss."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.inputs import MODE, as_program, match_inputs
from oploom_activations import log_softmax, sigmoid, softmax

from ._optimizers import STATE
from ._reading import parts

Model: TypeAlias = ol.ProgramDesc | Callable[..., Any]
Loss: TypeAlias = str | Callable[[ol.Var, ol.Var], ol.Var]

LOSSES: dict[str, Callable[[ol.Var, ol.Var], ol.Var]] = {
    "cross_entropy": nn.cross_entropy,
    "binary_cross_entropy": nn.binary_cross_entropy_with_logits,
    "mse": nn.mse_loss,
    "huber": nn.huber_loss,
    "kl": lambda logits, target: nn.kl_div(log_softmax(logits), target, reduction="batchmean"),
}
_LOGITS_OF = {"cross_entropy": softmax.type, "kl": softmax.type, "binary_cross_entropy": sigmoid.type}
_REARRANGING = ("core.identity", "math.reshape", "math.permute_dims", "math.astype")
_USUAL_TARGETS = ("labels", "label", "y", "targets", "target")
IGNORED = -100
TARGET = "fit.target"


def traced(model: Model, data: Mapping[str, ol.Array], declared: Sequence[str] = ()) -> ol.ProgramDesc:
    """A function is traced with any number of examples, and with its floating-point inputs in float32."""
    numeric = {name: array for name, array in data.items() if array.dtype.kind in "biuf"}
    specs = {
        n: ol.Spec(("batch", *a.shape[1:]), np.float32 if a.dtype.kind == "f" else a.dtype) for n, a in numeric.items()
    }
    program = as_program(model, specs, declared)
    if program is not model and not declared and any(program.state[n].dtype == np.float64 for n in program.parameters):
        for name in (name for name, spec in program.inputs.items() if spec.dtype.kind in "iu"):
            _warn(f"the model has float64 parameters, perhaps because {name!r} holds integers; cast it to float32")
    return program


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def with_loss(
    model: ol.ProgramDesc, data: Mapping[str, ol.Array], loss: Loss | None, chosen: str | None, target: str | None
) -> tuple[ol.ProgramDesc, dict[str, str]]:
    """A copy whose outputs are `loss` and perhaps `accuracy`, and the array in the data behind each of its inputs."""
    program, sources = model.clone(), _sources(model, data, [target] if target else _USUAL_TARGETS)
    if f"{STATE}step" in program.state:
        raise ol.OploomError("this program already has an optimizer; train `program.prune(updates=False)` instead")
    if MODE not in program.inputs and any(op.type == "nn.dropout" for op in program.block.ops):
        _warn(f"the model has dropout but no input {MODE!r}, so dropout stays on in validation and prediction")
    if loss is None and "loss" in program.outputs:
        program.outputs = {name: program.outputs[name] for name in ("loss", "accuracy") if name in program.outputs}
        with program.edit():
            program.outputs = {name: xp.mean(program.var(name)).name for name in program.outputs}
        return program, sources
    if loss is None:
        raise ol.OploomError(f"the model has no output named 'loss', so choose a loss: {', '.join(LOSSES)}")

    scores = [name for name in program.outputs if program.var(name).dtype.kind == "f"]
    prediction = program.var(chosen or _only(scores, "prediction", ("logits",)))
    target = target or _only([name for name in data if name not in {MODE, *sources.values()}], "target", _USUAL_TARGETS)
    if target not in data:
        raise ol.OploomError(f"the data has no target {target!r}; it has: {', '.join(data)}")
    if not (callable(loss) or loss in LOSSES):
        raise ol.OploomError(f"there is no loss {loss!r}; choose from: {', '.join(LOSSES)}")
    array = data[target]
    with program.edit():
        prediction = _as_logits(prediction, _LOGITS_OF[loss]) if loss in _LOGITS_OF else prediction
        prediction = _classes_last(prediction, array) if loss == "cross_entropy" else prediction
    classes = loss == "cross_entropy" and (array.ndim != prediction.ndim or array.shape[-1] == 1)
    shape = prediction.shape[:-1] if classes else prediction.shape
    _check_targets(loss, classes, target, array, prediction)
    dtype = (
        np.int64 if classes else prediction.dtype if isinstance(loss, str) or array.dtype.kind == "f" else array.dtype
    )
    with program.edit():
        # The target shares the prediction's symbolic sizes, and `[n]` and `[n,1]` mean the same.
        sizes = [dim if isinstance(dim, ol.dims.Symbol) else n for n, dim in zip(array.shape, shape, strict=False)]
        wanted = program.add_input(TARGET, ol.Spec((*shape[:1], *sizes[1:], *array.shape[max(len(sizes), 1) :]), dtype))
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
            program.outputs["accuracy"] = _share(xp.argmax(prediction, axis=-1) == wanted, wanted >= 0).name
        elif loss == "binary_cross_entropy":
            program.outputs["accuracy"] = xp.mean((prediction > 0) == (wanted > 0.5)).name
    return program, sources | {TARGET: target}


def _check_targets(loss: Loss, classes: bool, name: str, array: ol.Array, prediction: ol.Var) -> None:
    if array.dtype.kind not in "biuf" or not prediction.ndim:
        raise ol.OploomError(f"the target {name!r} must hold numbers, and the prediction needs an axis of examples")
    count = prediction.shape[-1]
    if classes and isinstance(count, int):
        if count < 2:
            raise ol.OploomError("cross_entropy needs a score for each class; for one score use binary_cross_entropy")
        for part in parts(array):
            if (bad := ((part < 0) | (part >= count)) & (part != IGNORED)).any():
                raise ol.OploomError(f"{name!r} holds {part[bad][0]}, but the model's classes are 0 to {count - 1}")
    elif not classes and loss in _LOGITS_OF:
        for part in parts(array):
            if (bad := (part < 0) | (part > 1)).any():
                raise ol.OploomError(f"{name!r} holds {part[bad][0]}, but {loss} takes probabilities, from 0 to 1")


def _as_logits(prediction: ol.Var, activation: str) -> ol.Var:
    """What a loss on logits needs: an inference model often ends in the very activation that the loss applies."""
    block = prediction.block
    makers = {name: op for op in block.ops for name in op.output_vars}
    rearrangements, op = [], makers.get(prediction.name)
    while op is not None and op.type in _REARRANGING:
        rearrangements.append(op)
        op = makers.get(op.input_vars[0])
    if op is None or op.type != activation:
        return prediction
    logits = ol.Var(block, op.input_vars[0])
    logits = log_softmax(logits, **op.attrs) if activation == softmax.type else logits
    for op in reversed(rearrangements):
        logits = ol.op(op.type)(logits, **op.attrs)
    return logits


def _classes_last(prediction: ol.Var, labels: ol.Array) -> ol.Var:
    """Models of images give `[batch, classes, ...]`, for labels of `[batch, ...]`."""
    if prediction.ndim < 3 or labels.ndim != prediction.ndim - 1 or not isinstance(prediction.shape[1], int):
        return prediction

    def fit(shape: ol.dims.Shape) -> bool:
        return all(not isinstance(dim, int) or dim == n for dim, n in zip(shape, labels.shape[1:], strict=True))

    already = isinstance(prediction.shape[-1], int) and fit(prediction.shape[1:-1])
    return xp.moveaxis(prediction, 1, -1) if not already and fit(prediction.shape[2:]) else prediction


def _sources(model: ol.ProgramDesc, data: Mapping[str, ol.Array], targets: Sequence[str]) -> dict[str, str]:
    """The array behind each input. One that has none keeps its name, for the message that it is missing."""
    inputs = [name for name in model.inputs if name != MODE]
    found = match_inputs(inputs, [name for name in data if name not in targets or name in inputs])
    return {name: found.get(name, name) for name in inputs}


def _share(hits: ol.Var, counted: ol.Var) -> ol.Var:
    return xp.sum(hits) / xp.sum(counted)


def _only(names: list[str], what: str, usual: tuple[str, ...]) -> str:
    candidates = names if len(names) == 1 else [name for name in names if name in usual]
    if len(candidates) != 1:
        choice = f"name it with --{what} or {what}=, from: {', '.join(names)}" if names else "there is none to choose"
        raise ol.OploomError(f"cannot tell which array is the {what}; {choice}")
    return candidates[0]
