"""What the ops that own blocks share."""

from collections.abc import Iterable, Sequence
from typing import Any

import oploom as ol
from oploom import dims

from ._common import operand


def check_specs(what: str, expected: Sequence[ol.Spec], actual: Sequence[ol.Spec]) -> None:
    try:
        for a, b in zip(expected, actual, strict=True):
            if a.dtype != b.dtype:
                raise ValueError
            for m, n in zip(a.shape, b.shape, strict=True):
                dims.unify(m, n)
    except ValueError:
        raise ValueError(f"{what} must be {list(expected)}, got {list(actual)}") from None


def downstream(block: ol.BlockDesc, names: Iterable[str]) -> set[str]:
    """The given variables, and all that depend on them."""
    reached = set(names)
    for op in block.ops:
        if not reached.isdisjoint(op.input_vars):
            reached.update(op.output_vars)
    return reached


class Packing:
    """An array, a tuple of arrays or None, as a list that can be put back into that form."""

    def __init__(self, value: Any) -> None:
        self._single = value is not None and not isinstance(value, tuple | list)
        self._none = value is None
        self.values = [operand(item) for item in ([value] if self._single else value or [])]

    def packed(self, values: Sequence[Any]) -> Any:
        return None if self._none else values[0] if self._single else tuple(values)

    def alike(self, value: Any, what: str) -> list[ol.Var]:
        other = Packing(value)
        if len(other.values) != len(self.values):
            raise ol.OploomError(f"{what} must hold {len(self.values)} array(s), got {len(other.values)}")
        return other.values
