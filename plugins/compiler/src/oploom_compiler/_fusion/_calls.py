"""The steps for an op that takes and gives whole buffers: control flow, work along lines, or a call to the host."""

import math
from collections.abc import Callable, Mapping

import oploom as ol
from oploom.internal import alone

from .._graph import Call
from .._lowering import Dims
from ..kernels import Kernel, RunningKernel, SortKernel
from ..steps import Branch, Buffer, HostCall, Launch, Scan, Schedule, Step, While
from ._emit import copy_kernel


def call_steps(
    call: Call,
    inputs: list[Buffer],
    given: Mapping[int, Buffer],
    schedule: Callable[[ol.BlockDesc, int], Schedule],
    dims: Dims,
) -> list[Step]:
    """`given` has the outputs that are used. `schedule(block, n)` makes one that updates `n` carries in place."""
    op, attrs, specs = call.op, call.op.attrs, list(map(call.block.spec, call.op.output_vars))
    sizes = [math.prod(dims.shape(spec)) for spec in specs]
    outputs = [given.get(i) or Buffer(sizes[i] * spec.dtype.itemsize) for i, spec in enumerate(specs)]
    if not call.native:
        read, slots = iter(inputs), ol.op(op.type).inputs
        operands = [None if slot.shape_only else next(read) for slot in slots for _ in op.inputs[slot.name]]
        block = alone(call.block, op)
        names = block.symbols().union(*(block.spec(name).symbols for name in block.args))
        named = {name: size for name, size in dims.space.named.items() if name in names} if dims.space else {}
        return [HostCall(block, operands, outputs, named)]
    if op.type == "math.cond":
        a, b = schedule(attrs["then"], 0), schedule(attrs["otherwise"], 0)
        return [Branch(a, b, inputs[0], inputs[1:], outputs, Buffer(0))]
    if "init" not in op.inputs:
        return [Launch(*_along_lines(call, inputs + outputs, dims), origins=(op.origin,))] if sizes[0] else []

    count = len(op.inputs["init"])
    body, carries = schedule(attrs["body"], count), outputs[:count]
    copied = (i for i in range(count) if sizes[i] and inputs[i] is not carries[i])
    starts = [Launch(copy_kernel(sizes[i], specs[i].dtype), [inputs[i], carries[i]]) for i in copied]
    if op.type == "math.while_loop":
        test = schedule(attrs["condition"], 0)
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
