"""Comparing results, and showing them when they differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._types import ROWS, Array, Spec, kind_of


class Mismatch(AssertionError):
    pass


def shown(*arrays: Array) -> str:
    return ", ".join(f"{Spec.of(a)} {' '.join(np.array2string(a, threshold=24, edgeitems=2).split())}" for a in arrays)


def assert_match(actual: Sequence[Array], expected: Sequence[Any], source: str, *, scaled: bool = False) -> None:
    """`scaled` allows an error in proportion to the largest value, as reordering a sum of large terms gives."""
    if len(actual) != len(expected):
        raise Mismatch(f"it has {len(actual)} output(s), but {source} has {len(expected)}")
    for position, (value, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        if (value.shape, kind_of(value)) != (wanted.shape, kind_of(wanted)):
            raise Mismatch(f"output {position} is {Spec.of(value)}, but {source} gives {Spec.of(wanted)}")
        wrong = value != wanted
        if tolerance := ROWS[value.dtype].tolerance:
            scale = np.abs(wanted).max(initial=1, where=np.isfinite(wanted)) if scaled else 1
            wrong = ~np.isclose(value, wanted, tolerance, tolerance * scale, equal_nan=True)
        assert_none(wrong, value, wanted, f"output {position} differs from {source}")


def assert_none(wrong: Any, value: Array, wanted: Array, what: str) -> None:
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise Mismatch(
            f"{what} in {wrong.sum()} of {wrong.size} element(s); at {at} it is {value[at]}, not {wanted[at]}"
            f"\n  got:      {shown(value)}\n  expected: {shown(wanted)}"
        )
