"""The programs that take an optimizer step, and the state that they share."""

from collections.abc import Mapping

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.inputs import MODE

from ._batches import Share
from ._objective import IGNORED, TARGET
from ._options import Options
from ._ranks import Ranks

_RANDOM_SEED, _RANDOM_STEP = "random.seed", "random.step"
_WEIGHT, _PLACE, _KEPT = "fit.weight", "fit.place", "fit.kept/"


class Steps:
    """Runs an objective, whose outputs are `loss` and other means over a batch. A subclass trains it."""

    def __init__(self, objective: ol.ProgramDesc, stepping: ol.ProgramDesc, ranks: Ranks, options: Options) -> None:
        """`stepping` is the program that has the optimizer."""
        initial = {name: value for name, value in stepping.state.items() if not name.startswith(_KEPT)}
        self._objective, self._specs = objective, {name: ol.Spec.of(value) for name, value in initial.items()}
        self._ignores_labels = options.loss == "cross_entropy" and objective.inputs[TARGET].dtype.kind == "i"
        self._training = self._mode(True)
        self._executor = ol.Executor(ranks.device(options.device), seed=options.seed)
        state = ranks.first(objective.state, "the initial weights")
        # A model file may have other state under that name.
        if _RANDOM_SEED in state and ol.Spec.of(state[_RANDOM_SEED]) == ol.Spec((), np.uint64):
            state = state | {_RANDOM_SEED: np.array(options.seed, np.uint64)}
        self.restore({**initial, **state})

    def take(self, share: Share) -> dict[str, float]:
        """Train on one batch. With the last of a step, update the weights and return the step's metrics."""
        raise NotImplementedError

    def evaluate(self, feed: Mapping[str, ol.Array]) -> dict[str, float]:
        return _floats(self._executor.run(self._objective, {**feed, **self._mode(False)}, updates=False))

    def weight(self, feed: Mapping[str, ol.Array]) -> int:
        """What the loss is a mean over."""
        if feed and self._ignores_labels:
            return int(np.count_nonzero(feed[TARGET] != IGNORED))
        return len(next(iter(feed.values()), ()))

    def state(self) -> dict[str, ol.Array]:
        """All that the next step depends on. It is the same on every rank, and for any number of them."""
        return {name: np.asarray(self._executor.scope[name]) for name in self._specs}

    def restore(self, state: Mapping[str, ol.Array]) -> None:
        for name, spec in self._specs.items():
            if name not in state:
                raise ol.OploomError(f"it lacks the state {name!r}, so it is of another model")
            if (held := ol.Spec.of(state[name])) != spec:
                raise ol.OploomError(f"its state {name!r} is {held}, but the model's is {spec}")
        # A device may compile a program's initial state into its plans. With all of it set here, none is, so every
        # rank and a resumed run get the same plans.
        self._executor.scope.update((name, state[name]) for name in self._specs)

    def _mode(self, training: bool) -> dict[str, ol.Array]:
        return {MODE: np.array(training)} if MODE in self._objective.inputs else {}


class WholeSteps(Steps):
    """One program takes the whole step, on one batch in one process."""

    def __init__(self, objective: ol.ProgramDesc, ranks: Ranks, options: Options) -> None:
        self._program = objective.clone()
        with self._program.edit():
            gradients = options.optimizer._gradients(self._program.var("loss"), options.freeze)
            options.optimizer._descend(self._program.block, gradients)
        super().__init__(objective, self._program, ranks, options)

    def take(self, share: Share) -> dict[str, float]:
        return _floats(self._executor.run(self._program, share.feed | self._training))


class SplitSteps(Steps):
    """One program keeps the mean gradients of a step's batches, and another averages the ranks' and applies them.

    Only the second has collectives, and it takes no data. So each rank issues the same ones whatever its share is,
    whichever branches its model takes, and even if it has no examples.
    """

    def __init__(self, objective: ol.ProgramDesc, ranks: Ranks, options: Options) -> None:
        self._add, gradients = _adding(objective, options)
        self._placed = _share_draws(self._add, ranks)
        self._apply = _applying(objective, self._add, gradients, ranks, options)
        super().__init__(objective, self._apply, ranks, options)

    def take(self, share: Share) -> dict[str, float]:
        if weight := self.weight(share.feed):
            feed = share.feed | self._training | {_WEIGHT: np.array(weight, np.float64)}
            if self._placed:
                feed[_PLACE] = np.empty((share.start, share.total, 0), bool)
            self._executor.run(self._add, feed)
        elif _RANDOM_STEP in self._objective.updates:  # It counts the batches, those that a rank sits out too.
            self._executor.scope[_RANDOM_STEP] = np.asarray(self._executor.scope[_RANDOM_STEP]) + 1
        return {} if share.step is None else _floats(self._executor.run(self._apply))


def _adding(objective: ol.ProgramDesc, options: Options) -> tuple[ol.ProgramDesc, list[str]]:
    """A program that adds its gradients and metrics to their weighted means, and the parameters that have gradients."""
    for op in (op for op in objective.block.ops if op.type.startswith("mpi.")):
        raise ol.OploomError(
            f"the model uses {op.type}, but `fit` runs it on different ranks at different times. "
            "Write the loop yourself, with oploom_mpi.data_parallel."
        )
    program = objective.clone()
    with program.edit():
        gradients = options.optimizer._gradients(program.var("loss"), options.freeze)
        weight = program.add_input(_WEIGHT, "float64[]")
        terms = {f"gradient/{name}": value for name, value in gradients.items()}
        shared = np.result_type(program.var("loss").dtype, np.float32)  # The metrics travel with the gradients.
        terms |= {f"output/{name}": xp.astype(program.var(name), shared) for name in objective.outputs}
        before = ol.parameter(f"{_KEPT}weight", np.float64(0), trainable=False)
        ol.update(before, after := before + weight)
        for name, term in terms.items():
            value = xp.astype(term, np.result_type(term.dtype, np.float32))
            mean = ol.parameter(_KEPT + name, np.zeros(tuple(map(int, value.shape)), value.dtype), trainable=False)
            if options.accumulate > 1:  # The last step's means are never cleared, which would cost a pass over them.
                value = xp.where(before > 0, mean + xp.astype(weight / after, value.dtype) * (value - mean), value)
            ol.update(mean, value)
    program.outputs = {}
    return program, list(gradients)


def _share_draws(program: ol.ProgramDesc, ranks: Ranks) -> bool:
    """Give this rank its share of the random bits. If there are any, the shape of a new input says which."""
    batch = {str(size) for spec in program.inputs.values() for size in spec.shape[:1] if not isinstance(size, int)}
    start, total = ol.dims.Symbol("share_start"), ol.dims.Symbol("share_of")
    program.block = ranks.share_draws(program.block, batch, start, total)
    if placed := not program.block.symbols().isdisjoint({str(start), str(total)}):
        program.add_input(_PLACE, ol.Spec((start, total, 0), bool))
    return placed


def _applying(
    objective: ol.ProgramDesc, adding: ol.ProgramDesc, trained: list[str], ranks: Ranks, options: Options
) -> ol.ProgramDesc:
    """A program that takes the optimizer's step from the means that `adding` keeps, and outputs the step's metrics."""
    program = ol.ProgramDesc()
    state = {name: program.add_state(name, value) for name, value in adding.state.items()}
    local = {name.removeprefix(_KEPT): var for name, var in state.items() if name.startswith(_KEPT)}
    # Running statistics and the like would drift apart. In float64, averaging equal values gives the same value.
    moved = [name for name in objective.updates if name != _RANDOM_STEP and ranks.size > 1]
    with program.edit():
        weight = local.pop("weight")
        ol.update(weight, xp.zeros_like(weight))
        local["output/loss"] = xp.where(weight > 0, local["output/loss"], np.nan)  # a mean of nothing
        for name in moved:
            local[f"state/{name}"] = (
                xp.astype(state[name], np.float64) if state[name].dtype.kind == "f" else state[name]
            )
        means = dict(zip(local, ranks.averaged(list(local.values()), weight), strict=True))
        for name in moved:
            ol.update(state[name], xp.astype(means[f"state/{name}"], state[name].dtype))
        options.optimizer._descend(program.block, {name: means[f"gradient/{name}"] for name in trained})
    program.outputs = {name: means[f"output/{name}"].name for name in objective.outputs}
    return program


def _floats(results: Mapping[str, ol.Array]) -> dict[str, float]:
    return {name: float(value) for name, value in results.items()}
