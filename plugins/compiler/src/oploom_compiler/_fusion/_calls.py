"""The steps for an op that takes and gives whole buffers: control flow, work along lines, or a call to the host."""

import math
from collections.abc import Callable, Mapping

import oploom as ol
from oploom.internal import alone, makers
from oploom_math.splitting import paired_spec

from .._graph import Call
from .._lowering import Dims
from ..kernels import Kernel, RunningKernel, SortKernel
from ..steps import Branch, Buffer, HostCall, Launch, Scan, Schedule, Step, While
from ._emit import copy_kernel

_BRANCHES = ("then", "otherwise")


def changed_inputs(call: Call) -> dict[int, int]:
    """For each output that starts as an input and is changed in place, that input: a loop's carry, or an array that a
    branch gives back whole or with parts set."""
    if not call.native or call.op.type != "math.cond":
        return {i: i for i in range(len(call.op.inputs.get("init", ())) if call.native else 0)}
    found: dict[int, int] = {}
    for block in map(call.op.attrs.__getitem__, _BRANCHES):
        made = makers(block)
        for i, result in enumerate(block.results):
            name = result
            while name in made and made[name].type in ("math.scatter", "math.reshape"):
                name = made[name].input_vars[0]
            is_same = name in block.args and block.spec(name) == block.spec(result) and block.spec(name).ndim
            if is_same and (j := 1 + block.args.index(name)) not in found.values():
                found.setdefault(i, j)
    return found


def call_steps(
    call: Call,
    inputs: list[Buffer],
    given: Mapping[int, Buffer],
    schedule: Callable[[ol.BlockDesc, Mapping[int, int]], Schedule],
    dims: Dims,
) -> list[Step]:
    """`given` has the outputs that are used. `schedule(block, donate)` makes one that works in place."""
    op, attrs, specs = call.op, call.op.attrs, [paired_spec(call.block.spec(name)) for name in call.op.output_vars]
    sizes = [math.prod(dims.shape(spec)) for spec in specs]
    outputs = [given.get(i) or Buffer(sizes[i] * spec.dtype.itemsize) for i, spec in enumerate(specs)]
    if not call.native:
        read, slots = iter(inputs), ol.op(op.type).inputs
        operands = [None if slot.shape_only else next(read) for slot in slots for _ in op.inputs[slot.name]]
        block = alone(call.block, op)
        names = block.symbols().union(*(block.spec(name).symbols for name in block.args))
        named = {name: size for name, size in dims.space.named.items() if name in names} if dims.space else {}
        return [HostCall(block, operands, outputs, named)]
    changed = changed_inputs(call)
    copied = ((i, inputs[j]) for i, j in changed.items() if sizes[i] and inputs[j] is not outputs[i])
    starts = [Launch(copy_kernel(sizes[i], specs[i].dtype), [old, outputs[i]]) for i, old in copied]
    if op.type == "math.cond":
        a, b = (schedule(attrs[name], {i: j - 1 for i, j in changed.items()}) for name in _BRANCHES)
        copies = {j: outputs[i] for i, j in changed.items()}
        flag, *args = (copies.get(j, buffer) for j, buffer in enumerate(inputs))
        return [*starts, Branch(a, b, flag, args, outputs, Buffer(0))]
    if "init" not in op.inputs:
        return [Launch(*_along_lines(call, inputs + outputs, dims), origins=(op.origin,))] if sizes[0] else []

    count = len(op.inputs["init"])
    body, carries = schedule(attrs["body"], changed), outputs[:count]
    if op.type == "math.while_loop":
        test = schedule(attrs["condition"], {})
        return [*starts, While(test, body, carries, inputs[count:], Buffer(1), Buffer(0))]
    sliced = count + len(op.inputs["xs"])
    parts = carries, inputs[count:sliced], inputs[sliced:], outputs[count:]
    return [*starts, Scan(body, dims.size(attrs["length"]), attrs["reverse"], *parts, Buffer(0))]


def _along_lines(call: Call, buffers: list[Buffer], dims: Dims) -> tuple[Kernel, list[Buffer]]:
    spec = call.block.spec(call.op.input_vars[0])
    shape = dims.shape(spec)
    if call.op.type == "math.sort_order":
        return SortKernel(spec.dtype, math.prod(shape[:-1]), shape[-1]), [*buffers, Buffer(buffers[1].nbytes)]
    axis = call.op.attrs["axis"]
    sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    return RunningKernel(call.op.attrs["function"], spec.dtype, *sizes), buffers
