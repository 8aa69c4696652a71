"""Backward construction: adding to a block the ops that compute gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .._base import OploomError, is_set, is_users, isolated, located
from .._ir import BlockDesc, OpDesc, VarDesc, _registry, local_ops, needed_ops, value_inputs, with_blocks
from .._tracing import Trace, Var, current_trace
from .._types import is_complex, is_inexact
from ._derived_makers import ExpansionMaker, FunctionMaker
from ._grad_makers import EmptyGradOpMaker, GradOpDescMakerBase
from ._gradients import Gradients
from ._recomputing import with_recomputation

Callback: TypeAlias = Callable[[BlockDesc, OpDesc], Mapping[str, str] | None]


@isolated
def append_backward(
    targets: Var | Sequence[Var],
    wrt: Iterable[Var | str] | None = None,
    *,
    seeds: Sequence[Any] | None = None,
    no_grad: Iterable[Var | str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Var]:
    """Add the gradient of `targets` to their block, and return it by the name of each variable in `wrt`.

    `wrt` defaults to the trainable parameters; those that reach no target are left out of the result. Each target's
    gradient starts as its seed, or as ones. No gradient passes `no_grad`, nor a variable marked `stop_gradient`.

    Each callback is called as `callback(block, op)` after every gradient op is added, in the blocks that it owns too.
    It may add ops, and return `{name: replacement}` to have later ops and the result use those instead.
    """
    targets = list(targets) if isinstance(targets, Sequence) else [targets]
    if not targets or not all(isinstance(target, Var) for target in targets):
        raise OploomError("append_backward takes one or more variables, such as program.var('loss')")
    seeds = [None] * len(targets) if seeds is None else list(seeds) if isinstance(seeds, Sequence) else [seeds]
    if len(seeds) != len(targets):
        raise OploomError(f"there are {len(targets)} targets but {len(seeds)} seeds; give one each, or None for ones")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise OploomError(f"callbacks must be a list of functions, got {callbacks!r}")
    block = targets[0].block
    trace = current_trace()
    if trace is None or trace.block is not block:
        trace = Trace(block)

    def names(variables: Iterable[Var | str]) -> list[str]:
        listed = [variables] if isinstance(variables, Var | str) else variables
        found = [var if isinstance(var, str) else trace.lift(var).name for var in listed]
        for name in found:
            block.spec(name)
        return found

    trainable = (name for name, var in block.vars.items() if var.persistable and not var.stop_gradient)
    sources = names(trainable if wrt is None else wrt)
    for name in [*names(targets), *sources]:
        if not is_inexact(block.spec(name)):
            raise OploomError(f"gradients need floating-point variables, but {name!r} is {block.spec(name)}")
    if any(seed is None and is_complex(target) for target, seed in zip(targets, seeds, strict=True)):
        raise OploomError("a complex target needs a seed; or make it real, as with `abs` or `real`")
    pairs = [
        (target.name, None if seed is None else trace.lift_operands([target, seed])[1].name)
        for target, seed in zip(targets, seeds, strict=True)
    ]
    grads = differentiate(block, pairs, sources, set(names(no_grad)), callbacks)
    return {name: Var(block, grad) for name, grad in grads.items()}


def differentiate(
    block: BlockDesc,
    seeds: Sequence[tuple[str, str | None]],
    wrt: Sequence[str],
    no_grad: Collection[str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, str]:
    forward = _ops_after(block, wrt)
    backward = _BackwardPass(block, _reached_from(block, forward, wrt, no_grad))
    for target, seed in seeds:
        backward.seed(target, seed)
    for op in reversed(forward):
        backward.visit(op)
    grads = {name: backward.gradient_or_zeros(name) for name in wrt if name in backward.contributions}
    ops = [op.renamed(backward.final_names) for op in needed_ops(backward.block.ops, grads.values())]
    replaced: dict[str, str] = {}
    for op in with_recomputation(backward, forward, ops):
        _add_gradient_op(block, op, backward.annotate, callbacks, replaced)
    final = {name: backward.final_names.get(grad, grad) for name, grad in grads.items()}
    return {name: replaced.get(grad, grad) for name, grad in final.items()}


class _BackwardPass(Gradients):
    """Visits the forward ops, from the last to the first."""

    def seed(self, target: str, seed: str | None) -> None:
        part = self.contribution_name(target)
        op_type, source = ("core.ones_like", target) if seed is None else ("core.identity", seed)
        self.block.append(OpDesc(op_type, {"x": source}, {"out": part}))
        self._contribute(target, part, "the seed")

    def visit(self, op: OpDesc) -> None:
        if not any(name in self.contributions for name in op.output_vars) or self.active.isdisjoint(value_inputs(op)):
            return
        try:
            maker = self._maker(op)
            made = maker()
            for name, revision in local_ops([op]).items():
                self._differentiated.setdefault(name, revision)
            if not isinstance(made, list | tuple) or not all(isinstance(item, OpDesc) for item in made):
                raise OploomError(f"a grad maker must return a list of OpDescs, got {made!r}")
            keeps_lines = is_users(_registry.op(op.type)._function.__module__) and is_set("OPLOOM_CHECK_NAN")
            for grad_op in made:
                self.block.append(grad_op.replace(origin=(keeps_lines and grad_op.origin) or op.origin))
            written = any(part in self.block.vars for parts in maker._input_grads.values() for part in parts)
            if made and not written and not isinstance(maker, FunctionMaker | ExpansionMaker):
                raise OploomError("the grad maker's ops write no gradient; name their outputs with `input_grad(slot)`")
            for slot, parts in maker._input_grads.items():
                for name, part in zip(op.inputs[slot], parts, strict=True):
                    if part in self.block.vars and name in self.active:
                        self._contribute(name, self._within_order(op, part), f"the gradient for the input {slot!r}")
        except Exception as error:
            raise located(error, f"the gradient of {self.block.describe(op)}", op.origin)  # noqa: B904

    def _within_order(self, op: OpDesc, part: str) -> str:
        if _registry.op(op.type)._order is None:
            return part
        reason = f"{op.type} declares `order=1`, so its gradient cannot be differentiated again"
        guard = OpDesc("core.no_gradient", {"x": part}, attrs={"reason": reason}, origin=op.origin)
        return self.block.append(guard).output_vars[0]

    def _contribute(self, name: str, part: str, what: str) -> None:
        try:
            self.block.spec(name).unify(self.block.spec(part))
        except ValueError:
            raise OploomError(f"{what} must be {self.block.spec(name)}, got {self.block.spec(part)}") from None
        if name in self.active:
            self.contributions.setdefault(name, []).append(part)

    def _maker(self, op: OpDesc) -> GradOpDescMakerBase:
        maker = _registry.grad_maker(op.type)
        is_for_reals = maker not in (None, EmptyGradOpMaker) and not _registry.op(op.type)._complex
        if is_for_reals and any(is_complex(self.block.spec(name)) for name in op.input_vars + op.output_vars):
            raise OploomError(
                f"the `grad=` of {op.type} is for real numbers. If it holds for complex ones too, with the conjugates "
                "that those need, declare `complex=True`."
            )
        if isinstance(maker, type) and issubclass(maker, GradOpDescMakerBase):
            return maker(op, self)
        if maker is not None:
            return FunctionMaker(maker, op, self)
        if _registry.op(op.type).expansion is not None:
            return ExpansionMaker(differentiate, op, self)
        raise OploomError(
            f"{op.type} has no gradient, but one is needed. Give the op a `grad=`, "
            "or cut the path with `stop_gradient`. `grad=EmptyGradOpMaker` declares that it is zero."
        )


def _ops_after(block: BlockDesc, names: Sequence[str]) -> list[OpDesc]:
    """The ops from the first that assigns one of `names`; all of them if one is an argument."""
    missing, start = set(names), len(block.ops)
    while missing and start:
        start -= 1
        missing.difference_update(*block.ops[start].outputs.values())
    return block.ops[start:]


def _reached_from(block: BlockDesc, ops: Sequence[OpDesc], wrt: Sequence[str], no_grad: Collection[str]) -> set[str]:
    """The floating-point variables that depend on `wrt`, and so can carry a gradient back to it."""

    def carries(name: str) -> bool:
        var = block.vars[name]
        return is_inexact(var.spec) and not var.stop_gradient and name not in no_grad

    reached = set(filter(carries, wrt))
    for op in ops:
        if op.type != "core.stop_gradient" and not reached.isdisjoint(value_inputs(op)):
            reached.update(filter(carries, op.output_vars))
    return reached


def _add_gradient_op(
    block: BlockDesc,
    op: OpDesc,
    annotate: Callable[[str], dict[str, Any]],
    callbacks: Sequence[Callback],
    replaced: dict[str, str],
) -> None:
    if callbacks:
        op = with_blocks(op, functools.partial(_replayed, callbacks=callbacks))
    op = block.append(op.renamed(replaced) if replaced else op)
    for name in op.output_vars:
        block.vars[name] = VarDesc(name, block.spec(name), **annotate(name))
    for callback in callbacks:
        current = {replaced.get(name, name): name for name in op.output_vars}
        with Trace(block):
            changes = callback(block, op.renamed(replaced)) or {}
        for old, new in changes.items():
            if old not in current or block.spec(new) != block.spec(old):
                raise OploomError(f"a callback can replace an output of {op.type} only, with a variable of its spec")
            replaced[current[old]] = new
            block.vars[new].gradient_of = block.vars[old].gradient_of


def _replayed(source: BlockDesc, callbacks: Sequence[Callback]) -> BlockDesc:
    """A gradient op's block, built again so that the callbacks see its ops too."""
    block = source.prune([])

    def annotate(name: str) -> dict[str, Any]:
        return {"gradient_of": source.vars[name].gradient_of, "stop_gradient": source.vars[name].stop_gradient}

    replaced: dict[str, str] = {}
    for op in source.ops:
        _add_gradient_op(block, op, annotate, callbacks, replaced)
    block.results = [replaced.get(name, name) for name in source.results]
    return block
