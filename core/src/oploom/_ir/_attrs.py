"""Attribute values: checking them against annotations, and walking the symbols and blocks inside them."""

from __future__ import annotations

import re
import types
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Union

import numpy as np

from .._types import Symbol, as_dtype, check_copy, frozen

_SCALARS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (int, float, np.integer, np.floating),
    str: (str,),
}


class AttrValue:
    """Base of the classes, other than plain data, that an attribute may hold."""


def checked(value: Any, annotation: Any) -> Any:
    """`value` in its canonical, immutable form. Raises TypeError if it does not fit `annotation`."""
    origin, args = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Any:
        return _canonical(value)
    if origin is Annotated:
        return checked(value, args[0])
    if origin in (Union, types.UnionType):
        for option in sorted(args, key=lambda option: option is float):  # so that an int stays one if it may
            try:
                return checked(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if any(type(value) is type(option) and value == option for option in args):
            return value
    elif origin in (tuple, list, Sequence):
        if isinstance(value, tuple | list):
            fixed = origin is tuple and args and args[-1] is not Ellipsis
            kinds = args if fixed else (args[:1] or (Any,)) * len(value)
            if len(kinds) == len(value):
                return tuple(map(checked, value, kinds))
    elif origin in _SCALARS:
        if isinstance(value, _SCALARS[origin]) and (origin is bool or not isinstance(value, bool)):
            return origin(value)
    elif origin is np.dtype:
        if value is not None:
            return as_dtype(value)
    elif isinstance(value, origin):
        return _canonical(value)
    raise TypeError


def _canonical(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple | list):
        return tuple(map(_canonical, value))
    if isinstance(value, np.ndarray):
        return frozen(value)
    if isinstance(value, type) and issubclass(value, np.generic):
        return as_dtype(value)
    if value is None or isinstance(value, bool | int | float | str | np.dtype | Symbol | AttrValue):
        return value
    raise TypeError


def describe(annotation: Any) -> str:
    if annotation is Any:
        return "a number, text, dtype, array or block, or a tuple of these"
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    return re.sub(r"\b(typing|collections\.abc|numpy|oploom(\._\w+)+)\.|\[Any\]", "", text)


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for item in values:
        if isinstance(item, (tuple, list)):
            yield from leaves(item)
        else:
            yield item


def mapped(attrs: Mapping[str, Any], kind: type, change: Callable[[Any], Any]) -> dict[str, Any]:
    """`attrs` with every value of type `kind`, at any depth of tuples, passed through `change`."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(visit, value))
        return change(value) if isinstance(value, kind) else value

    return {name: visit(value) for name, value in attrs.items()}


def key(value: Any) -> Hashable:
    """A hashable stand-in that tells 0.0 from -0.0 and 1 from True, and compares symbols without raising."""
    if type(value) is int:
        return value
    if isinstance(value, (tuple, list)):
        return tuple(map(key, value))
    if isinstance(value, (dict, types.MappingProxyType)):
        return tuple([(name, key(value[name])) for name in sorted(value)])
    if isinstance(value, np.dtype):
        return np.dtype, value
    if isinstance(value, np.ndarray):
        check_copy(value)
        return (value.dtype, value.shape, value.tobytes())
    return value if isinstance(value, AttrValue) else repr(value)
