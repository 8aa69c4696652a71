"""Passes over `scan`: merge equal loops, drop what they do not need, and move invariant work out of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import compress

import oploom as ol
from oploom.internal import Replacement, inlined, owned_blocks, rebuilt, rewritten

from ._control import inside, is_control_flow
from ._scan_products import with_products_moved
from ._simplify import simplify

_FREE = ("core.constant", "math.iota", "math.broadcast_to", "math.reshape", "math.permute_dims", "math.slice")


@dataclass
class _Loop:
    """One loop that stands for several equal scans."""

    body: ol.BlockDesc
    outputs: list[str] = field(default_factory=list)


def optimize_scans(
    block: ol.BlockDesc, device: ol.Device, finish: Callable[[ol.BlockDesc], ol.BlockDesc]
) -> ol.BlockDesc:
    """`finish` is the last pass on each block. A loop's body has it before any work is moved out."""
    if not any(map(is_control_flow, block.ops)):
        return finish(block)
    while merged := _merged(block, device):  # Merging two loops can make the inputs of later ones equal.
        block = simplify(merged, device)
    while trimmed := _trimmed(block):
        block = simplify(trimmed, device)

    def rule(new: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
        op = inside(op, lambda body: optimize_scans(body, device, finish))
        return with_products_moved(new, _hoisted(new, op)) if _is_scan(op) else op

    block = simplify(rebuilt(block, rule), device)
    return finish(_trimmed(block) or block)


def _merged(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc | None:
    """A gradient repeats its forward loop to stack more values. One loop can give the outputs of both."""
    families: dict[Hashable, list[_Loop]] = defaultdict(list)
    homes: dict[int, tuple[_Loop, int]] = {}  # by identity: a scan's loop, and where its ys start in that one's outputs
    for op in filter(_is_scan, block.ops):
        family, count = families[op.replace(outputs={}, attrs={**op.attrs, "body": None})], len(op.inputs["init"])
        for loop in family:
            if joint := _joint_body(loop.body, op.attrs["body"], count, device):
                homes[id(op)], loop.body = (loop, len(loop.body.results)), joint
                break
        else:
            family.append(_Loop(op.attrs["body"]))
            homes[id(op)] = family[-1], count
    if len(homes) == sum(map(len, families.values())):
        return None

    def rule(new: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
        if id(op) not in homes:
            return None
        loop, start = homes[id(op)]
        if not loop.outputs:
            loop.outputs = new.append(op.replace(outputs={}, attrs={**op.attrs, "body": loop.body})).output_vars
        return loop.outputs[: len(op.inputs["init"])] + loop.outputs[start : start + len(op.outputs["ys"])]

    return rewritten(block, rule)


def _joint_body(a: ol.BlockDesc, b: ol.BlockDesc, carries: int, device: ol.Device) -> ol.BlockDesc | None:
    joint, split = a.prune(), len(a.results)
    joint.results += inlined(joint, b, joint.args)
    joint = simplify(joint, device)
    if joint.results[:carries] != joint.results[split : split + carries]:
        return None
    return joint.prune(joint.results[:split] + joint.results[split + carries :])


def _trimmed(block: ol.BlockDesc) -> ol.BlockDesc | None:
    """It goes from the last op to the first, because trimming one loop can leave an earlier one's outputs unused."""
    used, trims = set(block.results), {}
    for op in (op for op in reversed(block.ops) if not used.isdisjoint(op.output_vars)):
        if _is_scan(op) and (trimmed := _trim(op, used)):
            trims[id(op)] = trimmed
        used.update(trims.get(id(op), op).input_vars)

    def rule(_: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
        return [] if used.isdisjoint(op.output_vars) else trims.get(id(op))

    return rewritten(block, rule) if trims else None


def _trim(scan: ol.OpDesc, used: set[str]) -> ol.OpDesc | None:
    """With only the outputs that are used and the inputs that they need, or None if that is all of them."""
    source, count = scan.attrs["body"], len(scan.inputs["init"])
    kept = [name in used for name in scan.output_vars]
    while True:
        body = source.prune(compress(source.results, kept))
        read = body.reads()
        grown = [known or arg in read for known, arg in zip(kept[:count], source.args, strict=False)]
        if grown == kept[:count]:
            break
        kept[:count] = grown
    needed = kept[:count] + [arg in read for arg in source.args[count:]]
    body.args = list(compress(source.args, needed))
    flags = iter(needed + kept)
    inputs, outputs = (
        {slot: [name for name in names if next(flags)] for slot, names in side.items()}
        for side in (scan.inputs, scan.outputs)
    )
    return (
        None if all(needed + kept) else scan.replace(inputs=inputs, outputs=outputs, attrs={**scan.attrs, "body": body})
    )


def _hoisted(outer: ol.BlockDesc, op: ol.OpDesc) -> ol.OpDesc:
    """The scan, after adding to `outer` the work that is the same at every step. Views stay, as they cost nothing."""
    body, captured = op.attrs["body"], op.inputs["captured"]
    if op.attrs["length"] < 2:
        return op
    inner = ol.BlockDesc()
    args = [inner.add_arg(body.spec(name)) for name in body.args]
    outside = dict(zip(args[len(args) - len(captured) :], captured, strict=True))

    def rule(inner: ol.BlockDesc, item: ol.OpDesc) -> Replacement:
        if owned_blocks(item) or not all(name in outside for name in item.input_vars):
            return None
        copies = outer.append(item.renamed(outside)).output_vars
        names = inner.append(item).output_vars if item.type in _FREE else [inner.add_arg(outer.spec(n)) for n in copies]
        outside.update(zip(names, copies, strict=True))
        return names

    inner = inner.prune(inlined(inner, body, args, rule))
    moved = list(filter(inner.reads().__contains__, inner.args[len(args) :]))
    inner.args = args + moved
    inputs = {**op.inputs, "captured": [*captured, *map(outside.__getitem__, moved)]}
    return op.replace(inputs=inputs, attrs={**op.attrs, "body": inner})


def _is_scan(op: ol.OpDesc) -> bool:
    return op.type == "math.scan" and is_control_flow(op)
