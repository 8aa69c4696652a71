"""From a model and its data to a program that computes a loss."""

import warnings
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.inputs import MODE, as_program, match_inputs
from oploom_activations import log_softmax, sigmoid, softmax

from ._examples import Data, check_numeric, check_present
from ._optimizers import STATE
from ._reading import parts
from ._scores import as_logits, class_axis, without_unit_axes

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
_USUAL_TARGETS = ("labels", "label", "y", "targets", "target")
IGNORED = -100
TARGET = "fit.target"


def traced(model: Model, data: Data, target: str | None, declared: Sequence[str] = ()) -> ol.ProgramDesc:
    """A function is traced with any number of examples, in the dtypes that `as_program` gives."""
    specs = {
        name: ol.Spec(("batch", *a.shape[1:]), np.float32 if a.dtype.kind == "f" else a.dtype) if _is_numeric(a) else a
        for name, a in data.items()
        if not (name == target and name.startswith("arr_"))  # Then it is clear that the other one is the input.
    }
    program = as_program(model, specs, declared)
    if program is not model and not declared and any(program.state[n].dtype == np.float64 for n in program.parameters):
        for name in (name for name, spec in program.inputs.items() if spec.dtype.kind in "iu"):
            _warn(f"the model has float64 parameters, perhaps because {name!r} holds integers; cast it to float32")
    return program


def _is_numeric(array: ol.Array) -> bool:
    return array.dtype.kind in "biuf"


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def with_loss(
    model: ol.ProgramDesc, data: Data, held_out: Data, loss: Loss | None, chosen: str | None, target: str | None
) -> tuple[ol.ProgramDesc, dict[str, str]]:
    """A copy whose outputs are `loss` and perhaps `accuracy`, and the array in the data behind each of its inputs."""
    program, sources = model.clone(), input_sources(model, data, target)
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
    check_present({source: model.inputs[name] for name, source in sources.items()}, data)
    target = target or _target(data, {MODE, *sources.values()})
    if target not in data:
        raise ol.OploomError(f"the data has no target {target!r}; it has: {', '.join(data)}")
    if not (callable(loss) or loss in LOSSES):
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
            program.outputs["accuracy"] = _share(xp.argmax(prediction, axis=-1) == wanted, wanted >= 0).name
        elif loss == "binary_cross_entropy":
            program.outputs["accuracy"] = xp.mean((prediction > 0) == (wanted > 0.5)).name
    return program, sources | {TARGET: target}


def _paired(
    program: ol.ProgramDesc, prediction: ol.Var, loss: Loss, name: str, array: ol.Array
) -> tuple[ol.Var, ol.Var, bool]:
    """The scores and a new input for the target, both with any classes last, and whether that holds class numbers."""
    check_numeric(name, array)
    if not prediction.ndim or not array.ndim:
        raise ol.OploomError(f"the prediction and the target {name!r} each need an axis of examples")
    of_classes = _LOGITS_OF.get(str(loss)) == softmax.type
    prediction = without_unit_axes(prediction, array, of_classes) if isinstance(loss, str) else prediction
    axis = class_axis(prediction, array) if of_classes else -1
    prediction = as_logits(prediction, _LOGITS_OF[loss]) if loss in _LOGITS_OF else prediction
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
    elif not classes and loss in _LOGITS_OF:
        for part in parts(array):
            if (bad := (part < 0) | (part > 1)).any():
                raise ol.OploomError(f"{name!r} holds {part[bad][0]}, but {loss} takes probabilities, from 0 to 1")


def input_sources(model: ol.ProgramDesc, data: Data, target: str | None) -> dict[str, str]:
    """The array behind each input. One that has none keeps its name, for the message that it is missing."""
    inputs, targets = [name for name in model.inputs if name != MODE], [target] if target else _USUAL_TARGETS
    found = match_inputs(inputs, [name for name in data if name not in targets or name in inputs])
    return {name: found.get(name, name) for name in inputs}


def _target(data: Data, taken: Set[str]) -> str:
    """Arrays of text or objects, such as the examples' file names, count only if they are named as a target is."""
    spare = [name for name in data if name not in taken]
    likely = [name for name in spare if _is_numeric(data[name]) or name in _USUAL_TARGETS]
    return _only(likely or spare, "target", _USUAL_TARGETS)


def _share(hits: ol.Var, counted: ol.Var) -> ol.Var:
    return xp.sum(hits) / xp.sum(counted)


def _only(names: list[str], what: str, usual: tuple[str, ...]) -> str:
    candidates = names if len(names) == 1 else [name for name in names if name in usual]
    if len(candidates) != 1:
        choice = f"name it with --{what} or {what}=, from: {', '.join(names)}" if names else "there is none to choose"
        raise ol.OploomError(f"cannot tell which array is the {what}; {choice}")
    return candidates[0]
