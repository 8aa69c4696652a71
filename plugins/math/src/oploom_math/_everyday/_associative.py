"""A running total by any associative function, in a number of rounds that grows as the logarithm of the length."""

from collections.abc import Callable
from typing import Any

import oploom as ol

from .._base import operand
from .._shapes._manipulation import concat, moveaxis, stack
from .._shapes._views import flip, reshape


def associative_scan(function: Callable[[Any, Any], Any], xs: Any, /, *, axis: int = 0, reverse: bool = False) -> Any:
    """`x0, function(x0, x1), function(function(x0, x1), x2), ...` along an axis of an array, or of each in a tree.

    `function` is given many pairs at once, along that axis. With `reverse` it goes from the last to the first.
    """
    leaves, structure = ol.tree.flatten(xs)
    lines = [moveaxis(x, axis, 0) for x in leaves]
    if len({int(x.shape[0]) for x in lines}) != 1:
        raise ol.OploomError(
            f"associative_scan needs arrays of one length, got {[ol.Spec.of(operand(x)) for x in leaves]}"
        )

    def combined(*sides: list[ol.Var]) -> list[ol.Var]:
        trees = (ol.tree.unflatten(structure, [moveaxis(x, 0, axis) for x in side]) for side in sides)
        return [moveaxis(x, axis, 0) for x in ol.tree.leaves_like(function(*trees), xs, "what the function returns")]

    def scanned(parts: list[ol.Var]) -> list[ol.Var]:
        """Pairs are combined and scanned, which gives the odd places. Each even place follows from the one before."""
        if (length := int(parts[0].shape[0])) < 2:
            return parts
        odd = scanned(combined([x[:-1:2] for x in parts], [x[1::2] for x in parts]))
        later = (
            combined([x[: (length - 1) // 2] for x in odd], [x[2::2] for x in parts])
            if length > 2
            else [x[:0] for x in odd]
        )
        return [_interleaved(concat([x[:1], a]), b) for x, a, b in zip(parts, later, odd, strict=True)]

    totals = scanned([flip(x, axis=0) if reverse else x for x in lines])
    return ol.tree.unflatten(structure, [moveaxis(flip(x, axis=0) if reverse else x, 0, axis) for x in totals])


def _interleaved(even: ol.Var, odd: ol.Var) -> ol.Var:
    count = odd.shape[0]
    return concat([reshape(stack([even[:count], odd], axis=1), (2 * count, *odd.shape[1:])), even[count:]])
