"""Loop and Scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims

from .._import import NotConstant, PastLimit, converts
from .._ops import differ, nesting, require
from ._common import ENDLESS, Node, Optional, check_results, scalar
from ._tensors._sequences import Growing, Stacked, Tensors

_MOST_UNROLLED = 1024
_MOST_KEPT = 1024  # steps whose state a gradient stores, where it would otherwise compute each again
_DEEPEST_COUNTED = 4
_MOST_ATTEMPTS = 16


@converts("Loop")
def loop(node: Node, limit: Optional, condition: Optional = None, *init: Any) -> list[Any]:
    if limit is None and condition is None:
        raise ValueError("it has neither a trip count nor a condition, so it never ends")
    limit = xp.asarray(np.iinfo(np.int64).max) if limit is None else scalar(limit)
    attempts = node.scope.shared.attempts
    attempts[node.step] += 1
    results = _rolled_or_unrolled(node, limit, condition, init)
    del attempts[node.step]
    return results


def _rolled_or_unrolled(node: Node, limit: ol.Var, condition: Optional, init: Sequence[Any]) -> list[Any]:
    try:
        return _rolled(node, limit, None if condition is None else scalar(condition), init)
    except ol.OploomError as error:
        if node.scope.shared.attempts[node.step] > _MOST_ATTEMPTS:
            raise  # Each loop around a faulty node would double the attempts.
        if (results := _unrolled(node, node.known(limit), condition, list(init))) is not None:
            return results
        deciding = xp.stack([limit, xp.asarray(0) if condition is None else xp.astype(scalar(condition), np.int64)])
        if isinstance(error, NotConstant) or not (unfixed := NotConstant(node, deciding)).inputs:
            raise
        unfixed.args = error.args
        raise unfixed from error


def _rolled(node: Node, limit: ol.Var, condition: Optional, init: Sequence[Any]) -> list[Any]:
    """A sequence that is only appended to is one more stacked output."""
    tensors, appended, steady = [x for x in init if isinstance(x, ol.Var)], list[int](), True

    def body(trip: ol.Var, *carries: ol.Var) -> list[ol.Var]:
        nonlocal steady
        given = iter(carries)
        state = [next(given) if isinstance(x, ol.Var) else Growing() for x in init]
        goes_on, *results = node.scope.run(node.step.graphs["body"], [trip, xp.asarray(True), *state], loop=True)
        steady = condition is None or bool(node.known(goes_on))
        new, rows = [], results[len(init) :]
        for before, after in zip(state, results, strict=False):
            if isinstance(before, ol.Var) and isinstance(after, ol.Var):
                new.append(_like(after, before))
            elif isinstance(before, Growing) and isinstance(after, Growing):
                appended.append(len(after.added))
                rows += [xp.stack(after.added)] if after.added else []
            else:
                raise ol.OploomError("a loop that replaces a sequence must have a constant number of steps")
        return [xp.asarray(True) if steady else scalar(goes_on), *new, *rows]

    specs = [ol.Spec((), np.int64), *(x.spec for x in tensors)]
    block, captured = ol.trace_block(body, specs, loop=True)
    check_results(block)
    stacks = len(block.results) > 1 + len(tensors)
    if stacks and not steady and nesting(block, "math.while_loop") >= _DEEPEST_COUNTED:
        raise PastLimit(
            f"{node.step} has a condition and stacked outputs, so the program must hold its body twice. "
            f"Loops with a condition can nest at most {_DEEPEST_COUNTED} deep from such a loop, itself included."
        )
    draws = len(block.args) > len(specs) + len(captured)

    def step(carries: Sequence[ol.Var], trip: ol.Var) -> tuple[ol.Var, list[ol.Var], list[ol.Var]]:
        goes_on, *results = ol.inline(block, [trip, *carries, *[trip] * draws, *captured])
        return goes_on, results[: len(tensors)], results[len(tensors) :]

    def advance(state: Any) -> Any:
        return state[0] + 1, *step(state[2], state[0])[:2]

    trips = xp.maximum(limit, 0) if condition is None else xp.where(condition, xp.maximum(limit, 0), 0)
    rows: list[ol.Var] = []
    if not steady:
        bound = None if (most := node.known(limit)) is None or most > _MOST_KEPT else max(int(most), 0)
        start = np.int64(0), condition, tensors
        trips, _, last = xp.while_loop(lambda state: state[1] & (state[0] < limit), advance, start, max_steps=bound)
    if steady or stacks:  # The steps are counted first if their outputs need room.
        if isinstance(count := node.size(trips), int) and count >= ENDLESS:
            raise ValueError("its condition is always true, so it never ends")
        last, rows = xp.scan(lambda carries, trip: step(carries, trip)[1:], tensors, xp.arange(count))
    scanned, counts = len(rows) - sum(map(bool, appended)), iter(appended)
    runs, carried = iter(rows[scanned:]), iter(last)
    final = [next(carried) if isinstance(x, ol.Var) else _extended(x, next(runs)) if next(counts) else x for x in init]
    return [*final, *rows[:scanned]]


def _like(after: ol.Var, before: ol.Var) -> ol.Var:
    """Two sizes that could be equal are required to be, unless one is 1 or is the other plus some size."""

    def changes(a: dims.Dim, b: dims.Dim) -> bool:
        ordered = any(dims.same(dims.maximum(gap, 0), gap) for gap in (a - b, b - a))
        return not dims.same(a, b) and (ordered or dims.same(b, 1))

    reason = (
        f"a loop whose state changes from {before.spec} to {after.spec} must have a constant number of steps. "
        "If sizes or inputs decide it, fix those with oploom_onnx.load(path, inputs=..., constants=...)."
    )
    if (after.ndim, after.dtype) != (before.ndim, before.dtype) or any(map(changes, after.shape, before.shape)):
        raise ol.OploomError(reason)
    for a, b in zip(after.shape, before.shape, strict=True):
        if not dims.same(a, b):
            after = require(after, holds=1 - differ(a, b), reason=reason)
    return xp.reshape(after, before.shape)


def _extended(sequence: Tensors, run: ol.Var) -> Tensors:
    return Tensors((*sequence.items, Stacked(xp.reshape(run, (dims.size(run.shape[:2]), *run.shape[2:])))))


def _unrolled(node: Node, count: ol.Array | None, condition: Optional, state: list[Any]) -> list[Any] | None:
    """For a loop whose state changes its shape. It is None unless the number of steps is known now."""
    if count is None or (condition is None and count > _MOST_UNROLLED):
        return None
    rows: list[list[ol.Var]] = []
    while len(rows) <= _MOST_UNROLLED:
        if (goes_on := np.True_ if condition is None else node.known(condition)) is None:
            break
        if len(rows) >= count or not goes_on:
            return [*state, *map(xp.stack, zip(*rows, strict=True))]
        new, *results = node.scope.run(node.step.graphs["body"], [xp.asarray(len(rows)), xp.asarray(True), *state])
        condition, state = None if condition is None else new, results[: len(state)]
        rows.append(results[len(state) :])
    return None


@converts("Scan")
def scan(node: Node, *inputs: Any) -> list[ol.Var]:
    if node.opset >= 9:
        return _scanned(node, inputs, node.attrs.get("scan_input_directions"))
    if inputs[0] is not None:
        raise ValueError("sequence_lens, which only opset 8 has, is not supported; convert the model to opset 9")
    _, results = xp.scan(lambda _, row: (None, _scanned(node, row, node.attrs.get("directions"))), None, inputs[1:])
    return list(results)


def _scanned(node: Node, inputs: Sequence[ol.Var], directions: Sequence[int] | None) -> list[ol.Var]:
    count = len(inputs) - node.attrs["num_scan_inputs"]

    def step(state: list[ol.Var], slices: list[ol.Var]) -> tuple[list[ol.Var], list[ol.Var]]:
        results = node.scope.run(node.step.graphs["body"], [*state, *slices], loop=True)
        return list(map(_like, results, state)), results[count:]

    def settings(xs: Sequence[ol.Var], axes: str, flips: Sequence[int] | None) -> Any:
        return zip(xs, node.attrs.get(axes) or [0] * len(xs), map(bool, flips or [0] * len(xs)), strict=True)

    sources = settings(inputs[count:], "scan_input_axes", directions)
    xs = [xp.flip(xp.moveaxis(x, axis, 0), axis=[0] * flip) for x, axis, flip in sources]
    last, ys = xp.scan(step, list(inputs[:count]), xs)
    targets = settings(ys, "scan_output_axes", node.attrs.get("scan_output_directions"))
    return [*last, *(xp.moveaxis(xp.flip(y, axis=[0] * flip), 0, axis) for y, axis, flip in targets)]
