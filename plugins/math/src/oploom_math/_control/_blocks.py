"""What the ops that own blocks share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

import oploom as ol
from oploom.dtypes import computed_in, is_inexact, promoted
from oploom.internal import downstream

from .._base import array, operand
from .._shapes import zeros_like

Vars = Sequence[ol.Var]
_COUNTER = ol.Spec((), np.int64)


def carries_on_the_path(
    op: ol.GradOpDescMakerBase, body: ol.BlockDesc, sources: list[str], useful_outputs: Sequence[bool] = ()
) -> list[bool]:
    """Which of a loop's carries both depend on something wanted and reach a gradient, over any number of steps."""
    count = len(op.input("init"))
    pairs = list(zip(body.args[:count], body.results[:count], strict=True))
    reached, useful = op.needs_grad("init"), op.has_grad("carries")
    previous = None
    while previous != (reached, useful):
        previous = reached, useful
        after = downstream(body, [*sources, *compress(body.args, reached)])
        reached = [known or result in after for known, (_, result) in zip(reached, pairs, strict=True)]
        needed = body.prune(compress(body.results, [*useful, *useful_outputs]))
        before = needed.reads()
        useful = [known or arg in before for known, (arg, _) in zip(useful, pairs, strict=True)]
    return [a and b and is_inexact(body.spec(arg)) for a, b, (arg, _) in zip(reached, useful, pairs, strict=True)]


def pulled_back(
    function: Callable[..., Sequence[ol.Var]],
    args: Sequence[ol.Var],
    wanted: Sequence[bool],
    seeded: Sequence[bool],
    seeds: Sequence[ol.Var],
) -> list[ol.Var]:
    """Apply `function`, and return the gradients of the `wanted` arguments from `seeds` on the `seeded` results."""

    def of_wanted(chosen: list[ol.Var]) -> list[ol.Var]:
        full = [new if new is not None else old for new, old in zip(spread(chosen, wanted), args, strict=True)]
        return list(compress(function(*full), seeded))

    return ol.vjp(of_wanted)(list(compress(args, wanted)), list(seeds))[1]  # type: ignore[no-any-return]


def spread(values: Iterable[ol.Var], flags: Sequence[bool]) -> list[ol.Var | None]:
    """The inverse of `compress`, with None in the gaps."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def check_predicate(spec: ol.Spec) -> None:
    if spec != ol.Spec((), bool):
        raise ValueError(f"a condition must be one bool, got {spec}")


def trace_pair(
    first: Callable[..., Sequence[Any]], second: Callable[..., Sequence[Any]], specs: Sequence[ol.Spec], *, loop: bool
) -> tuple[list[ol.BlockDesc], list[ol.Var], bool]:
    """Two blocks with the same arguments; the outer variables that either uses; and whether they take the iteration."""
    traced = [ol.trace_block(function, specs, loop=loop) for function in (first, second)]
    captured = {var.name: var for _, variables in traced for var in variables}
    counted = [len(block.args) > len(specs) + len(variables) for block, variables in traced]
    for (block, variables), counts in zip(traced, counted, strict=True):
        own = dict(zip((var.name for var in variables), block.args[len(specs) + counts :], strict=True))
        args = block.args[: len(specs) + counts] + [block.add_arg(_COUNTER) for _ in range(any(counted) - counts)]
        block.args = args + [own.get(name) or block.add_arg(var.spec) for name, var in captured.items()]
    return [block for block, _ in traced], list(captured.values()), any(counted)


def flat(tree: Any) -> tuple[list[ol.Var], ol.tree.Structure]:
    leaves, structure = ol.tree.flatten(tree)
    return list(map(operand, leaves)), structure


def flat_like(tree: Any, like: Any, what: str) -> list[Any]:
    """The leaves of a tree that must be nested as `like` is. Python numbers take the dtypes there, if they can."""
    pairs = zip(ol.tree.leaves_like(tree, like, what), flat(like)[0], strict=True)
    return [array(x, promoted(x, model.dtype)) if type(x) in (int, float, complex) else x for x, model in pairs]


def empty_sum(x: ol.Var) -> ol.Var:
    """For the gradients that the steps give `x`, which a narrow float would round at each."""
    return zeros_like(x, dtype=computed_in(x))
