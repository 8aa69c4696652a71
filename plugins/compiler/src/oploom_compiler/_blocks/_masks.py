"""Showing that the columns which a mask rules out change nothing, so that blocks can leave them out.

What a value would be in such a column is followed through the body, as one number for each row. Where a row is summed
or searched, that number must be neutral, which the body then checks as it runs. Other values count as moderate.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dtypes import is_float
from oploom.internal import downstream
from oploom_math.folding import folded

from ._bodies import added
from ._stage import Mask

_SWAMPING = -1e30  # No moderate number changes it, or lifts it above what `exp` makes 0 of.
_VIEWS = ("math.reshape", "math.broadcast_to", "math.permute_dims")
_SUMS = ("math.reduce", "math.contract", "math.scatter")


class _Unknown(Exception):
    pass


class _Masked(NamedTuple):
    """A variable with one column, or a number. It holds if all the `checks` are true."""

    value: str | ol.Array
    checks: frozenset[str] = frozenset()


def with_mask(body: ol.BlockDesc, columns: str) -> tuple[ol.BlockDesc, Mask] | None:
    """The body with one more result, true if the mask's columns can be left out; and how to find those."""
    for name in _possible_masks(body, columns):
        for ruled_out in (False, True):
            block = body.prune()
            try:
                block.results.append(_Follower(block, columns).verdict(name, ruled_out))
            except _Unknown:
                continue
            return block.prune(), _finder(body, name, ruled_out, columns)
    return None


def _possible_masks(body: ol.BlockDesc, columns: str) -> Iterator[str]:
    """The last first, since it combines the others."""
    late = downstream(body, (op.output_vars[0] for op in body.ops if op.type == "math.contract"))
    for name in dict.fromkeys(name for op in reversed(body.ops) for name in op.input_vars):
        spec = body.spec(name)
        if spec.dtype == bool and name not in late and sum(str(size) == columns for size in spec.shape) == 1:
            yield name


def _finder(body: ol.BlockDesc, mask: str, ruled_out: bool, columns: str) -> Mask:
    block = body.prune([mask])
    allowed, shape = added(block, "math.bitwise_invert", mask) if ruled_out else mask, block.spec(mask).shape
    along = [str(size) for size in shape].index(columns)
    others = tuple(axis for axis in range(len(shape)) if axis != along)
    results = [added(block, "math.reduce", allowed, function="max", axes=axes) for axes in (others, (along,))]
    block.results, read = [results[0], _all(block, results[1])], block.reads()
    inputs = [place for place, name in enumerate(block.args) if name in read]
    for name in set(block.args) - read:
        del block.vars[name]
    block.args = [block.args[place] for place in inputs]
    return Mask(block, inputs)


def _all(block: ol.BlockDesc, name: str) -> str:
    return added(block, "math.reduce", name, function="min", axes=tuple(range(block.spec(name).ndim)))


class _Follower:
    def __init__(self, block: ol.BlockDesc, columns: str) -> None:
        self._block, self._columns = block, columns
        self._known: dict[str, _Masked | None] = {}
        self._required: set[str] = set()

    def verdict(self, mask: str, ruled_out: bool) -> str:
        """Raises `_Unknown` if a masked column may count."""
        block = self._block
        for op in list(block.ops):
            (name,) = op.output_vars
            self._known[name] = _Masked(np.array(ruled_out)) if name == mask else self._output(op)
        for name in filter(self._has_columns, block.results):  # Each is the sum of the old part and the new.
            (op,) = (op for op in block.ops if name in op.output_vars)
            self._required |= self._zero(op.input_vars[-1]).checks
        total = added(block, "core.constant", value=np.array(True))
        for check in sorted(self._required):
            total = added(block, "math.bitwise_and", total, _all(block, check))
        return total

    def _has_columns(self, name: str) -> bool:
        return self._columns in self._block.spec(name).symbols

    def _of(self, name: str) -> _Masked | None:
        return self._known.get(name) or (None if self._has_columns(name) else _Masked(name))

    def _output(self, op: ol.OpDesc) -> _Masked | None:
        (name,), inputs = op.output_vars, list(map(self._of, op.input_vars))
        if op.type == "core.constant":
            return _Masked(op.attrs["value"].reshape(()))
        if op.type in _VIEWS and inputs[0] and not isinstance(inputs[0].value, str):
            return inputs[0]
        wide = list(filter(self._has_columns, op.input_vars))
        if not self._has_columns(name):
            self._required |= self._neutral(op, wide) if wide else set()
            return None
        try:
            if op.type in _SUMS:
                return _Masked(np.zeros((), self._block.spec(name).dtype), self._neutral(op, wide))
            return self._elementwise(op, inputs) if inputs and op.type != "math.gather" else None
        except _Unknown:
            return None

    def _neutral(self, op: ol.OpDesc, wide: list[str]) -> frozenset[str]:
        """The checks under which masked columns add nothing to its output."""
        if op.type not in _SUMS or (op.type == "math.scatter" and op.attrs["mode"] != "add"):
            raise _Unknown
        terms = [name for name in (wide if op.type == "math.contract" else op.input_vars[-1:]) if self._of(name)]
        if not terms or (term := self._of(terms[0])) is None:
            raise _Unknown
        function = op.attrs.get("function", "sum")
        if op.type == "math.reduce" and self._block.spec(terms[0]).dtype == bool:
            function = {"sum": "max", "prod": "min"}.get(function, function)
        if function == "sum":
            return self._zero(terms[0]).checks
        if self._has_columns(op.output_vars[0]):
            raise _Unknown
        block, value = self._block, self._variable(term, terms[0])
        if function == "prod":
            return term.checks | {added(block, "math.equal", value, self._number(1, value))}
        kept = [1 if axis in op.attrs["axes"] else size for axis, size in enumerate(block.spec(terms[0]).shape)]
        pair = value, added(block, "math.reshape", op.output_vars[0], shape=kept)
        return term.checks | {added(block, "math.less_equal", *(pair if function == "max" else pair[::-1]))}

    def _zero(self, name: str) -> _Masked:
        if (masked := self._of(name)) is None or (not isinstance(masked.value, str) and masked.value != 0):
            raise _Unknown
        checks = masked.checks
        if isinstance(masked.value, str):
            checks |= {added(self._block, "math.equal", masked.value, self._number(0, name))}
        return _Masked(np.zeros((), self._block.spec(name).dtype), checks)

    def _elementwise(self, op: ol.OpDesc, inputs: list[_Masked | None]) -> _Masked | None:
        block, spec = self._block, self._block.spec(op.output_vars[0])
        known = {name: masked for name, masked in zip(op.input_vars, inputs, strict=True) if masked}
        numbers = [masked.value if masked and not isinstance(masked.value, str) else None for masked in inputs]
        checks = frozenset[str]().union(*(masked.checks for masked in known.values()))
        if op.type == "math.where" and numbers[0] is not None:
            chosen = inputs[1 if numbers[0] else 2]
            if chosen and isinstance(chosen.value, str):
                return _Masked(self._spread(added(block, "math.astype", chosen.value, dtype=spec.dtype), spec), checks)
            return chosen and _Masked(np.asarray(chosen.value, spec.dtype), checks)
        if op.type == "math.where" and numbers[1] is not None and numbers[1] == numbers[2]:
            return _Masked(numbers[1].astype(spec.dtype), checks)
        if all(inputs):
            scalars = [number for number in numbers if number is not None]
            if len(scalars) == len(inputs):
                single = op.renamed({name: added(block, "core.constant", value=x.value) for name, x in known.items()})
                if values := folded(block, single, scalars, 1):
                    return _Masked(values[0], checks)
            names = {name: self._variable(masked, name) for name, masked in known.items()}
            attrs = {key: self._one_column(spec) if key == "shape" else value for key, value in op.attrs.items()}
            return _Masked(block.append(op.renamed(names).replace(outputs={}, attrs=attrs)).output_vars[0], checks)
        if op.type == "math.multiply" and known:
            return _Masked(np.zeros((), spec.dtype), self._zero(next(iter(known))).checks)
        for number in (n for n in numbers[: 1 if op.type == "math.subtract" else 2] if n is not None):
            swamps = op.type in ("math.add", "math.subtract") and is_float(number) and float(number) <= _SWAMPING
            decides = number.dtype == spec.dtype == bool and op.type == f"math.bitwise_{'or' if number else 'and'}"
            if swamps or decides:
                return _Masked(number.astype(spec.dtype), checks)
        return None

    def _one_column(self, spec: ol.Spec) -> dims.Shape:
        return spec.substitute({self._columns: 1}).shape

    def _spread(self, name: str, like: ol.Spec) -> str:
        return added(self._block, "math.broadcast_to", name, shape=self._one_column(like))

    def _variable(self, masked: _Masked, name: str) -> str:
        if isinstance(masked.value, str):
            return masked.value
        return self._spread(added(self._block, "core.constant", value=masked.value), self._block.spec(name))

    def _number(self, number: int, like: str) -> str:
        return added(self._block, "core.constant", value=np.array(number, self._block.spec(like).dtype))
