"""The primitive `while_loop`: a loop whose length depends on the data."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

import oploom as ol
from oploom.tree import unflatten

from .._base import Rng, Sample, operand
from .._elementwise import astype
from ._batching import anywhere, chosen, started, varying_carries, with_stand_ins
from ._blocks import (
    Vars,
    carries_on_the_path,
    check_predicate,
    empty_sum,
    flat,
    flat_like,
    pulled_back,
    spread,
    trace_pair,
)
from ._cond import cond
from ._reversal import backwards
from ._scan import scan


class WhileOperator(ol.OperatorBase):
    def run(self, scope: ol.Scope, device: ol.Device) -> None:
        carries, captured = ([scope[name] for name in self.inputs[slot]] for slot in ("init", "captured"))
        while device.run(self.attrs["condition"], carries + captured)[0]:
            carries = device.run(self.attrs["body"], carries + captured)
        scope.update(zip(self.outputs["carries"], carries, strict=True))


def _grad(
    op: ol.GradOpDescMakerBase,
    init: Vars,
    captured: Vars,
    carries_grad: Vars,
    condition: ol.BlockDesc,
    body: ol.BlockDesc,
    bound: int | None,
) -> list[list[ol.Var | None]]:
    count, shared = len(init), op.needs_grad("captured")
    carried = carries_on_the_path(op, body, list(compress(body.args[count:], shared)))
    wanted, seeds = carried + shared, list(compress(carries_grad, carried))

    def goes_on(carries: Vars) -> ol.Var:
        return ol.inline(condition, [*carries, *captured])[0]

    def step(*args: ol.Var) -> list[ol.Var]:
        return ol.inline(body, args)

    def bounded(*args: ol.Var) -> Any:
        def guarded(carries: Vars, _: None) -> tuple[Any, None]:
            return cond(goes_on(carries), lambda: step(*carries, *args[count:]), lambda: carries), None

        return scan(guarded, args[:count], length=bound)[0]

    def undone(carries: Vars, sums: tuple[Vars, Vars]) -> tuple[Vars, Vars]:
        grads = pulled_back(step, [*carries, *captured], wanted, carried, sums[0])
        add = ol.op("core.accumulate")
        return grads[: len(seeds)], [
            add(a, astype(b, a.dtype)) for a, b in zip(sums[1], grads[len(seeds) :], strict=True)
        ]

    if bound is not None:
        found = pulled_back(bounded, [*init, *captured], wanted, carried, seeds)
    else:
        start: tuple[Vars, Vars] = seeds, list(map(empty_sum, compress(captured, shared)))
        grads, totals = backwards(while_loop, goes_on, lambda carries: step(*carries, *captured), init, undone, start)
        found = [*grads, *(astype(a, x.dtype) for a, x in zip(totals, compress(captured, shared), strict=True))]
    gradients = spread(found, wanted)
    return [gradients[:count], gradients[count:]]


def _batched(
    batch: ol.Batch, init: Vars, captured: Vars, condition: ol.BlockDesc, body: ol.BlockDesc, bound: int | None
) -> Any:
    """If the examples stop at different times, it runs until the last does, and the others keep their state."""
    varying = varying_carries(batch, body, init, captured)
    (is_uneven,) = batch.reaches(condition, [*varying, *map(batch, captured)])
    varying = [flag or is_uneven for flag in varying]
    flags = [*varying, *map(batch, captured)]

    def goes_on(carries: Vars) -> ol.Var:
        return batch.apply(condition, [*carries, *captured], flags, [is_uneven])[0]

    def step(carries: Vars) -> Vars:
        if not is_uneven:
            return batch.apply(body, [*carries, *captured], flags, varying)
        active = goes_on(carries)
        results = batch.apply(body, with_stand_ins(active, [*carries, *captured], flags), flags, varying)
        return [chosen(active, new, old) for new, old in zip(results, carries, strict=True)]

    return _loop(lambda carries: anywhere(goes_on(carries)), step, started(batch, init, varying), bound)


def _samples(rng: Rng) -> list[Sample]:
    specs = [ol.Spec([], "float64"), ol.Spec([3], "float64"), ol.Spec([3], "float64")]
    blocks = {
        "condition": ol.trace_block(lambda t, x, w: [t < 2.5], specs)[0],
        "body": ol.trace_block(lambda t, x, w: [t + 1, x * w + t], specs)[0],
    }
    cases = [(0.1, None), (0.1, 5), (3.0, None)]
    return [([np.array(t), rng.normal(size=3)], [rng.normal(size=3)], {**blocks, "bound": bound}) for t, bound in cases]


def _reference(init: Any, captured: Any, **_: Any) -> Any:
    t, x = init
    while t < 2.5:
        t, x = t + 1, x * captured[0] + t
    return t, x


@ol.structural(
    WhileOperator,
    name="while_loop",
    outputs=["*carries"],
    complex=True,
    grad=_grad,
    vmap=_batched,
    samples=_samples,
    reference=_reference,
)
def while_op(
    init: Sequence[ol.Spec],
    captured: Sequence[ol.Spec],
    *,
    condition: ol.BlockDesc,
    body: ol.BlockDesc,
    bound: int | None = None,
) -> list[ol.Spec]:
    """Run `body(*carries, *captured) -> carries` while `condition` holds, which it does at most `bound` times."""
    for block in (condition, body):
        ol.Spec.check_all([*init, *captured], list(map(block.spec, block.args)), "a loop's arguments")
    (predicate,) = map(condition.spec, condition.results)
    check_predicate(predicate)
    ol.Spec.check_all(init, list(map(body.spec, body.results)), "the state that a step returns")
    return list(init)


def while_loop(
    condition: Callable[[Any], ol.Operand], body: Callable[[Any], Any], init: Any, *, max_steps: int | None = None
) -> Any:
    """Repeat `state = body(state)` while `condition(state)` holds, and at most `max_steps` times.

    The gradient takes time and memory in proportion to `max_steps`. Without it, the gradient keeps 16 states and
    runs each step a few times more: 4 times for a thousand steps, and 10 for a million.
    """
    if max_steps is not None:
        if not isinstance(max_steps, int | np.integer) or max_steps < 0:
            raise ol.OploomError(f"max_steps must be a whole number of at least 0, got {max_steps!r}")
        return _loop(
            lambda state: operand(condition(state[1])) & (state[0] < max_steps),
            lambda state: (state[0] + 1, body(state[1])),
            (0, init),
            max_steps,
        )[1]
    return _loop(condition, body, init, None)


def _loop(condition: Callable[[Any], ol.Operand], body: Callable[[Any], Any], init: Any, bound: int | None) -> Any:
    carries, form = flat(init)
    (test, step), captured, counted = trace_pair(
        lambda *args: [operand(condition(unflatten(form, args)))],
        lambda *args: flat_like(body(unflatten(form, args)), init, "the state that a step returns"),
        list(map(ol.Spec.of, carries)),
        loop=True,
    )
    if counted:
        one = step.append(ol.OpDesc("core.dim_value", attrs={"value": 1})).output_vars
        step.results += step.append(ol.OpDesc("math.add", {"x1": step.args[len(carries)], "x2": one})).output_vars
    return unflatten(
        form, while_op(carries + [np.int64(0)] * counted, captured, condition=test, body=step, bound=bound)
    )
