"""The nest of loops that a chunk runs. A long loop becomes several, one inside another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from oploom_compiler.sizes import ceil_div

from .._frame import BUDGET


class Level(NamedTuple):
    """About `trips` steps at most, each over `step` elements of one of the kernel's loops. Each first `spends` work.

    An outermost level runs to the end of its loop, however many steps that takes.
    """

    loop: int
    step: int
    trips: int
    spends: int = 0


def trips(levels: Sequence[Level]) -> int:
    return math.prod(level.trips for level in levels)


def split(levels: Sequence[Level], most: int) -> tuple[list[Level], list[Level]]:
    """The same nest as outer levels, and inner ones that take at most so many steps in all."""
    outer, inner = list(levels), list[Level]()
    while outer and outer[-1].trips * trips(inner) <= most:
        inner.insert(0, outer.pop())
    if outer and (run := most // trips(inner)) > 1:
        level = outer.pop()
        outer.append(Level(level.loop, level.step * run, ceil_div(level.trips, run)))
        inner.insert(0, level._replace(trips=run))
    return outer, inner


def paced(levels: Sequence[Level], work: int) -> list[Level]:
    """With a level that spends, if the nest takes over a budget. `work` is that of one innermost step."""
    outer, inner = split(levels, max(BUDGET // work, 1))
    return [*outer[:-1], *(level._replace(spends=work * trips(inner)) for level in outer[-1:]), *inner]
