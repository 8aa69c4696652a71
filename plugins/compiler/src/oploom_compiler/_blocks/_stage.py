"""The op that stands for some of a region's exits, and for all the work on wide values that they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import oploom as ol
from oploom.dims import Dim
from oploom.internal import AttrValue


class Mask(NamedTuple):
    """`finder` takes a stage's inputs, and gives the columns that any row allows, and whether every row allows one."""

    finder: ol.BlockDesc
    inputs: list[int]
    """Those that it reads."""


@dataclass(eq=False, repr=False)
class Stage(AttrValue):
    """`body` takes a block's part of each input and of each output, and gives the new parts of the outputs.

    With a `mask`, a last result says whether the columns that were left out would have changed nothing.
    """

    body: ol.BlockDesc
    symbols: list[str | None]
    """For each label, the body's name for its size in a block. The last is for the columns. None stands for 1."""
    places: list[tuple[int, ...]]
    """For each input and output, the labels of its leading axes."""
    outer_symbols: list[str]
    depth: int
    mask: Mask | None

    def __repr__(self) -> str:
        return f"rows in blocks{', but for masked columns' * bool(self.mask)}"


@ol.structural(ol.OperatorBase, outputs=["*outs"])
def in_blocks(
    xs: Sequence[ol.Spec],
    *,
    stage: Stage,
    sizes: tuple[Dim, ...],
    outer_sizes: tuple[Dim, ...],
    shapes: tuple[tuple[Dim, ...], ...],
) -> list[ol.Spec]:
    """`sizes` are the labels', `outer_sizes` those of the stage's `outer_symbols`, and `shapes` the outputs'."""
    dtypes = (stage.body.spec(name).dtype for name in stage.body.results)
    return list(map(ol.Spec, shapes, dtypes))


def is_stage(op: ol.OpDesc) -> bool:
    return isinstance(op.attrs.get("stage"), Stage)
