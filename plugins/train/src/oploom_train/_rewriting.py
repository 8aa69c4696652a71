"""Reading a block's graph, and changing its ops while its variables keep their names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import oploom as ol

Replace: TypeAlias = Callable[[ol.OpDesc], Sequence[str] | None]


def makers(block: ol.BlockDesc) -> dict[str, ol.OpDesc]:
    """The op that assigns each variable."""
    return {name: op for op in block.ops for name in op.output_vars}


def upstream(block: ol.BlockDesc, names: Iterable[str]) -> set[str]:
    """Those variables, and all that they are computed from."""
    found = set(names)
    for op in reversed(block.ops):
        if not found.isdisjoint(op.output_vars):
            found.update(op.input_vars)
    return found


def downstream(block: ol.BlockDesc, names: Iterable[str]) -> set[str]:
    """Those variables, and all that are computed from them."""
    found = set(names)
    for op in block.ops:
        if not found.isdisjoint(op.input_vars):
            found.update(op.output_vars)
    return found


def owned_blocks(op: ol.OpDesc) -> dict[str, ol.BlockDesc]:
    return {name: value for name, value in op.attrs.items() if isinstance(value, ol.BlockDesc)}


def with_argument(op: ol.OpDesc, name: str, bodies: Mapping[str, ol.BlockDesc]) -> ol.OpDesc:
    """The op with those blocks in place of its own, which take that variable as one more argument."""
    slot = [slot.name for slot in ol.op(op.type).inputs if slot.many][-1]  # Its blocks take this list last.
    return op.replace(inputs={**op.inputs, slot: (*op.inputs[slot], name)}, attrs={**op.attrs, **bodies})


def added(block: ol.BlockDesc, op_type: str, attrs: Mapping[str, Any] | None = None, **inputs: str) -> str:
    """Append an op with one output, and return that."""
    return block.append(ol.OpDesc(op_type, inputs, {}, attrs)).output_vars[0]


def repeated(block: ol.BlockDesc, op: ol.OpDesc, names: Mapping[str, str], **changes: Any) -> list[str]:
    """Append the op again, reading `names` in place of its inputs. Returns its new outputs."""
    return block.append(op.replace(outputs={}, **changes).renamed(names)).output_vars


def expansion(block: ol.BlockDesc, op: ol.OpDesc) -> ol.BlockDesc | None:
    """The op as other ops, unless it is a primitive or needs sizes that are not known yet."""
    try:
        return ol.op(op.type).expand({slot: list(map(block.spec, held)) for slot, held in op.inputs.items()}, op.attrs)
    except ol.OploomError:
        return None


def inlined(block: ol.BlockDesc, body: ol.BlockDesc, args: Sequence[str]) -> list[str]:
    """Append `body`'s ops, and return its results."""
    names = block.inline(body, args)
    return [names[result] for result in body.results]


def rewrite(block: ol.BlockDesc, replace: Replace) -> None:
    """Call `replace` on each op. It may append ops, and return the variables that stand for the op's outputs."""
    ops, block.ops = block.ops, []
    for op in ops:
        if (new := replace(op)) is None:
            block.ops.append(op)
            continue
        for name, source in zip(op.output_vars, new, strict=True):
            block.ops.append(ol.OpDesc("core.identity", {"x": source}, {"out": name}, origin=op.origin))


def redirect(block: ol.BlockDesc, names: Mapping[str, str]) -> None:
    """Have the ops read `names` in place of those variables, and wait for them."""
    waiting = [op.replace(inputs=op.renamed(names).inputs) for op in block.ops]
    ready, block.ops = set(block.args), []
    while ops := waiting:
        waiting = []
        for op in ops:
            if ready.issuperset(op.input_vars):
                block.ops.append(op)
                ready.update(op.output_vars)
            else:
                waiting.append(op)
        if len(waiting) == len(ops):
            raise ol.OploomError(f"{ops[0].type} would depend on its own result")


def stepping_back(block: ol.BlockDesc, name: str, through: Sequence[str]) -> str:
    """The variable from which ops of the types in `through` make that one."""
    for op in reversed(block.ops):
        if name in op.output_vars:
            if op.type not in through:
                break
            name = op.input_vars[0]
    return name
