"""Fold small constants, share equal ops, take branches that are known, and drop copies and dead ops."""

import math
from collections.abc import Sequence

import numpy as np

import oploom as ol

from ._rewrite import Original, alone, blocks_of, is_control_flow, replayed, rewritten, with_blocks

COPIES = ("core.identity", "core.stop_gradient", "core.no_gradient")
_LARGEST_FOLDED = 256


def simplify(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    constants: dict[str, ol.Array] = {}
    seen: dict[ol.OpDesc, Sequence[str]] = {}

    def constant(new: ol.BlockDesc, value: ol.Array) -> str:
        op = ol.OpDesc("core.constant", attrs={"value": value})
        (name,) = shared(new, op) if value.size <= _LARGEST_FOLDED else new.append(op).output_vars
        constants[name] = value
        return name

    def shared(new: ol.BlockDesc, op: ol.OpDesc) -> Sequence[str]:
        if op not in seen or not ol.op(op.type).pure:
            seen[op] = new.append(with_blocks(op, lambda body: simplify(body, device))).output_vars
        return seen[op]

    def rule(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str]:
        if op.type == "core.constant":
            return [constant(new, op.attrs["value"])]
        if op.type in COPIES:
            return op.input_vars
        if op.type == "math.cond" and op.inputs["predicate"][0] in constants and is_control_flow(op):
            branch = op.attrs["then" if constants[op.inputs["predicate"][0]] else "otherwise"]
            return replayed(new, branch, op.inputs["xs"], rule)
        specs = list(map(original.block.spec, original.op.output_vars))
        if op.type in ("core.zeros_like", "core.ones_like") and not specs[0].ndim:
            return [constant(new, np.array(op.type == "core.ones_like", specs[0].dtype))]
        if _foldable(op, specs, constants) and not device.has_kernel(op, new):
            try:
                values = device.interpret(alone(op, new))([constants[name] for name in op.input_vars])
                return [constant(new, value) for value in values]
            except ol.OploomError:
                pass  # The op may sit in a branch that is never taken, so its error waits until it runs.
        return shared(new, op)

    return rewritten(block, rule)


def _foldable(op: ol.OpDesc, outputs: Sequence[ol.Spec], constants: dict[str, ol.Array]) -> bool:
    """Only primitives are folded, and only where a table is no worse than computing the value in a fused loop."""
    if not op.type.startswith(("core.", "math.")) or blocks_of(op):
        return False
    if not all(name in constants for name in op.input_vars):
        return False
    largest_input = max((constants[name].size for name in op.input_vars), default=1)
    return all(math.prod(map(int, spec.shape)) <= min(largest_input, _LARGEST_FOLDED) for spec in outputs)
