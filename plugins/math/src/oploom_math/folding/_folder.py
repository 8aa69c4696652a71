"""What is known of a small variable's value before the program runs.

Converters emit ordinary ops for shape arithmetic too. When one needs a value, the ops behind it are evaluated here,
element by element, with symbolic dimensions among the elements. So no converter needs a second form for shapes.
"""

import functools
import inspect
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.internal import alone, expansion, owned_blocks, replay

from .._elementwise import astype
from .._shapes import asarray, reshape
from ._arithmetic import SCALAR, Arithmetic, Runtime

_LARGEST, _LARGEST_SYMBOLIC = 4096, 128
_LONGEST_FORMULA = 1000  # One Slice can make it over ten times as long, and a size can have 20,000 characters.
_MOVING_ONE = {f"math.{name}" for name in ("reshape", "permute_dims", "broadcast_to", "flip", "slice")}
_REDUCERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

Known = ol.Array | None


def folded(block: ol.BlockDesc, op: ol.OpDesc, inputs: Sequence[ol.Array], largest: int) -> list[ol.Array] | None:
    """The outputs of one of a block's ops on constants, unless one would have more than `largest` elements."""
    if not ol.op(op.type).pure or owned_blocks(op) or op.type == "core.print":
        return None
    single = alone(block, op)
    if single.symbols() or any(dims.size(single.spec(name).shape) > largest for name in single.results):
        return None
    try:
        return ol.get_device("numpy").interpret(single)(inputs)
    except ol.OploomError:
        return None  # It may be in a branch that is never taken. If it does run, it reports the fault itself.


class _Block:
    def __init__(self) -> None:
        self.makers: dict[str, ol.OpDesc] = {}
        self.values: dict[str, Known] = {}
        self.indexed = 0


class Folder:
    """It remembers what it has worked out, so blocks may grow, but their ops must not change."""

    def __init__(self) -> None:
        self.arithmetic = Arithmetic()
        self._blocks: dict[ol.BlockDesc, _Block] = defaultdict(_Block)
        self._settled: dict[Any, dims.Dim] = {}

    def known(self, var: ol.Var) -> Known:
        """An array of its dtype if it is constant, one of objects if it is partly known, and else None."""
        block, notes = var.block, self._blocks[var.block]
        notes.makers.update((name, op) for op in block.ops[notes.indexed :] for name in op.output_vars)
        notes.indexed = len(block.ops)
        pending = [var.name]
        while pending:
            op = notes.makers.get(name := pending[-1])
            if name in notes.values:
                pending.pop()
            elif op is None or not _is_cheap(op, block):
                notes.values[name] = _completed(None, ol.Var(block, name))
            elif waiting := [n for n in op.input_vars if n not in notes.values]:
                pending += waiting
            else:
                results = self._evaluated(op, block, [notes.values[n] for n in op.input_vars])
                for output, value in zip(op.output_vars, results, strict=True):
                    notes.values[output] = _completed(value, ol.Var(block, output))
        return notes.values[var.name]

    def assume(self, var: ol.Var, value: ol.Array) -> None:
        """Take an argument of a block, such as state, to have this value."""
        self._blocks[var.block].values[var.name] = value if _is_small(var.spec) else None

    def constant(self, var: ol.Var) -> ol.Array | None:
        """Its value, if that is small and depends on no size and no data."""
        known = self.known(var)
        return None if known is None or known.dtype == object else known

    def indexed(self, block: ol.BlockDesc) -> int:
        """How many of the block's ops are indexed, and so must keep their names."""
        return self._blocks[block].indexed

    def captured(self, outer: ol.Var) -> ol.Var:
        """A variable of an outer block as one of the current block, with all that is known of it."""
        inner: ol.Var = ol.op("core.identity")(outer)
        self._blocks[inner.block].values[inner.name] = self.known(outer)
        return inner

    def settled(self, element: Runtime) -> dims.Dim:
        """A size for an element that depends on the data. The rest of the plan is made when it is known."""
        key = (*element.source, element.offset)
        if (size := self._settled.get((element.var.block, key))) is not None:
            return size
        value = astype(reshape(element.var, -1)[element.index], np.int64) * element.scale + element.offset
        if (value.block, key) not in self._settled:
            self._settled[value.block, key] = _new_size(value)
        return self._settled[value.block, key]

    def shortened(self, var: ol.Var) -> ol.Var:
        """With a new symbol for each size whose formula is so long that going on with it could take for ever."""
        if all(len(str(size)) <= _LONGEST_FORMULA for size in var.shape):
            return var
        for size in var.shape:
            if len(str(size)) > _LONGEST_FORMULA and str(size) not in self._settled:
                self._settled[str(size)] = _new_size(asarray(size))
        return reshape(var, [self._settled.get(str(size), size) for size in var.shape])

    def _evaluated(self, op: ol.OpDesc, block: ol.BlockDesc, inputs: Sequence[Any]) -> list[Known]:
        definition, specs = ol.op(op.type), [block.spec(name) for name in op.output_vars]
        unknown: list[Known] = [None] * len(specs)
        if op.type == "core.dim_value":
            return [_boxed(op.attrs["value"])]
        if op.type in ("core.constant", "core.identity"):
            return [op.attrs["value"] if op.type == "core.constant" else inputs[0]]
        if not definition.pure or owned_blocks(op) or any(x is None for x in inputs) or not all(map(_is_small, specs)):
            return unknown
        if definition.expansion is not None:
            return self._expanded(expansion(block, op), inputs)
        if any(isinstance(v, dims.Symbol) for a in op.attrs.values() for v in (a if isinstance(a, tuple) else [a])):
            return unknown
        if all(value.dtype != object for value in inputs):
            return list(folded(block, op, inputs, _LARGEST) or unknown)
        try:
            return [self._symbolic(op, specs[0], inputs)] if len(specs) == 1 else unknown
        except (ol.OploomError, IndexError, ValueError):
            return unknown

    def _expanded(self, block: ol.BlockDesc, inputs: Sequence[Known]) -> list[Known]:
        def visit(op: ol.OpDesc, slots: dict[str, list[Known]]) -> list[Known]:
            results = self._evaluated(op, block, [value for values in slots.values() for value in values])
            return list(map(_plain, results, map(block.spec, op.output_vars)))

        return list(map(replay(block, inputs, visit).get, block.results))

    def _symbolic(self, op: ol.OpDesc, out: ol.Spec, inputs: Sequence[ol.Array]) -> Known:
        objects, name = [value.astype(object) for value in inputs], op.type.removeprefix("math.")
        if op.type in _MOVING_ONE:
            return _boxed(inspect.unwrap(ol.op(op.type))(objects[0], **op.attrs))
        if name == "concat":
            return np.concatenate(objects, op.attrs["axis"])
        if name == "gather" and all(index.dtype != object for index in inputs[1:]):
            return _boxed(objects[0][tuple(inputs[1:])])
        if name == "scatter" and op.attrs["mode"] == "set" and all(index.dtype != object for index in inputs[1:-1]):
            objects[0][tuple(inputs[1:-1])] = objects[-1][()]
            return objects[0]
        if name == "reduce" and objects[0].size:
            combine = functools.partial(self.arithmetic.apply, _REDUCERS[op.attrs["function"]], out.dtype)
            return _boxed(np.frompyfunc(combine, 2, 1, identity=None).reduce(objects[0], op.attrs["axes"]))
        if name not in SCALAR:
            return None
        return _boxed(
            np.frompyfunc(functools.partial(self.arithmetic.apply, name, out.dtype), len(objects), 1)(*objects)
        )


def _new_size(value: ol.Var) -> dims.Dim:
    counted: ol.Var = ol.op("math.count_up")(value, size=dims.data_size())
    return counted.shape[0]


def _is_cheap(op: ol.OpDesc, block: ol.BlockDesc) -> bool:
    """Whether its values are small, or it only passes on a list of sizes, which takes no work at any length."""
    specs = [block.spec(name) for name in (*op.input_vars, *op.output_vars)]
    stored = op.type in ("core.constant", "core.identity") and specs[0].dtype == np.int64 and specs[0].ndim == 1
    return stored or all(map(_is_small, specs))


def _is_small(spec: ol.Spec) -> bool:
    return not spec.symbols and math.prod(map(int, spec.shape)) <= _LARGEST


def _boxed(value: Any) -> ol.Array:
    return value if isinstance(value, np.ndarray) else np.array([value], object).reshape(())


def _plain(value: Known, spec: ol.Spec) -> Known:
    """As numbers, if no symbol is left."""
    if value is None or value.dtype != object:
        return value
    if all(isinstance(element, int | float) for element in value.flat):
        return np.array(value.tolist()).reshape(value.shape).astype(spec.dtype)
    return value if value.size <= _LARGEST_SYMBOLIC else None


def _completed(value: Known, var: ol.Var) -> Known:
    """With each element of which nothing is known standing for itself."""
    if (value := _plain(value, var.spec)) is not None and value.dtype != object:
        return value
    if not _is_small(var.spec) or int(var.size) > _LARGEST_SYMBOLIC:
        return None
    elements = [None] * int(var.size) if value is None else value.flat
    filled = [Runtime(var, index) if element is None else element for index, element in enumerate(elements)]
    return _plain(np.array(filled, object).reshape(tuple(map(int, var.shape))), var.spec)
