"""The ways to change or copy a block. In most, its ops pass through a rule, in order.

`rule(block, op)` may append ops to the block that is being built. It returns one of these:

- None, to keep `op`;
- an `OpDesc`, to put in its place;
- the variables that stand for its outputs.

Variables either keep their names, as a program's must, or get fresh ones, so that a replaced op leaves nothing behind.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from .._base import OploomError
from . import _attrs
from ._block import Block, needed_ops, owned_blocks
from ._descs import OpDesc

B = TypeVar("B", bound=Block)
T = TypeVar("T")
Replacement: TypeAlias = OpDesc | Sequence[str] | None
Rule: TypeAlias = Callable[[B, OpDesc], Replacement]


def replay(block: Block, args: Sequence[T], visit: Callable[[OpDesc, dict[str, list[T]]], Sequence[T]]) -> dict[str, T]:
    """A value for each variable, from those of the arguments. `visit(op, inputs by slot)` gives an op's outputs."""
    values = dict(zip(block.args, args, strict=True))
    for op in block.ops:
        inputs = {slot: [values[name] for name in names] for slot, names in op.inputs.items()}
        values.update(zip(op.output_vars, visit(op, inputs), strict=True))
    return values


def copy_ops(into: B, source: Block, args: Sequence[str], rule: Rule[B] | None, origin: str) -> dict[str, str]:
    """Returns the fresh name of each variable. The ops that the rule sees have no output names yet."""

    def added(op: OpDesc, marks: Sequence[bool] = ()) -> Sequence[str]:
        if (new := op if rule is None else rule(into, op)) is None or isinstance(new, OpDesc):
            new = into.append(new or op).output_vars
            for name in itertools.compress(new, marks):
                into.vars[name].stop_gradient = True
        return new

    def visit(old: OpDesc, inputs: dict[str, list[str]]) -> Sequence[str]:
        marks = [name in stopped for name in old.output_vars] if stopped else ()
        names = list(added(OpDesc(old.type, inputs, {}, old.attrs, origin=origin or old.origin), marks))
        for place in itertools.compress(itertools.count(), marks):
            if not into.vars[names[place]].stop_gradient:  # The rule chose it, and it may have other uses.
                (names[place],) = added(OpDesc("core.stop_gradient", {"x": names[place]}))
        return names

    stopped = {name for name, var in source.vars.items() if var.stop_gradient}.difference(source.args)
    into._differentiated = source._differentiated | into._differentiated
    return replay(source, args, visit)


def inlined(into: B, source: Block, args: Sequence[str], rule: Rule[B] | None = None, origin: str = "") -> list[str]:
    """Append `source`'s ops, applied to `args`, under fresh names. Returns what stands for its results."""
    names = copy_ops(into, source, args, rule, origin)
    return [names[name] for name in source.results]


def rebuilt(source: B, rule: Rule[B]) -> B:
    """A copy under fresh names, without the ops that its results no longer need."""
    block = type(source)()
    return rewritten(block, results=inlined(block, source, [block.add_arg(source.spec(a)) for a in source.args], rule))


def rewrite(block: B, rule: Rule[B]) -> None:
    """Change a block in place. Variables keep their names and marks. To drop an op, the rule returns no variables."""
    ops, block.ops, block._nested_ops, block._nesting = block.ops, [], 0, 0
    for op in ops:
        if (new := rule(block, op)) is None:
            block.ops.append(op)
            block._nested_ops, block._nesting = block._extent_with(op)
            continue
        marked = {name: block.vars.pop(name) for name in op.output_vars}
        if isinstance(new, OpDesc):
            block.append(new)
        else:
            for name, source in zip(marked, new, strict=bool(new)):
                block.append(OpDesc("core.identity", {"x": source}, {"out": name}, origin=op.origin))
        for name, var in marked.items():
            if name in block.vars:
                var.spec, block.vars[name] = block.vars[name].spec, var


def rewritten(source: B, rule: Rule[B] | None = None, *, results: Iterable[str] | None = None) -> B:
    """A copy whose variables keep their names. With `results`, it has those, and only the ops that they need."""
    block = type(source)()
    block.args, block.results = list(source.args), list(source.results if results is None else results)
    block.ops = list(source.ops) if results is None else needed_ops(source.ops, block.results)
    block._counts, block._differentiated = dict(source._counts), dict(source._differentiated)
    for op in block.ops if source._nesting else ():
        block._nested_ops, block._nesting = block._extent_with(op)
    for name in block.results:
        source.spec(name)
    kept = source.vars if results is None else {*block.args, *(name for op in block.ops for name in op.output_vars)}
    block.vars = {name: var._copy() for name, var in source.vars.items() if name in kept}
    if rule is not None:
        rewrite(block, rule)
    return block


def rename(block: Block, names: Mapping[str, str], first: int = 0) -> None:
    """Give variables other names, in place. With `first`, they are outputs of the ops from that one on."""
    block.ops[first:] = [op.renamed(names) for op in block.ops[first:]]
    for held in [block.results] if first else [block.args, block.results]:
        held[:] = [names.get(name, name) for name in held]
    for var in [block.vars.pop(name) for name in names]:
        var.name = names[var.name]
        block.vars[var.name] = var


def arrange(block: Block, ops: Iterable[OpDesc]) -> None:
    """Put these in place of the ops that assign the same variables. Each waits for its inputs, wherever they come."""
    waiting, ready, block.ops = list(ops), set(block.args), []
    while ops := waiting:
        waiting = []
        for op in ops:
            if ready.issuperset(op.input_vars):
                block.ops.append(op)
                ready.update(op.output_vars)
            else:
                waiting.append(op)
        if len(waiting) == len(ops):
            raise OploomError(f"{ops[0].type} would depend on its own result")


def with_blocks(op: OpDesc, change: Callable[[Any], Block]) -> OpDesc:
    """The op, with `change(block)` for each block that it owns."""
    return op.replace(attrs=_attrs.mapped(op.attrs, Block, change)) if owned_blocks(op) else op


def alone(block: B, op: OpDesc) -> B:
    """A block that holds only this op of `block`, with one argument for each of its inputs."""
    single = type(block)()
    inputs = {slot: [single.add_arg(block.spec(name)) for name in names] for slot, names in op.inputs.items()}
    single.results = single.append(op.replace(inputs=inputs, outputs={})).output_vars
    return single
