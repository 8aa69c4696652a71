"""The training loop."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom.inputs import MODE, cast_data

from ._batches import Data, batches, example_count, split, whole_batches
from ._objective import Loss, Model, traced, with_loss
from ._optimizers import Adam, Optimizer
from ._reporting import metrics_log, progress_bar

_RANDOM_SEED = "random.seed"


class FitResult(NamedTuple):
    program: ol.ProgramDesc
    """The model with its trained state, ready to run or save."""

    history: list[dict[str, float]]
    """For each epoch: `epoch`, `seconds`, `loss` and perhaps `accuracy`, and those two with `val_` before them."""


def fit(
    model: Model,
    data: Mapping[str, Any],
    *,
    loss: Loss | None = None,
    optimizer: Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    validation: float | Mapping[str, Any] = 0.0,
    shuffle: bool = True,
    frozen: str | Sequence[str] = (),
    prediction: str | None = None,
    target: str | None = None,
    seed: int = 0,
    device: str | ol.Device | None = None,
    progress: bool = False,
    log: str | os.PathLike[str] | None = None,
) -> FitResult:
    """Train a model, a function or a program, on arrays that are named as its inputs and have examples first.

    `loss` compares the output `prediction` with the array `target`; both are found if they are not in doubt. It is
    `cross_entropy`, `binary_cross_entropy`, `mse`, `huber`, `kl` or a function. With none, the model's own output
    `loss` is used. `validation` is a share of the data to hold out, or other data. A model's input `training` is true
    for the steps and false for validation. The optimizer defaults to Adam.
    """
    for name, value, least in [("epochs", epochs, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)]:
        if not isinstance(value, int | np.integer) or value < least:
            raise ol.OploomError(f"{name} must be a whole number of at least {least}, got {value!r}")
    if not isinstance(optimizer, Optimizer | None):
        raise ol.OploomError(f"the optimizer must be an object such as Adam(1e-3), got {optimizer!r}")
    if not isinstance(validation, Mapping | int | float):
        raise ol.OploomError(f"validation is a share or a dict of arrays, got {type(validation).__name__}")
    data = _arrays(data)
    model = traced(model, data)
    program, sources = with_loss(model, data, loss, prediction, target)
    with program.edit():
        (optimizer or Adam()).minimize(program.var("loss"), frozen=frozen or ())

    def cast(arrays: Data) -> Data:
        return cast_data({source: program.inputs[name] for name, source in sources.items()}, arrays)

    rng, held_out = np.random.default_rng(seed), None
    if isinstance(validation, Mapping):
        training, held_out = cast(data), cast(_arrays(validation))
    else:
        training, held_out = split(cast(data), validation, rng)
    if fixed := next((n for name in sources for n in program.inputs[name].shape[:1] if isinstance(n, int)), 0):
        batch_size, training = fixed, whole_batches(training, fixed)
        held_out = held_out and whole_batches(held_out, fixed)
    executor = ol.Executor(device)
    if _RANDOM_SEED in program.state:
        executor.scope[_RANDOM_SEED] = np.uint64((int(program.state[_RANDOM_SEED]) + seed) % 2**64)

    def runs(arrays: Data, train: bool) -> Iterator[tuple[dict[str, float], int]]:
        mode = {MODE: np.array(train)} if MODE in program.inputs else {}
        for batch, size in batches(arrays, batch_size, rng if train and shuffle else None):
            results = executor.run(
                program, {name: batch[source] for name, source in sources.items()} | mode, update=train
            )
            yield {name: float(value) for name, value in results.items()}, size

    history, steps = [], math.ceil(example_count(training) / batch_size)
    with metrics_log(log) as write, progress_bar(steps * epochs, epochs, progress) as advance:
        for epoch in range(1, epochs + 1):
            start, seen = time.perf_counter(), list[tuple[Mapping[str, float], int]]()
            for metrics, size in runs(training, True):
                if not math.isfinite(metrics["loss"]):
                    raise _diverged(metrics["loss"], epoch, len(seen) + 1, data, sources.values())
                advance(epoch, metrics["loss"], size)
                seen.append((metrics, size))
            row = {"epoch": epoch, **_means(seen), **_means(runs(held_out, False) if held_out else (), "val_")}
            history.append(row | {"seconds": time.perf_counter() - start})
            write(history[-1])
            if not math.isfinite(row.get("val_loss", 0)):
                raise ol.OploomError(f"the validation loss became {row['val_loss']} in epoch {epoch}; check its data")
    trained = model.clone()
    trained.state.update((name, executor.scope[name]) for name in trained.state if name in executor.scope)
    for name in trained.parameters:
        if not np.isfinite(trained.state[name]).all() and np.isfinite(model.state[name]).all():
            raise ol.OploomError(f"the last step left NaN or infinity in {name!r}. Try a lower learning rate.")
    return FitResult(trained, history)


def _arrays(data: Mapping[str, Any]) -> dict[str, ol.Array]:
    if not isinstance(data, Mapping):
        raise ol.OploomError(f"data is a dict of arrays, named as the model's inputs; got {type(data).__name__}")
    try:
        return {name: np.asarray(array) for name, array in data.items()}
    except ValueError as error:
        raise ol.OploomError(f"the data must be rectangular arrays; pad sequences to one length. {error}") from None


def _means(results: Iterable[tuple[Mapping[str, float], int]], prefix: str = "") -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    count = 0
    for metrics, size in results:
        count += size
        for name, value in metrics.items():
            totals[name] += value * size
    return {prefix + name: total / count for name, total in totals.items()}


def _diverged(loss: float, epoch: int, step: int, data: Data, used: Iterable[str]) -> ol.OploomError:
    bad = [name for name in used if not np.isfinite(data[name]).all()]
    cause = (
        f"The array {bad[0]!r} holds NaN or infinity." if bad else "Try a lower learning rate, or clip the gradients."
    )
    value = "NaN" if math.isnan(loss) else loss
    return ol.OploomError(f"the loss became {value} at step {step} of epoch {epoch}, so training has stopped. {cause}")
