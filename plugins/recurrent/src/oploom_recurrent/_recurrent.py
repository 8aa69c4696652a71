"""`recurrent`: an op that owns a step block and runs it along time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dtypes import is_integer
from oploom.tree import flatten, unflatten


class RecurrentOperator(ol.OperatorBase):
    """The step-by-step reference. Native devices use the expansion to `scan` instead."""

    def run(self, scope: ol.Scope, device: ol.Device) -> None:
        inputs, states, parameters, lengths = (
            [scope[name] for name in self.inputs[slot]]
            for slot in ("inputs", "initial_states", "parameters", "lengths")
        )
        block, steps, count = self.attrs["step"], len(inputs[0]), len(self.outputs["outputs"])
        if lengths and (bad := (lengths[0] < 0) | (lengths[0] > steps)).any():
            raise ValueError(f"the length {lengths[0][bad][0]} is out of range for {steps} steps")
        outputs = [np.zeros((steps, *spec.shape), spec.dtype) for spec in map(block.spec, block.results[:count])]
        for t in reversed(range(steps)) if self.attrs["reverse"] else range(steps):
            running = t < lengths[0] if lengths else ...
            results = device.run(block, [*(_masked(x[t, ...], running) for x in inputs), *states, *parameters])
            states = [state.copy() for state in states]
            for target, value in zip([*(output[t, ...] for output in outputs), *states], results, strict=True):
                target[running] = value[running]
        scope.update(zip([*self.outputs["outputs"], *self.outputs["final_states"]], outputs + states, strict=True))


def _masked(x: ol.Array, running: Any) -> ol.Array:
    if not x.ndim:
        return x
    masked = np.zeros_like(x)
    masked[running] = x[running]
    return masked


def _check_inputs(inputs: Sequence[Any]) -> None:
    if not inputs or not all(x.ndim for x in inputs):
        raise ol.OploomError("recurrent needs at least one input, and each needs a time axis first")


def _stand_in(x: ol.Var, started: ol.Var) -> ol.Var:
    """What a step sees in place of the padding: the sequence's first input, or another's if it has none.

    The step's results there are dropped, but a NaN among them would still reach the gradients. The padding may hold
    one, and zeros could make one, as in `log(x)`.
    """

    def first(rows: ol.Var, otherwise: ol.Var) -> ol.Var:
        return xp.where(rows[(..., *[None] * (x.ndim - 2))], xp.sum(x[:1], axis=0, dtype=x.dtype), otherwise)

    zero = xp.zeros((), dtype=x.dtype)
    borrowed = xp.sum(first(started & (xp.cumulative_sum(started) == 1), zero), axis=0, dtype=x.dtype)
    chosen: ol.Var = ol.stop_gradient(first(started, borrowed))
    return chosen


def _as_scan(
    inputs: Sequence[ol.Var],
    initial_states: Sequence[ol.Var],
    parameters: Sequence[ol.Var],
    lengths: ol.Var | None,
    *,
    step: ol.BlockDesc,
    reverse: bool,
) -> tuple[Sequence[ol.Var], Sequence[ol.Var]]:
    steps, count = inputs[0].shape[0], len(step.results) - len(initial_states)
    mask, stand_ins = None, list(inputs)
    if lengths is not None:
        checked = xp.take(xp.arange(steps + 1), xp.astype(lengths, xp.uint64))  # fails if one is out of range
        mask = xp.arange(steps)[:, None] < checked
        stand_ins = [_stand_in(x, checked > 0) if x.ndim > 1 else x for x in inputs]

    def body(states: Sequence[ol.Var], slices: Any) -> tuple[list[ol.Var], list[ol.Var]]:
        xs, running = slices

        def if_running(new: ol.Var, old: ol.Var | None = None) -> ol.Var:
            if running is None or not new.ndim:
                return new
            return xp.where(running[(..., *[None] * (new.ndim - 1))], new, xp.zeros_like(new) if old is None else old)

        results = ol.inline(step, [*map(if_running, xs, stand_ins), *states, *parameters])
        return list(map(if_running, results[count:], states)), list(map(if_running, results[:count]))

    states, outputs = xp.scan(body, list(initial_states), (inputs, mask), reverse=reverse)
    return outputs, states


def _samples(rng: "np.random.Generator") -> list[tuple[Any, ...]]:
    def step(x: ol.Var, h: ol.Var, total: ol.Var, w: ol.Var) -> list[ol.Var]:
        h = xp.tanh(x + h @ w)
        return [h * total, h, total + h]

    block, _ = ol.trace_block(step, [ol.Spec([2, 3], "float64")] * 3 + [ol.Spec([3, 3], "float64")])
    arrays = [rng.normal(size=(4, 2, 3))], list(rng.normal(size=(2, 2, 3))), [rng.normal(size=(3, 3))]
    return [(*arrays, None, {"step": block}), (*arrays, np.array([3, 1]), {"step": block, "reverse": True})]


def _reference(inputs: Any, states: Any, parameters: Any, lengths: Any, step: Any, reverse: bool = False) -> Any:
    outputs, (h, total) = np.zeros_like(inputs[0]), np.array(states)
    for row, length in enumerate([4, 4] if lengths is None else lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            h[row] = np.tanh(inputs[0][t, row] + h[row] @ parameters[0])
            outputs[t, row] = h[row] * total[row]
            total[row] += h[row]
    return [outputs], [h, total]


@ol.structural(
    RecurrentOperator,
    name="recurrent",
    outputs=["*outputs", "*final_states"],
    expansion=_as_scan,
    samples=_samples,
    reference=_reference,
)
def recurrent_op(
    inputs: Sequence[ol.Spec],
    initial_states: Sequence[ol.Spec],
    parameters: Sequence[ol.Spec],
    lengths: ol.Spec | None = None,
    *,
    step: ol.BlockDesc,
    reverse: bool = False,
) -> tuple[list[ol.Spec], list[ol.Spec]]:
    """Run `step(*input slices, *states, *parameters) -> (*outputs, *states)` along the inputs' first axis."""
    _check_inputs(inputs)
    steps = inputs[0].shape[0]
    for x in inputs:
        steps = dims.unify(steps, x.shape[0], "the inputs' numbers of steps")
    slices, results = [ol.Spec(x.shape[1:], x.dtype) for x in inputs], list(map(step.spec, step.results))
    count = len(results) - len(initial_states)
    ol.Spec.check_all([*slices, *initial_states, *parameters], list(map(step.spec, step.args)), "the step's arguments")
    ol.Spec.check_all(initial_states, results[max(count, 0) :], "the states that a step returns")
    if lengths is not None:
        if lengths.ndim != 1 or not is_integer(lengths) or not all(x.ndim for x in results):
            raise ValueError(
                "lengths is one integer for each sequence, and needs a batch axis in each state and output"
            )
        for x in [x for x in slices if x.ndim] + results:
            dims.unify(lengths.shape[0], x.shape[0], "the number of lengths and the batch size")
    return [ol.Spec((steps, *y.shape), y.dtype) for y in results[:count]], list(initial_states)


def recurrent(
    step: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_state: Any,
    *,
    lengths: ol.Operand | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `output, state = step(input, state)` along time, the first axis. Returns the outputs and the last state.

    Inputs, states and outputs are arrays or any nesting of them, and `step` may use outer variables. With `lengths`,
    the next axis is the batch: past its length a sequence keeps its state and gives zeros. `reverse` runs from each
    sequence's end, and leaves each output at the index of its input.
    """
    (xs, input_form), (states, state_form) = flatten(inputs), flatten(initial_state)
    xs, states = ([x if isinstance(x, ol.Var) else np.asarray(x) for x in leaves] for leaves in (xs, states))
    _check_inputs(xs)
    output_form = None

    def body(*args: ol.Var) -> list[ol.Var]:
        nonlocal output_form
        returned = step(unflatten(input_form, args), unflatten(state_form, args[len(xs) :]))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ol.OploomError(f"a step must return (output, state), with None for no output; got {returned!r}")
        outputs, output_form = flatten(returned[0])
        return outputs + ol.tree.leaves_like(returned[1], initial_state, "the state that a step returns")

    specs = [ol.Spec(x.shape[1:], x.dtype) for x in xs] + list(map(ol.Spec.of, states))
    block, captured = ol.trace_block(body, specs, loop=True)
    if len(block.args) > len(specs) + len(captured):  # The step makes random draws, so time is one more input.
        block.args.insert(len(xs), block.args.pop(len(specs)))
        xs.append(xp.arange(xs[0].shape[0]))
    lengths = lengths if lengths is None or isinstance(lengths, ol.Var) else np.asarray(lengths)
    outputs, last = recurrent_op(xs, states, captured, lengths, step=block, reverse=reverse)
    return unflatten(output_form, outputs), unflatten(state_form, last)
