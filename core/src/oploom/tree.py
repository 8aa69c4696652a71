"""Nested tuples, lists, dicts, dataclasses and registered classes, as a flat list and a hashable structure."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ._base import MAX_TREE_DEPTH, OploomError, too_deep_a_tree

__all__ = ["Structure", "flatten", "leaves", "leaves_like", "map", "register", "unflatten"]

# None for a leaf, `(value,)` for None, a bool or text, and `(type, keys or the like, children)` for a container.
Structure: TypeAlias = tuple[Any, ...] | None
_registered: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and an opaque structure. None, bools and text belong to the structure."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, 0)


def leaves(tree: Any) -> list[Any]:
    """The leaves in order."""
    return flatten(tree)[0]


def register(
    kind: type, parts: Callable[[Any], tuple[Iterable[Any], Hashable]], build: Callable[[Any, list[Any]], Any]
) -> None:
    """Make a class's instances trees. `parts(x)` gives `(children, static)`, and `build(static, children)` an `x`."""
    if (
        not isinstance(kind, type)
        or kind in (tuple, list, dict, np.ndarray)
        or not callable(parts)
        or not callable(build)
    ):
        raise OploomError(f"register takes a class of your own and two functions, got {kind!r} first")
    _registered[kind] = parts, build


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree of that structure with these leaves."""
    return _unflatten(structure, iter(leaves))


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """The tree of `function(leaf, *other_leaves)`. The other trees are nested alike, and dicts are matched by key."""
    leaves, structure = flatten(tree)
    rest = [leaves_like(other, tree, "each tree") for other in others]
    return unflatten(structure, [function(*group) for group in zip(leaves, *rest, strict=True)])


def leaves_like(tree: Any, like: Any, what: str) -> list[Any]:
    """The leaves of a tree that must be nested as `like` is, in that one's order. Lists and tuples count as alike."""
    if isinstance(like, tuple | list) and isinstance(tree, tuple | list) and len(tree) == len(like):
        return [leaf for a, b in zip(tree, like, strict=True) for leaf in leaves_like(a, b, what)]
    if isinstance(like, dict) and isinstance(tree, dict) and tree.keys() == like.keys():
        return [leaf for key in like for leaf in leaves_like(tree[key], like[key], what)]
    leaves, structure = flatten(tree)
    if structure != flatten(like)[1]:
        raise OploomError(f"{what} must be nested as {like!r} is, got {tree!r}")
    return leaves


def _flatten(tree: Any, leaves: list[Any], depth: int) -> Structure:
    if type(tree) is np.ndarray:  # by far the most common, so it is spared the other tests
        leaves.append(tree)
        return None
    if depth > MAX_TREE_DEPTH:
        raise too_deep_a_tree()
    if type(tree) in _registered:
        children, static = _registered[type(tree)][0](tree)
        return type(tree), (static,), tuple([_flatten(child, leaves, depth + 1) for child in children])
    if isinstance(tree, (tuple, list)):
        return type(tree), None, tuple([_flatten(child, leaves, depth + 1) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_flatten(child, leaves, depth + 1) for child in tree.values()])
    if tree is None or isinstance(tree, (bool, str)):
        return (tree,)
    if hasattr(type(tree), "__dataclass_fields__") and not hasattr(tree, "dtype"):
        fields = dataclasses.fields(tree)
        held = [(f.name, getattr(tree, f.name), bool(f.metadata.get("static"))) for f in fields]
        keys = tuple((name, (type(value), value) if is_static else None) for name, value, is_static in held)
        return type(tree), keys, tuple([_flatten(x, leaves, depth + 1) for _, x, is_static in held if not is_static])
    leaves.append(tree)
    return None


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if len(structure) == 1:
        return structure[0]
    kind, keys, children = structure
    items = [next(leaves) if child is None else _unflatten(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    if kind in _registered:
        return _registered[kind][1](keys[0], items)
    if keys is not None:  # Its `__init__` may check or convert values, which need not hold of a gradient.
        made, values = object.__new__(kind), iter(items)
        for name, static in keys:
            object.__setattr__(made, name, static[1] if static else next(values))
        return made
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
