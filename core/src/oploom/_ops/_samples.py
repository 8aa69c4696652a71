"""An op's sample inputs, ready to be called with."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ir import OpDef
from .._types import Array
from ..tree import Structure, flatten, unflatten


class Sample(NamedTuple):
    arrays: list[Array]
    structure: Structure
    attrs: dict[str, Any]

    def call(self, function: Any, values: Sequence[Any]) -> list[Any]:
        """The flat results of the op, or of its reference, with `values` in place of the arrays."""
        return flatten(function(*unflatten(self.structure, values), **self.attrs))[0]


def samples_of(op: OpDef) -> Iterator[Sample]:
    drawn = op.samples(np.random.default_rng(0)) if op.samples else []
    if isinstance(drawn, tuple):  # one sample, without the list around it
        drawn = drawn if all(isinstance(item, tuple) for item in drawn) else [drawn]
    for sample in drawn:
        sample = sample if isinstance(sample, tuple) else (sample,)
        *inputs, attrs = sample if sample and isinstance(sample[-1], dict) else (*sample, {})
        leaves, structure = flatten(inputs)
        yield Sample([np.asarray(leaf) for leaf in leaves], structure, attrs)
