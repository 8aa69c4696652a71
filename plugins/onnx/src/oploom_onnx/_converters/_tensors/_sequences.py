"""Sequences and optionals. They exist only while a model is imported: the program holds their tensors."""

from dataclasses import dataclass
from typing import Any

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim

from .._common import Node, Optional, converts, one_axis, scalar
from ._shapes import parts

_MOST_LISTED = 4096


@dataclass(frozen=True)
class Stacked:
    """Elements of one shape along a first axis, whose size may be dynamic."""

    tensor: ol.Var


@dataclass(frozen=True)
class Tensors:
    """A sequence, as single tensors and runs of them."""

    items: tuple[ol.Var | Stacked, ...] = ()

    @property
    def length(self) -> Dim:
        return sum(item.tensor.shape[0] if isinstance(item, Stacked) else 1 for item in self.items)

    def listed(self) -> list[ol.Var]:
        if not isinstance(self.length, int):
            raise ValueError(f"this needs a sequence of fixed length, but its length is {self.length}")
        _check_count(sum(int(item.tensor.shape[0]) for item in self.items if isinstance(item, Stacked)))
        return [x for item in self.items for x in (xp.unstack(item.tensor) if isinstance(item, Stacked) else [item])]

    def element(self, position: int) -> ol.Var:
        left = position + int(self.length) * (position < 0)
        for item in self.items:
            if 0 <= left < (count := int(item.tensor.shape[0]) if isinstance(item, Stacked) else 1):
                return item.tensor[left] if isinstance(item, Stacked) else item
            left -= count
        raise ValueError(f"the position {position} is out of range for a sequence of {self.length}")

    def stacked(self) -> ol.Var:
        return xp.concat([item.tensor if isinstance(item, Stacked) else item[None] for item in self.items])


@dataclass(frozen=True)
class Growing:
    """A sequence that a loop's step is given and can only append to."""

    added: tuple[ol.Var, ...] = ()

    def __getattr__(self, name: str) -> Any:
        raise ValueError("a loop that does more than append to a sequence must have a constant number of steps")


def _check_count(count: int) -> None:
    if count > _MOST_LISTED:
        raise ValueError(f"it would cut a tensor into {count} separate ones, and the limit is {_MOST_LISTED}")


@converts("SequenceEmpty", "SequenceConstruct")
def construct(node: Node, *xs: ol.Var) -> Tensors:
    return Tensors(xs)


@converts("SequenceLength")
def length(node: Node, sequence: Tensors) -> ol.Var:
    return xp.asarray(sequence.length)


@converts("SequenceAt")
def at(node: Node, sequence: Tensors, position: ol.Var) -> ol.Var:
    if (index := node.known(position)) is not None and isinstance(sequence.length, int):
        return sequence.element(int(index.item()))
    return xp.take(sequence.stacked(), scalar(position), axis=0)


@converts("SequenceInsert")
def insert(node: Node, sequence: Tensors | Growing, x: ol.Var, position: Optional = None) -> Tensors | Growing:
    if position is None:
        return Growing((*sequence.added, x)) if isinstance(sequence, Growing) else Tensors((*sequence.items, x))
    items, index = sequence.listed(), node.constant(position).item()
    if abs(index) > len(items):
        raise ValueError(f"the position {index} is out of range for a sequence of {len(items)}")
    return Tensors((*items[:index], x, *items[index:]))


@converts("SequenceErase")
def erase(node: Node, sequence: Tensors, position: Optional = None) -> Tensors:
    items = sequence.listed()
    del items[-1 if position is None else node.constant(position).item()]
    return Tensors(tuple(items))


@converts("SplitToSequence")
def split(node: Node, x: ol.Var, given: Optional = None) -> Tensors:
    axis = one_axis(node.attrs["axis"], x.ndim)
    if given is not None and given.ndim:
        return Tensors(tuple(parts(x, axis, node.sizes(given))))
    size, each = x.shape[axis], 1 if given is None else node.size(given)
    if dims.same(each, 1):
        slices = xp.moveaxis(x, axis, 0)
        return Tensors(
            (Stacked(xp.expand_dims(slices, axis + 1) if given is not None or node.attrs["keepdims"] else slices),)
        )
    if not isinstance(count := (size + each - 1) // each, int) and not isinstance(count := size // each, int):
        raise ValueError(f"splitting an axis of size {size} into parts of {each} gives no fixed number of parts")
    _check_count(count)
    return Tensors(tuple(parts(x, axis, [each] * (count - 1) + [size - each * (count - 1)])))


@converts("ConcatFromSequence")
def concat(node: Node, sequence: Tensors) -> ol.Var:
    axis = node.attrs["axis"]
    if node.attrs["new_axis"]:
        return xp.moveaxis(sequence.stacked(), 0, axis)

    def joined(run: ol.Var) -> ol.Var:
        before, shape = one_axis(axis, run.ndim - 1), list(run.shape[1:])
        shape[before] *= run.shape[0]
        return xp.reshape(xp.moveaxis(run, 0, before), shape)

    return xp.concat([joined(item.tensor) if isinstance(item, Stacked) else item for item in sequence.items], axis=axis)


@converts("SequenceMap")
def map_(node: Node, first: Tensors, *others: Any) -> list[Tensors]:
    elements = first.listed()
    columns = [other.listed() if isinstance(other, Tensors) else [other] * len(elements) for other in others]
    rows = [node.scope.run(node.step.graphs["body"], row) for row in zip(elements, *columns, strict=True)]
    return [Tensors(tuple(row[output] for row in rows)) for output in range(node.output_count)]


@converts("Optional")
def optional(node: Node, value: Any = None) -> list[Any]:
    return [value]


@converts("OptionalHasElement")
def has_element(node: Node, value: Any = None) -> ol.Var:
    return xp.asarray(value is not None)


@converts("OptionalGetElement")
def get_element(node: Node, value: Any) -> list[Any]:
    if value is None:
        raise ValueError("the optional is empty")
    return [value]
