"""Shape rules written as text: `a[...,n,n], b[...,n,k] -> out[...,n,k]`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import OploomError
from ._dtypes import kind_of, promoted
from ._shape_text import parse_shape
from ._shapes import broadcast_shapes, unify
from ._spec import Spec
from ._symbol import Dim, Symbol

_KINDS = "buifc"
_ENTRY = re.compile(r"(\w+)\[([^\]]*)\](?::(\w+))?")


class _Entry(NamedTuple):
    name: str
    batched: bool
    axes: tuple[Dim, ...]
    dtype: str | None

    def __str__(self) -> str:
        return f"{self.name}[{','.join(['...'] * self.batched + [str(axis) for axis in self.axes])}]"


class ShapeSignature:
    """A shape rule in which equal names are equal sizes, and a leading `...` is any axes, broadcast together.

    `name[n]:int64` fixes a dtype. Other outputs take the promoted dtype of the inputs whose dtype is not fixed.
    An output axis may be an expression of input axes, or of integer attributes: `out[2*n + extra]`.
    """

    def __init__(self, text: str) -> None:
        sides = "".join(text.split()).split("->")
        if len(sides) != 2 or any(_ENTRY.sub("", side).strip(",") for side in sides):
            raise OploomError(f"cannot read the shape rule {text!r}; write e.g. 'a[n,k], b[k] -> out[n]'")
        self.inputs, self.outputs = ([_entry(match) for match in _ENTRY.finditer(side)] for side in sides)

    def __call__(self, *specs: Spec | None, **attrs: Any) -> Spec | tuple[Spec, ...]:
        given = [(entry, spec) for entry, spec in zip(self.inputs, specs, strict=True) if spec is not None]
        sizes: dict[str, Dim] = {name: value for name, value in attrs.items() if type(value) in (int, Symbol)}
        batch = broadcast_shapes(*(_match(entry, spec, sizes) for entry, spec in given))
        free = [spec.dtype for entry, spec in given if entry.dtype is None]
        outputs = []
        for entry in self.outputs:
            axes = Spec(entry.axes)
            if unknown := axes.symbols - sizes.keys():
                raise ValueError(f"the size {min(unknown)!r} of {entry} is set by no input or attribute")
            dtype = entry.dtype or promoted(*free or [np.dtype(np.float32)])
            outputs.append(Spec(batch * entry.batched + axes.substitute(sizes).shape, dtype))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _entry(match: re.Match[str]) -> _Entry:
    axes = match[2].removeprefix("...")
    return _Entry(match[1], axes != match[2], parse_shape(axes.removeprefix(",")), match[3])


def _match(entry: _Entry, spec: Spec, sizes: dict[str, Dim]) -> Sequence[Dim]:
    """Record the sizes that `spec` gives to the entry's names, and return its batch axes."""
    extra = spec.ndim - len(entry.axes)
    if extra < 0 or (extra and not entry.batched):
        raise ValueError(f"expected {entry}, got rank {spec.ndim}")
    if entry.dtype and _KINDS.index(kind_of(spec)) > _KINDS.index(kind_of(entry.dtype)):
        raise ValueError(f"expected {entry.name} to be {entry.dtype}, got {spec.dtype}")
    for axis, size in zip(entry.axes, spec.shape[extra:], strict=True):
        if str(axis).isidentifier():
            sizes[str(axis)] = unify(sizes.get(str(axis), size), size, f"the sizes called {axis} in {entry}")
        else:
            expected = axis.substitute(sizes) if isinstance(axis, Symbol) else axis
            unify(expected, size, f"the expected and actual sizes of axis {axis} in {entry}")
    return spec.shape[:extra]
