"""Following the axes of a product's result through the primitives, forwards and backwards."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from .._base import split_subscripts

_FEW_COLUMNS = 64


@dataclass(eq=False)
class Label:
    """An axis of the product. A block has one place along a `batch` axis, some rows, and whole lines of columns.

    The columns keep their label when they are sliced, joined or regrouped, so a value may have another number of them.
    """

    kind: Literal["batch", "rows", "columns"]
    size: Dim
    other_sizes: list[Dim] = field(default_factory=list)

    @property
    def is_cut(self) -> bool:
        return self.kind != "columns"

    def may_have(self, size: Dim) -> bool:
        return any(dims.same(size, known) for known in [self.size, *self.other_sizes])


Axis: TypeAlias = tuple[Label, ...]
"""The labels that an axis is made of, outermost first. It has none if blocks take the whole of it."""
Labels: TypeAlias = tuple[Axis, ...]


class Entangled(Exception):
    """An op mixes what would be in different blocks."""


class Finer(Exception):
    """A label is reshaped into several axes, so the search must start again with one for each."""

    def __init__(self, label: Label, sizes: Sequence[Dim]) -> None:
        self.label, self.sizes = label, sizes


class Axes(NamedTuple):
    """A tag for each axis of an op's inputs and output. Axes with one tag run together, and None is broadcast."""

    inputs: list[list[Hashable]]
    output: list[Hashable]
    across: Collection[Hashable] = ()
    """Along these, an element of the output depends on others than its own."""
    sums: bool = False
    """Whether the axes that the output lacks are summed over."""
    positions: Mapping[int, Hashable] = {}
    """By input, the indices that only count along an axis."""


class Program:
    """A block of primitives, with what makes and what reads each variable."""

    def __init__(self, block: ol.BlockDesc, functions: Collection[str], device: ol.Device) -> None:
        self.block, self._device = block, device
        self._elementwise = {"core.accumulate", "core.barrier", *(f"math.{name}" for name in functions)}
        self.positions = {name: position for position, op in enumerate(block.ops) for name in op.output_vars}
        self.readers: dict[str, list[int]] = {name: [] for name in block.vars}
        for position, op in enumerate(block.ops):
            for name in op.input_vars:
                self.readers[name].append(position)

    def maker(self, name: str) -> ol.OpDesc | None:
        return self.block.ops[self.positions[name]] if name in self.positions else None

    def shape(self, name: str) -> dims.Shape:
        return self.block.spec(name).shape

    def behind(self, name: str, op_type: str) -> ol.OpDesc | None:
        """What makes the value, or the input of the ops of that type that do."""
        while (op := self.maker(name)) and op.type == op_type:
            name = op.input_vars[0]
        return op

    def axes(self, op: ol.OpDesc) -> Axes:
        """For any primitive but `reshape`."""
        if len(op.output_vars) != 1 or self._device.has_kernel(op, self.block):
            raise Entangled
        shapes, shape, attrs = list(map(self.shape, op.input_vars)), self.shape(op.output_vars[0]), op.attrs
        own: list[Hashable] = list(range(len(shape)))
        match op.type.removeprefix("math."):
            case kind if kind == "broadcast_to" or op.type in self._elementwise:
                return Axes([_broadcast(given, own) for given in shapes], own)
            case "permute_dims":
                return Axes([own], list(attrs["axes"]))
            case "reduce":
                every: list[Hashable] = list(range(len(shapes[0])))
                return Axes([every], [a for a in every if a not in attrs["axes"]], sums=attrs["function"] == "sum")
            case "contract":
                left, right, out = split_subscripts(attrs["subscripts"])
                return Axes([list(left), list(right)], list(out), sums=True)
            case "gather" | "scatter":
                return self._indexed(op)
            case "cumulate" | "concat":
                return Axes([own] * len(shapes), own, [attrs["axis"]])
            case "sort_order":
                return Axes([own], own, own[-1:])
            case "flip":
                return Axes([own], own, attrs["axes"])
            case "slice" | "pad":
                return Axes([own], own, [a for a, size in enumerate(shape) if not dims.same(size, shapes[0][a])])
        raise Entangled

    def _indexed(self, op: ol.OpDesc) -> Axes:
        (x,), indices, is_gather = op.inputs["x"], op.inputs["indices"], op.type == "math.gather"
        shape, rest = self.shape(op.output_vars[0] if is_gather else op.input_vars[-1]), self.shape(x)[len(indices) :]
        picked: list[Hashable] = list(range(len(shape)))
        lead = picked[: len(picked) - len(rest)]
        tags, positions = [_broadcast(self.shape(index), lead) for index in indices], dict[int, Hashable]()
        for place, (index, along) in enumerate(zip(indices, tags, strict=True)):
            real = [tag for tag in along if tag is not None]
            counts = (source := self.behind(index, "math.reshape")) is not None and source.type == "math.iota"
            if counts and len(real) == 1 and dims.same(dims.size(self.shape(index)), self.shape(x)[place]):
                positions[place + 1] = real[0]
        indexed = [positions.get(place + 1, ("indexed", place)) for place in range(len(indices))]
        whole, across = indexed + picked[len(lead) :], [tag for tag in indexed if isinstance(tag, tuple)]
        if len(set(indexed)) < len(indexed):
            raise Entangled
        if is_gather:
            return Axes([whole, *tags], picked, across, positions=positions)
        base = self.behind(x, "math.broadcast_to")
        is_zero = base is not None and base.type == "core.constant" and not base.attrs["value"].any()
        return Axes([whole, *tags, picked], whole, across, is_zero and op.attrs["mode"] == "add", positions)

    def output_labels(self, op: ol.OpDesc, known: Mapping[str, Labels], column: Label) -> Labels:
        """From those of some of its inputs. What is scattered into as many places as there are columns has columns."""
        shape = self.shape(op.output_vars[0])
        if op.type == "math.reshape":
            return regrouped(known[op.input_vars[0]], self.shape(op.input_vars[0]), shape)
        axes = self.axes(op)
        found = bound(
            axes, ((tags, known[n]) for n, tags in zip(op.input_vars, axes.inputs, strict=True) if n in known)
        )
        for tag, size in zip(axes.output, shape, strict=True):
            if tag in axes.across and op.type == "math.scatter" and column.may_have(size):
                found[tag] = (column,)
            elif tag in axes.across and isinstance(size, int) and size <= _FEW_COLUMNS:
                found.pop(tag, None)
        return labelled(axes.output, shape, found)


def _broadcast(shape: dims.Shape, tags: Sequence[Hashable]) -> list[Hashable]:
    return [
        None if dims.same(size, 1) else tag for size, tag in zip(shape, tags[len(tags) - len(shape) :], strict=True)
    ]


def bound(axes: Axes, pairs: Iterable[tuple[Sequence[Hashable], Labels]]) -> dict[Hashable, Axis]:
    """The labels of each tag, from those of some of an op's values."""
    found: dict[Hashable, Axis] = {}
    for tag, axis in itertools.chain.from_iterable(zip(*pair, strict=True) for pair in pairs):
        is_cut = any(label.is_cut for label in axis)
        if axis and (found.setdefault(tag, axis) != axis or (is_cut and tag in axes.across)):
            raise Entangled
    return found


def labelled(tags: Sequence[Hashable], shape: dims.Shape, found: Mapping[Hashable, Axis]) -> Labels:
    labels = tuple(() if dims.same(size, 1) else found.get(tag, ()) for tag, size in zip(tags, shape, strict=True))
    if len(listed := [label for axis in labels for label in axis if label.is_cut]) != len(set(listed)):
        raise Entangled
    return labels


def parts_of(labels: Labels, shape: dims.Shape) -> list[tuple[Label | None, Dim]]:
    """The axes that a value would have with no labels merged, and none of size 1."""
    parts: list[tuple[Label | None, Dim]] = []
    for axis, size in zip(labels, shape, strict=True):
        if len(axis) > 1:
            columns = size // dims.size([label.size for label in axis if label.is_cut])
            parts += [(label, label.size if label.is_cut else columns) for label in axis]
        elif not dims.same(size, 1):
            parts.append((axis[0] if axis else None, size))
    return parts


def regrouped(labels: Labels, shape: dims.Shape, new_shape: dims.Shape) -> Labels:
    """After a reshape."""
    parts, result, sizes, first = parts_of(labels, shape), list[Axis](), list[Dim](), 0
    for size in new_shape:
        result.append(())
        first = first if sizes else len(result) - 1
        sizes += [] if dims.same(size, 1) else [size]
        products = (dims.size([size for _, size in parts[:count]]) for count in range(1, len(parts) + 1))
        count = next((n for n, product in enumerate(products, 1) if sizes and dims.same(product, dims.size(sizes))), 0)
        found = tuple(label for label, _ in parts[:count] if label)
        if any(label.is_cut for label in found):
            if count == 1 < len(sizes):
                raise Finer(found[0], sizes)
            if len(set(found)) < count or len(sizes) > 1:
                raise Entangled
            result[-1] = found
        elif found:
            result[first] = found[:1]
        parts, sizes = parts[count:], [] if count else sizes
    if any(label for label, _ in parts):
        raise Entangled
    return tuple(result)
