"""Visiting the states of a loop from the last to the first, with room for only a few of them.

The states are kept on a stack. Each is placed as in Griewank's binomial scheme, so that a step is seldom run again.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import oploom as ol

from .._elementwise import maximum, where
from .._shapes import broadcast_to
from ._blocks import Vars

T = TypeVar("T")
_SLOTS, _MOST_REPEATS = 16, 32
_REACH = np.array([[math.comb(free + t, t) for t in range(_MOST_REPEATS)] for free in range(_SLOTS)], np.int64)
"""The states that can be visited with so many free slots, if no step is run over `t` times."""


def backwards(
    loop: Callable[..., Any],
    goes_on: Callable[[Vars], ol.Var],
    step: Callable[[Vars], Vars],
    init: Vars,
    visit: Callable[[Vars, T], T],
    value: T,
) -> T:
    """`value = visit(state, value)` for the state before each step, last first. `loop` is `while_loop`."""
    gather, scatter = ol.op("math.gather"), ol.op("math.scatter")

    def next_kept(place: ol.Var, top: ol.Var, last: ol.Var) -> ol.Var:
        """The place of the state to keep above that at `place`. The top slot only ever has the `last`."""
        free, states = maximum(_SLOTS - 1 - top, 1), last - place + 1
        repeats = ol.op("math.sum")(gather(_REACH, [free])[:-1] < states)
        return maximum(last + 1 - gather(_REACH, [free - 1, repeats]), place + 1)

    def undo_one(outer: Any) -> Any:
        last, top, stack, value = outer

        def advance(inner: Any) -> Any:
            place, target, top, stack, state = inner
            place, state = place + 1, step(state)
            stack = [scatter(kept, [top + 1], x, mode="set") for kept, x in zip(stack, [place, *state], strict=True)]
            top = where(place == target, top + 1, top)
            return place, where(place == target, next_kept(place, top, last), target), top, stack, state

        place, *state = (gather(kept, [top]) for kept in stack)
        start = place, next_kept(place, top, last), top, stack, state
        _, _, top, stack, state = loop(lambda inner: inner[0] < last, advance, start)
        return last - 1, top - 1, stack, visit(state, value)

    count = loop(lambda counted: goes_on(counted[1]), lambda counted: (counted[0] + 1, step(counted[1])), (0, init))[0]
    stack = [broadcast_to(x, (_SLOTS, *x.shape)) for x in [count * 0, *init]]
    return loop(lambda outer: outer[0] >= 0, undo_one, (count - 1, 0, stack, value))[3]  # type: ignore[no-any-return]
