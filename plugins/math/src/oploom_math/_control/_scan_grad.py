"""The gradient of `scan`: a forward scan that stacks what the step's gradient reads, then a scan the other way."""

import math
from collections.abc import Container, Iterable
from itertools import compress
from typing import Any

import oploom as ol
from oploom.dims import Dim
from oploom.dtypes import computed_in, is_narrow
from oploom.internal import downstream, owned_blocks

from .._elementwise import astype
from ._blocks import Vars, carries_on_the_path, empty_sum

_SYMBOLIC_SIZE = 1024  # what one counts as
_LARGE, _FAR_LARGER = 1 << 18, 3


def scan_grad(
    op: ol.GradOpDescMakerBase,
    init: Vars,
    xs: Vars,
    captured: Vars,
    carries_grad: Vars,
    ys_grad: Vars,
    body: ol.BlockDesc,
    length: Dim,
    reverse: bool,
) -> list[list[ol.Var | None]]:
    scan = ol.op("math.scan")
    carry_args, x_args, captured_args = _split(body.args, len(init), len(xs))
    x_wanted = list(compress(x_args, op.needs_grad("xs")))
    captured_wanted = list(compress(captured_args, op.needs_grad("captured")))
    carried = carries_on_the_path(op, body, x_wanted + captured_wanted, op.has_grad("ys"))
    carry_wanted = list(compress(carry_args, carried))
    seeded = list(compress(body.results, [*carried, *op.has_grad("ys")]))

    joint = body.prune()
    forward_count = len(joint.ops)
    seeds = [joint.add_arg(joint.spec(name)) for name in seeded]
    sums = [joint.add_arg(ol.Spec(x.shape, computed_in(x))) for x in map(joint.spec, captured_wanted)]
    grads = _add_step_gradient(joint, seeded, seeds, carry_wanted + captured_wanted + x_wanted)
    for name, total in zip(captured_wanted, sums, strict=True):
        if is_narrow(joint.spec(name)):
            cast = ol.OpDesc("math.astype", {"x": grads[name]}, attrs={"dtype": joint.spec(total).dtype})
            (grads[name],) = joint.append(cast).output_vars
        grads[name] = joint.append(ol.OpDesc("core.accumulate", {"xs": [total, grads[name]]})).output_vars[0]

    # Values that change from step to step are stacked, unless they are large. The others are computed again.
    forward_ops, backward_ops = joint.ops[:forward_count], joint.ops[forward_count:]
    changing = downstream(body, carry_args + x_args).difference(x_args, _far_larger_than_their_sources(body))
    for item in [item for item in backward_ops if _is_better_kept(item, joint, body.vars, changing)]:
        backward_ops.remove(item)
        changing.update(item.output_vars)
    repeated = [item for item in forward_ops if changing.isdisjoint(item.output_vars)]
    needed = {name for item in backward_ops for name in item.input_vars}
    for item in (item for item in reversed(repeated) if not needed.isdisjoint(item.output_vars)):
        needed.update(item.input_vars)
    saved = [name for name in joint.vars if name in changing and name in needed]
    forward = joint.prune(body.results[: len(init)] + saved)
    for name in seeds + sums:
        forward.args.remove(name)
        del forward.vars[name]
    _, stacked = scan(init, xs, captured, body=forward, length=length, reverse=reverse)

    backward = ol.BlockDesc()
    carry_seeds, y_seeds = seeds[: len(carry_wanted)], seeds[len(carry_wanted) :]
    for name in carry_seeds + sums + saved + x_args + y_seeds + captured_args:
        backward.add_arg(joint.spec(name), name)
    for item in [item for item in repeated if not needed.isdisjoint(item.output_vars)] + backward_ops:
        for name in backward.append(item).output_vars:
            backward.vars[name] = joint.vars[name]
    totals, x_grads = scan(
        [*compress(carries_grad, carried), *map(empty_sum, compress(captured, op.needs_grad("captured")))],
        [*stacked, *xs, *compress(ys_grad, op.has_grad("ys"))],
        captured,
        body=backward.prune(grads.values()),
        length=length,
        reverse=not reverse,
    )
    found = {name: astype(x, body.spec(name).dtype) for name, x in zip(grads, [*totals, *x_grads], strict=True)}
    return [[found.get(name) for name in names] for names in (carry_args, x_args, captured_args)]


def _is_better_kept(op: ol.OpDesc, block: ol.BlockDesc, forward: Container[str], changing: Container[str]) -> bool:
    """An inner loop's gradient runs that loop again. If its carries are a large table, its stacks cost less to keep."""
    if op.type != "math.scan" or not all(name in forward for name in op.input_vars):
        return False
    return _size(block, op.outputs["ys"]) < _size(block, (name for name in op.inputs["init"] if name in changing))


def _far_larger_than_their_sources(body: ol.BlockDesc) -> dict[str, set[str]]:
    """Such as attention's scores. For each, the nearest values that are not, from which it can be computed again."""
    large: dict[str, set[str]] = {}
    for op in body.ops:
        size = _size(body, op.output_vars)
        if size > _LARGE and not owned_blocks(op) and ol.op(op.type).pure:
            sources = set[str]().union(*(large.get(name, [name]) for name in op.input_vars))
            if size > _FAR_LARGER * _size(body, sources):
                large |= dict.fromkeys(op.output_vars, sources)
    return large


def _size(block: ol.BlockDesc, names: Iterable[str]) -> int:
    shapes = (block.spec(name).shape for name in names)
    return sum(math.prod(n if isinstance(n, int) else _SYMBOLIC_SIZE for n in shape) for shape in shapes)


def _split(names: list[str], first: int, second: int) -> tuple[list[str], list[str], list[str]]:
    return names[:first], names[first : first + second], names[first + second :]


def _add_step_gradient(block: ol.BlockDesc, targets: list[str], seeds: list[str], wrt: list[str]) -> dict[str, str]:
    """The name of a gradient for each of `wrt`, in order; zeros where none arrives."""
    grads: dict[str, Any] = {}
    if targets:
        variables = [[ol.Var(block, name) for name in names] for names in (targets, seeds)]
        grads = ol.append_backward(variables[0], wrt, seeds=variables[1])
    return {
        name: grads[name].name
        if name in grads
        else block.append(ol.OpDesc("core.zeros_like", {"x": name})).output_vars[0]
        for name in wrt
    }
