"""What the ops that own blocks share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import oploom as ol

from ._common import operand


def downstream(block: ol.BlockDesc, names: Iterable[str]) -> set[str]:
    """The given variables, and all that depend on them."""
    reached = set(names)
    for op in block.ops:
        if not reached.isdisjoint(op.input_vars):
            reached.update(op.output_vars)
    return reached


def flat(tree: Any) -> tuple[list[ol.Var], ol.tree.Structure]:
    leaves, structure = ol.tree.flatten(tree)
    return list(map(operand, leaves)), structure


def flat_like(tree: Any, like: Any, what: str) -> list[Any]:
    """The leaves of a tree that must be nested as `like` is. Python numbers take the dtypes there."""
    pairs = zip(ol.tree.leaves_like(tree, like, what), flat(like)[0], strict=True)
    return [np.asarray(leaf, model.dtype) if type(leaf) in (int, float) else leaf for leaf, model in pairs]
