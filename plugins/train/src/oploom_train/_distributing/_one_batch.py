"""Making a program that has its backward pass already treat the ranks' shares as one batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_inexact
from oploom.internal import arrange, downstream

from .._programs import Split, backward_ops, gradients_of, reading, split

Average = Callable[[Sequence[ol.Var]], list[ol.Var]]


def as_one_batch(source: ol.ProgramDesc, batch: ol.dims.Symbol, total: ol.dims.Dim, average: Average) -> ol.ProgramDesc:
    """A copy whose gradients and scalar outputs, once they are averaged by the ranks' examples, are the whole batch's.

    Those of a plain mean are so already. `average` adds the ops for such an average, and `total` counts all examples.
    """
    program = source.clone()
    block = program.block
    gradients = {name: var.gradient_of for name, var in block.vars.items() if var.gradient_of in program.state}
    after = downstream(block, gradients)
    scalars = {name: var for name, var in program.outputs.items() if not block.spec(var).ndim and var not in after}

    def totals(parted: Split) -> dict[str, ol.Var]:
        means = average([ol.stop_gradient(ol.Var(block, part.variable)) / batch for part in parted.parts])
        return {part.input: mean * total for part, mean in zip(parted.parts, means, strict=True)}

    replaced = {}
    for seed, old in _by_seed(block, list(gradients)).items():
        loss, trained = seed.input_vars[0], [str(gradients[name]) for name in old]
        if block.spec(loss).ndim:
            continue
        parted = split(program, {"loss": loss}, batch)
        if _is_plain_mean(parted, slopes := parted.slopes("loss", downstream(block, trained))):
            continue
        _check_usual(block, seed, old, trained)
        with program.edit():
            found = slopes(**{name: value for name, value in totals(parted).items() if name in slopes.inputs})
            new = gradients_of(block, {name: slope * total / batch for name, slope in found.items()}, trained)
            for name in old:
                replaced[name] = xp.astype(new[str(gradients[name])], block.spec(name).dtype).name
                block.vars[new[str(gradients[name])].name].gradient_of = block.vars[name].gradient_of = None
                block.vars[replaced[name]].gradient_of = gradients[name]
    for name, var in scalars.items():
        if is_inexact(block.spec(var)):
            parted = split(program, {"value": var}, batch)
            if not _is_plain_mean(
                parted, parted.slopes("value", [p.variable for p in parted.parts if p.kind != "size"])
            ):
                with program.edit():
                    program.outputs[name] = parted.formula(**totals(parted))["value"].name
    arrange(block, (reading(op, replaced) for op in block.ops))
    program.outputs = {name: replaced.get(var, var) for name, var in program.outputs.items()}
    program.updates = {name: replaced.get(var, var) for name, var in program.updates.items()}
    return program


def _seeds(block: ol.BlockDesc) -> list[ol.OpDesc]:
    """The op that starts each backward pass."""
    return [op for op in block.ops if op.type == "core.ones_like" and block.vars[op.output_vars[0]].gradient_of]


def _by_seed(block: ol.BlockDesc, gradients: Sequence[str]) -> dict[ol.OpDesc, list[str]]:
    """The gradients, under the op that starts the last backward pass before each."""
    reached = {seed: downstream(block, seed.output_vars) for seed in _seeds(block)}
    found = defaultdict(list)
    for name in gradients:
        if before := [seed for seed in reached if name in reached[seed]]:
            found[before[-1]].append(name)
    return found


def _is_plain_mean(parted: Split, slopes: ol.ProgramDesc) -> bool:
    """Whether the slopes are inversely as the number of examples, and depend on nothing else."""
    kinds = {part.input: part.kind for part in parted.parts}
    if any(kinds[name] == "sum" for name in slopes.block.reads() & slopes.inputs.keys()):
        return False
    executor = ol.Executor("numpy")
    few, many = (
        executor.run(
            slopes, {name: np.full(tuple(map(int, spec.shape)), count) for name, spec in slopes.inputs.items()}
        )
        for count in (3.0, 6.0)
    )
    return all(np.allclose(few[name], 2 * many[name], atol=0) for name in few)


def _check_usual(block: ol.BlockDesc, seed: ol.OpDesc, gradients: list[str], trained: list[str]) -> None:
    """The backward pass is to be made again, which is right only if it was made in the usual way."""
    program = ol.ProgramDesc()
    program.block = block.prune(seed.input_vars)
    with program.edit():
        again = gradients_of(program.block, {seed.input_vars[0]: None}, trained)
    start = _seeds(program.block)[-1]
    usual = backward_ops(program.block, set(start.output_vars), [var.name for var in again.values()])
    if usual != backward_ops(block, set(seed.output_vars), gradients):
        raise ol.OploomError(
            "the loss is not a plain mean over the examples, so the ranks must share its counts, which they cannot "
            "with callbacks, `no_grad` or several targets. Take gradients with `minimize`, or `append_backward(loss)`."
        )
