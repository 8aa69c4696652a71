"""Small edits to a block."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import oploom as ol
from oploom.internal import expansion, with_blocks


def with_argument(op: ol.OpDesc, name: str, change: Callable[[ol.BlockDesc], ol.BlockDesc]) -> ol.OpDesc:
    """The op with that variable as one more input, which `change` makes each of its blocks take."""
    slot = [slot.name for slot in ol.op(op.type).inputs if slot.many][-1]  # Its blocks take this list last.
    return with_blocks(op, change).replace(inputs={**op.inputs, slot: (*op.inputs[slot], name)})


def added(block: ol.BlockDesc, op_type: str, attrs: Mapping[str, Any] | None = None, **inputs: str) -> str:
    """Append an op with one output, and return that."""
    return block.append(ol.OpDesc(op_type, inputs, {}, attrs)).output_vars[0]


def repeated(block: ol.BlockDesc, op: ol.OpDesc, names: Mapping[str, str]) -> list[str]:
    """Append the op again, reading `names` in place of its inputs. Returns its new outputs."""
    return block.append(op.replace(outputs={}).renamed(names)).output_vars


def expansion_if_known(block: ol.BlockDesc, op: ol.OpDesc) -> ol.BlockDesc | None:
    """The op as other ops, unless it is a primitive or needs sizes that are not known yet."""
    try:
        return expansion(block, op)
    except ol.OploomError:
        return None


def reading(op: ol.OpDesc, names: Mapping[str, str]) -> ol.OpDesc:
    """The op with `names` in place of its inputs."""
    return op.replace(inputs=op.renamed(names).inputs)


def stepping_back(made_by: Mapping[str, ol.OpDesc], name: str, through: Collection[str]) -> str:
    """The variable from which ops of the types in `through` make that one."""
    while (op := made_by.get(name)) is not None and op.type in through:
        name = op.input_vars[0]
    return name
