"""From a model and its data to a program that computes a loss."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.inputs import MODE
from oploom_activations import log_softmax

Model: TypeAlias = ol.ProgramDesc | Callable[..., Any]
Loss: TypeAlias = str | Callable[[ol.Var, ol.Var], ol.Var]

LOSSES: dict[str, Callable[[ol.Var, ol.Var], ol.Var]] = {
    "cross_entropy": nn.cross_entropy,
    "binary_cross_entropy": nn.binary_cross_entropy_with_logits,
    "mse": nn.mse_loss,
    "huber": nn.huber_loss,
    "kl": lambda logits, target: nn.kl_div(log_softmax(logits), target, reduction="batchmean"),
}
_USUAL_TARGETS = ("labels", "label", "y", "targets", "target")
_TARGET = "fit.target"


def as_program(model: Model, data: Mapping[str, ol.Array]) -> ol.ProgramDesc:
    """A function is traced with any number of examples, and with its floating-point inputs in float32."""
    if isinstance(model, ol.ProgramDesc):
        return model
    specs = {}
    for name, parameter in inspect.signature(model).parameters.items():
        if name == MODE:
            specs[name] = ol.Spec((), bool)
        elif name in data:
            specs[name] = ol.Spec(("batch", *data[name].shape[1:]), _narrowed(data[name]))
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            raise ol.OploomError(f"the data lacks the model's input {name!r}; it has: {', '.join(data)}")
    return ol.trace(model, **specs)


def _narrowed(array: ol.Array) -> Any:
    return np.float32 if array.dtype.kind == "f" else array.dtype


def with_loss(
    model: ol.ProgramDesc, data: Mapping[str, ol.Array], loss: Loss | None, chosen: str | None, target: str | None
) -> tuple[ol.ProgramDesc, dict[str, str]]:
    """A copy whose outputs are `loss` and perhaps `accuracy`, and the array in the data behind each of its inputs."""
    program, sources = model.clone(), {name: name for name in model.inputs if name != MODE}
    if loss is None and "loss" in program.outputs:
        program.outputs = {name: program.outputs[name] for name in ("loss", "accuracy") if name in program.outputs}
        with program.edit():
            program.outputs = {name: xp.mean(program.var(name)).name for name in program.outputs}
        return program, sources

    prediction = program.var(chosen or _only(list(program.outputs), "prediction", ("logits",)))
    target = target or _only([name for name in data if name not in program.inputs], "target", _USUAL_TARGETS)
    if target not in data:
        raise ol.OploomError(f"the data has no target {target!r}; it has: {', '.join(data)}")
    if loss is None:
        raise ol.OploomError(f"the model has no output named 'loss', so choose a loss: {', '.join(LOSSES)}")
    if isinstance(loss, str) and loss not in LOSSES:
        raise ol.OploomError(f"there is no loss {loss!r}; choose from: {', '.join(LOSSES)}")
    array = data[target]
    classes = loss == "cross_entropy" and array.shape[1:] != tuple(map(int, prediction.shape[1:]))
    dtype = (
        np.int64 if classes else prediction.dtype if isinstance(loss, str) or array.dtype.kind == "f" else array.dtype
    )
    with program.edit():
        wanted = program.add_input(_TARGET, ol.Spec((*prediction.shape[:1], *array.shape[1:]), dtype))
        if isinstance(loss, str):
            wanted = _aligned(wanted, prediction.shape[:-1] if classes else prediction.shape)
        value = (LOSSES[loss] if isinstance(loss, str) else loss)(prediction, wanted)
        program.outputs = {"loss": xp.mean(value).name}
        if classes:
            program.outputs["accuracy"] = _share(xp.argmax(prediction, axis=-1) == wanted, wanted >= 0).name
        elif loss == "binary_cross_entropy":
            program.outputs["accuracy"] = xp.mean((prediction > 0) == (wanted > 0.5)).name
    return program, sources | {_TARGET: target}


def _aligned(target: ol.Var, shape: ol.dims.Shape) -> ol.Var:
    """A target of `[n]` and one of `[n,1]` mean the same."""
    if ol.dims.same(target.shape, (*shape, 1)) or ol.dims.same((*target.shape, 1), shape):
        return xp.reshape(target, shape)
    return target


def _share(hits: ol.Var, counted: ol.Var) -> ol.Var:
    return xp.sum(hits) / xp.sum(counted)


def _only(names: list[str], what: str, usual: tuple[str, ...]) -> str:
    candidates = names if len(names) == 1 else [name for name in names if name in usual]
    if len(candidates) != 1:
        choice = f"name it with --{what} or {what}=, from: {', '.join(names)}" if names else "there is none to choose"
        raise ol.OploomError(f"cannot tell which array is the {what}; {choice}")
    return candidates[0]
