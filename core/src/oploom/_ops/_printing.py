"""Printing values while a program runs.

Only what a result depends on is run. So a print gives a token, which the results of its block then wait for.
"""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import tree
from .._autodiff import EmptyGradOpMaker
from .._base import printable
from .._batching import Batch
from .._tracing import Var, current_trace
from .._types import Array, Spec, Symbol
from ._define import kernel

_HOLE = "\0"


class _Hole:
    def __repr__(self) -> str:
        return _HOLE


def _token(xs: Sequence[Spec], earlier: Sequence[Spec], *, texts: tuple[str, ...]) -> Spec:
    if len(texts) != len(xs) + 1:
        raise ValueError("there must be a text before each value, and one after the last")
    return Spec((), bool)


@kernel(
    _token,
    name="print",
    grad=EmptyGradOpMaker,
    samples=lambda rng: [([], [rng.normal(size=2)], {"texts": ("",)})],
    reference=lambda xs, earlier, texts: np.array(True),
)
def print_op(xs: Sequence[Array], earlier: Sequence[Array], *, texts: tuple[str, ...]) -> Array:
    """Print the `texts`, with the values between them, once those that are `earlier` are known."""
    if line := "".join(text + str(x) for text, x in zip(texts, [*xs, ""], strict=True)):
        builtins.print(*map(printable, line.split("\n")), sep="\n", flush=True)
    return np.array(True)


def _after_grad(token: Var, out_grad: Var) -> Any:
    return after(out_grad, token), None


def _after_batch(batch: Batch, x: Var, token: Var) -> Any:
    return after(batch.spread(x), token)


@kernel(
    lambda x, token: x,
    grad=_after_grad,
    complex=True,
    vmap=_after_batch,
    samples=lambda rng: [(rng.normal(size=3), np.array(True))],
    reference=lambda x, token: x,
)
def after(x: Array, token: Array) -> Array:
    """`x`, once the token is known."""
    return x


def print(*values: Any, sep: str = " ", **named: Any) -> None:
    """As Python's, but each time that the traced function runs, with the values that its variables have then.

    Any other keyword is printed as `name=value`. It works in loops, branches, composites and gradients.
    """
    shown: list[Any] = []

    def hole(leaf: Any) -> Any:
        if not isinstance(leaf, Var | Symbol):
            return leaf
        shown.append(leaf)
        return _Hole()

    def text(value: Any) -> str:
        return value.replace(_HOLE, "") if isinstance(value, str) else str(tree.map(hole, value))

    if (trace := current_trace()) is None:
        builtins.print(*values, *(f"{name}={value}" for name, value in named.items()), sep=sep, flush=True)
        return
    line = text(sep).join([*map(text, values), *(f"{text(name)}={text(value)}" for name, value in named.items())])
    earlier = [trace.printed] if trace.printed is not None else [trace.iteration()] if trace.role == "loop" else []
    inputs = {"xs": [Var(trace.block, trace.lift(x).name) for x in shown], "earlier": earlier}
    (trace.printed,) = trace.add(print_op, inputs, {"texts": tuple(line.split(_HOLE))})["out"]
