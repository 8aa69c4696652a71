"""The op `core.mapped`: a block for every example. It is opened only when it is run or differentiated."""

from collections.abc import Sequence
from itertools import compress

from .._autodiff import append_backward
from .._ir import BlockDesc
from .._plugins import namespace
from .._tracing import Var
from .._types import is_inexact
from ._batch import Batch


def mapped_values(xs: Sequence[Var], *, body: BlockDesc, batched: Sequence[bool]) -> list[Var]:
    batch = Batch(next(compress(xs, batched)).shape[0])
    return list(map(batch.spread, batch._inlined(body, xs, batched, opens=True)))


def mapped_gradient(
    xs: Sequence[Var], outs_grad: Sequence[Var], body: BlockDesc, batched: Sequence[bool], wanted: Sequence[bool]
) -> list[Var | None]:
    """Each example's gradient, summed for the inputs that they share."""
    joint, floats = body.prune(), [is_inexact(x) for x in outs_grad]
    targets = [Var(joint, name) for name in compress(body.results, floats)]
    seeds = [Var(joint, joint.add_arg(target.spec)) for target in targets]
    grads = append_backward(targets, list(compress(body.args, wanted)), seeds=seeds)
    block, args = joint.prune(grad.name for grad in grads.values()), [*xs, *compress(outs_grad, floats)]
    batch = Batch(outs_grad[0].shape[0])
    found = dict(
        zip(grads, batch.apply(block, args, [*batched, *[True] * len(seeds)], [True] * len(grads)), strict=True)
    )
    return [
        found.get(name) if flag or name not in found else namespace().sum(found[name], axis=0)
        for name, flag in zip(body.args, batched, strict=True)
    ]
