"""The primitive `scan`: a loop of known length over a block."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.tree import unflatten

from .._base import Rng, Sample, as_size
from .._elementwise import tanh
from .._shapes import arange
from ._batching import started, steps_first, varying_carries
from ._blocks import Vars, flat, flat_like
from ._scan_grad import scan_grad


class ScanOperator(ol.OperatorBase):
    def run(self, scope: ol.Scope, device: ol.Device) -> None:
        carries, xs, captured = ([scope[name] for name in self.inputs[slot]] for slot in ("init", "xs", "captured"))
        body, length = self.attrs["body"], self.attrs["length"]
        specs = map(body.spec, body.results[len(carries) :])
        ys = [np.empty((length, *spec.shape), spec.dtype) for spec in specs]
        for step in reversed(range(length)) if self.attrs["reverse"] else range(length):
            results = device.run(body, [*carries, *(x[step, ...] for x in xs), *captured])
            carries = results[: len(carries)]
            for y, value in zip(ys, results[len(carries) :], strict=True):
                y[step] = value
        scope.update(zip([*self.outputs["carries"], *self.outputs["ys"]], [*carries, *ys], strict=True))


def _batched(batch: ol.Batch, init: Vars, xs: Vars, captured: Vars, body: ol.BlockDesc, **attrs: Any) -> Any:
    varying = varying_carries(batch, body, init, [*xs, *captured])
    flags = [*varying, *map(batch, [*xs, *captured])]
    stacked = batch.reaches(body, flags)[len(init) :]

    def step(carries: Vars, slices: Vars) -> tuple[Vars, Vars]:
        results = batch.apply(body, [*carries, *slices, *captured], flags, varying + stacked)
        return results[: len(init)], results[len(init) :]

    carries, ys = scan(step, started(batch, init, varying), [steps_first(x, batch(x)) for x in xs], **attrs)
    return carries, list(map(steps_first, ys, stacked))


def _samples(rng: Rng) -> list[Sample]:
    specs = [ol.Spec([3], "float64"), ol.Spec([3], "float64"), ol.Spec([3, 3], "float64")]
    body, _ = ol.trace_block(lambda h, x, w: [tanh(h @ w + x), h * x], specs)
    return [
        ([rng.normal(size=3)], [rng.normal(size=(n, 3))], [rng.normal(size=(3, 3))], attrs)
        for n, reverse in [(4, False), (3, True), (0, False)]
        for attrs in [{"body": body, "length": n, "reverse": reverse}]
    ]


def _reference(init: Any, xs: Any, captured: Any, body: Any, length: int, reverse: bool) -> Any:
    h, ys = init[0], np.zeros((length, 3))
    for t in range(length)[:: -1 if reverse else 1]:
        h, ys[t] = np.tanh(h @ captured[0] + xs[0][t]), h * xs[0][t]
    return [h], [ys]


@ol.structural(
    ScanOperator,
    name="scan",
    outputs=["*carries", "*ys"],
    complex=True,
    grad=scan_grad,
    vmap=_batched,
    samples=_samples,
    reference=_reference,
)
def scan_op(
    init: Sequence[ol.Spec],
    xs: Sequence[ol.Spec],
    captured: Sequence[ol.Spec],
    *,
    body: ol.BlockDesc,
    length: Dim,
    reverse: bool = False,
) -> tuple[list[ol.Spec], list[ol.Spec]]:
    """Run `body(*carries, *slices of xs, *captured) -> (*carries, *slices of ys)` along the first axis."""
    for x in xs:
        if not x.ndim:
            raise ValueError("a scalar has no axis to loop over")
        dims.unify(length, x.shape[0], "the number of steps and the length of each sequence")
    slices = [ol.Spec(x.shape[1:], x.dtype) for x in xs]
    ol.Spec.check_all([*init, *slices, *captured], list(map(body.spec, body.args)), "the step's arguments")
    results = list(map(body.spec, body.results))
    ol.Spec.check_all(init, results[: len(init)], "the state that a step returns")
    return list(init), [ol.Spec((length, *y.shape), y.dtype) for y in results[len(init) :]]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Dim | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = step(carry, x)` over the first axis of `xs`. Returns the last carry and the stacked `y`s.

    Each of these is an array, None, or any nesting of them. With `reverse` the steps run from last to first, and
    each `y` stays at the index of its `x`.
    """
    (carries, carry_form), (sequences, sequence_form) = flat(init), flat(xs)
    if length is None:
        if not sequences or not sequences[0].ndim:
            raise ol.OploomError("scan needs an array with an axis to loop over, or a `length`")
        length = sequences[0].shape[0]
    length = as_size(length, "the length of a scan")
    specs, y_form = list(map(ol.Spec.of, carries)), None

    def body(*args: ol.Var) -> list[ol.Var]:
        nonlocal y_form
        returned = step(unflatten(carry_form, args), unflatten(sequence_form, args[len(carries) :]))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ol.OploomError(f"a step must return (carry, y), with None for no y; got {returned!r}")
        ys, y_form = flat(returned[1])
        return flat_like(returned[0], init, "the carry that a step returns") + ys

    specs += [ol.Spec(x.shape[1:], x.dtype) for x in sequences]
    block, captured = ol.trace_block(body, specs, loop=True)
    if len(block.args) > len(specs) + len(captured):
        sequences.append(arange(length))
    last, ys = scan_op(carries, sequences, captured, body=block, length=length, reverse=reverse)
    return unflatten(carry_form, last), unflatten(y_form, ys)
