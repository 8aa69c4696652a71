"""The text form of programs: one op to a line, with owned blocks indented under it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base import printable
from .._types import Spec
from ._attrs import AttrValue
from ._block import Block
from ._descs import OpDesc

_LONGEST_ARRAY_SHOWN = 8


def program_lines(block: Block, updates: Mapping[str, str], outputs: Mapping[str, str]) -> Iterator[str]:
    yield "program {"
    for name in block.args:
        var = block.vars[name]
        role = "input" if not var.persistable else "state" if var.stop_gradient else "parameter"
        yield f"  {role} {_typed(block, [name])}"
    yield from _op_lines(block)
    for name, value in updates.items():
        yield f"  update {_name(name)} = {_name(value)}"
    for name, value in outputs.items():
        yield f"  output {_name(name)}: {block.spec(value)} = {_name(value)}"
    yield "}"


def block_lines(block: Block) -> Iterator[str]:
    yield f"block({_typed(block, block.args)}) {{"
    yield from _op_lines(block)
    yield f"  return {', '.join(map(_name, block.results))}".rstrip()
    yield "}"


def _op_lines(block: Block) -> Iterator[str]:
    for op in block.ops:
        assigned = f"{_typed(block, op.output_vars)} = " if op.output_vars else ""
        yield from (f"  {line}" for line in f"{assigned}{op.type}({_arguments(op)})".split("\n"))


def _arguments(op: OpDesc) -> str:
    slots = [
        f"{slot}={_name(names[0])}" if len(names) == 1 else f"{slot}=[{', '.join(map(_name, names))}]"
        for slot, names in op.inputs.items()
        if names
    ]
    return ", ".join(slots + [f"{name}={_value(value)}" for name, value in op.attrs.items()])


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, np.ndarray):
        if value.size > _LONGEST_ARRAY_SHOWN:
            return f"<{Spec.of(value)}>"
        return _value(tuple(map(np.asarray, value))) if value.ndim else str(value)
    return str(value) if isinstance(value, np.dtype | AttrValue) else repr(value)


def _typed(block: Block, names: Sequence[str]) -> str:
    return ", ".join(f"{_name(name)}: {block.spec(name)}" for name in names)


def _name(name: str) -> str:
    return name if re.fullmatch(r"[\w%@./]+", name) else printable(json.dumps(name, ensure_ascii=False))
