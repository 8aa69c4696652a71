"""Nested tuples, lists and dicts of arrays, as a flat list and a hashable structure."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[Any, ...] | None
"""None for a leaf, `(value,)` for None, a bool or text, and `(type, keys, children)` for a container."""


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Add the leaves of `tree` to `leaves`, and return its structure."""
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([flatten(child, leaves) for child in tree.values()])
    if tree is None or isinstance(tree, bool | str):
        return (tree,)
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if len(structure) == 1:
        return structure[0]
    kind, keys, children = structure
    items = [next(leaves) if child is None else unflatten(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
