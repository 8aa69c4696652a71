"""What the passes ask about a size, which is a number or a `Size`."""

import math
from typing import Any

from ._size import Size, terms_of


def hint(size: int) -> int:
    """A typical value, which is the same whichever sizes the plan was first made for."""
    return size.values[2] if isinstance(size, Size) else size


def largest(size: int) -> int:
    """Among the samples, so it is no bound."""
    return max(size.values[2:]) if isinstance(size, Size) else size


def smallest(size: int) -> int:
    """Among the samples."""
    return min(size.values[2:]) if isinstance(size, Size) else size


def rank(size: int) -> tuple[int, int]:
    """A key to sort by. A positive size comes after all that divide it."""
    return (size.values[2], len(size.terms[0][0])) if isinstance(size, Size) else (size, 0)


def surely(a: int, at_most: int) -> bool:
    """Whether `a <= at_most` can be relied on. It is guarded only if it holds at every sample, so that seldom fails."""
    return smallest(gap := at_most - a) >= 0 and gap >= 0


def quotient(a: int, b: int) -> int | None:
    """`a / b`, if that is whole at any size."""
    whole, rest = split(a, b)
    return None if rest else whole


def split(a: int, b: int) -> tuple[int, int]:
    """`q` and `r` with `a == q*b + r`, which for numbers are those of `divmod`."""
    if type(a) is int and type(b) is int:
        return divmod(a, b)
    return (a if isinstance(a, Size) else b).space.combined(divmod, a, b)  # type: ignore[attr-defined,no-any-return]


def ceil_div(a: int, b: int) -> int:
    """The quotient, rounded up."""
    whole, rest = split(a, b)
    return whole + (rest + b - 1) // b if rest else whole


def least(*sizes: int) -> int:
    """As `min`, but worked out when the plan runs, so that it needs no guard."""
    return _extreme(min, sizes)


def greatest(*sizes: int) -> int:
    """As `least`, for `max`."""
    return _extreme(max, sizes)


def _extreme(function: Any, sizes: tuple[int, ...]) -> int:
    space = next((size.space for size in sizes if isinstance(size, Size)), None)
    if space is None:
        return function(sizes)  # type: ignore[no-any-return]
    best, *others = sorted(dict.fromkeys(sizes), key=rank, reverse=function is max)
    others = [
        size for size in others if not space.is_natural(terms_of(best - size if function is max else size - best))
    ]
    return space.atom(function.__name__, best, *others) if others else best


def content(size: int) -> int:
    """The largest number that divides it at any size."""
    return math.gcd(*(factor for _, factor in terms_of(size)))


def common_divisor(a: int, b: int) -> int:
    """The greatest one for numbers. Otherwise it has the axes that are factors of both."""
    found = math.gcd(content(a), content(b))
    if isinstance(a, Size) and isinstance(b, Size):
        for axis in [a, b, *map(a.space.interned, a.space.axes)]:
            factor = axis // content(axis)
            while all(quotient(size, found * factor) is not None for size in (a, b)):
                found *= factor
    return found


def has_sizes(value: object) -> bool:
    """Whether there is a `Size` at any depth of some tuples."""
    return isinstance(value, Size) or (isinstance(value, tuple) and any(map(has_sizes, value)))
