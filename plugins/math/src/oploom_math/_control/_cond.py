"""The primitive `cond`: running one of two blocks."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

import oploom as ol
from oploom.tree import unflatten

from .._base import Rng, Sample, operand
from .._shapes import zeros
from ._batching import anywhere, chosen, with_stand_ins
from ._blocks import Vars, check_predicate, flat, flat_like, pulled_back, spread, trace_pair


class CondOperator(ol.OperatorBase):
    def run(self, scope: ol.Scope, device: ol.Device) -> None:
        block = self.attrs["then" if scope[self.inputs["predicate"][0]] else "otherwise"]
        scope.update(zip(self.outputs["outs"], device.run(block, [scope[n] for n in self.inputs["xs"]]), strict=True))


def _grad(
    op: ol.GradOpDescMakerBase,
    predicate: ol.Var,
    xs: Sequence[ol.Var],
    outs_grad: Sequence[ol.Var],
    then: ol.BlockDesc,
    otherwise: ol.BlockDesc,
) -> tuple[None, list[ol.Var | None]]:
    """Another cond, whose branches compute their own forward values again."""
    wanted, seeded = op.needs_grad("xs"), op.has_grad("outs")

    def branch(block: ol.BlockDesc) -> list[ol.Var]:
        return pulled_back(lambda *args: ol.inline(block, args), xs, wanted, seeded, list(compress(outs_grad, seeded)))

    return None, spread(cond(predicate, functools.partial(branch, then), functools.partial(branch, otherwise)), wanted)


def _batched(batch: ol.Batch, predicate: ol.Var, xs: Vars, then: ol.BlockDesc, otherwise: ol.BlockDesc) -> Any:
    """If the examples disagree, a branch runs for all of them, provided that any takes it."""
    flags = list(map(batch, xs))
    if not batch(predicate):
        wanted = [a or b for a, b in zip(batch.reaches(then, flags), batch.reaches(otherwise, flags), strict=True)]
        return cond(
            predicate, *(functools.partial(batch.apply, block, xs, flags, wanted) for block in (then, otherwise))
        )

    def branch(taken: ol.Var, block: ol.BlockDesc) -> Any:
        specs = list(map(block.spec, block.results))
        return cond(
            anywhere(taken),
            lambda: batch.apply(block, with_stand_ins(taken, xs, flags), flags, [True] * len(specs)),
            lambda: [zeros((batch.size, *spec.shape), dtype=spec.dtype) for spec in specs],
        )

    return [
        chosen(predicate, a, b) for a, b in zip(branch(predicate, then), branch(~predicate, otherwise), strict=True)
    ]


def _samples(rng: Rng) -> list[Sample]:
    specs = [ol.Spec([3], "float64")] * 2
    branches = {"then": lambda a, b: [a * a * b, b], "otherwise": lambda a, b: [a / (1 + b * b), -a]}
    blocks = {name: ol.trace_block(function, specs)[0] for name, function in branches.items()}
    return [(np.array(flag), list(rng.normal(size=(2, 3))), blocks) for flag in (True, False)]


@ol.structural(
    CondOperator,
    name="cond",
    outputs=["*outs"],
    complex=True,
    grad=_grad,
    vmap=_batched,
    samples=_samples,
    reference=lambda flag, xs, **_: [xs[0] ** 2 * xs[1], xs[1]] if flag else [xs[0] / (1 + xs[1] ** 2), -xs[0]],
)
def cond_op(predicate: ol.Spec, xs: Sequence[ol.Spec], *, then: ol.BlockDesc, otherwise: ol.BlockDesc) -> list[ol.Spec]:
    """Run `then(*xs)` if the predicate holds, else `otherwise(*xs)`."""
    check_predicate(predicate)
    for block in (then, otherwise):
        ol.Spec.check_all(xs, list(map(block.spec, block.args)), "a branch's arguments")
    first, second = (list(map(block.spec, block.results)) for block in (then, otherwise))
    ol.Spec.check_all(first, second, "the second branch's results, like the first's,")
    return [a.unify(b) for a, b in zip(first, second, strict=True)]


def cond(predicate: ol.Operand, then: Callable[..., Any], otherwise: Callable[..., Any], /, *operands: Any) -> Any:
    """`then(*operands)` if the predicate holds, else `otherwise(*operands)`. Unlike with `where`, only one runs.

    The two may use outer variables, and must return arrays of the same nesting, shapes and dtypes.
    """
    leaves, form = flat(operands)
    first: Any = None

    def traced_then(*args: ol.Var) -> list[ol.Var]:
        nonlocal first
        first = then(*unflatten(form, args))
        return flat(first)[0]

    def traced_otherwise(*args: ol.Var) -> list[ol.Var]:
        return flat_like(otherwise(*unflatten(form, args)), first, "what the second branch returns")

    blocks, captured, _ = trace_pair(traced_then, traced_otherwise, list(map(ol.Spec.of, leaves)), loop=False)
    return unflatten(
        flat(first)[1], cond_op(operand(predicate), leaves + captured, then=blocks[0], otherwise=blocks[1])
    )
