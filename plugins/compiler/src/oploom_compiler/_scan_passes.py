"""Passes over `scan`: merge equal loops, drop what they do not need, and move invariant work out of them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import oploom as ol

from ._rewrite import Original, blocks_of, is_control_flow, replayed, rewritten, with_blocks
from ._scan_products import with_products_moved
from ._simplify import simplify

_FREE = ("core.constant", "math.iota", "math.broadcast_to", "math.reshape", "math.permute_dims", "math.slice")


@dataclass
class _Loop:
    """One loop that stands for several equal scans."""

    body: ol.BlockDesc
    outputs: list[str] = field(default_factory=list)


def optimize_scans(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    if not any(map(is_control_flow, block.ops)):
        return block
    while merged := _merged(block, device):  # Merging two loops can make the inputs of later ones equal.
        block = simplify(merged, device)
    while trimmed := _trimmed(block):
        block = simplify(trimmed, device)

    def inside(new: ol.BlockDesc, op: ol.OpDesc, _: Original) -> Sequence[str]:
        op = with_blocks(op, lambda body: optimize_scans(body, device))
        return with_products_moved(new, _hoisted(new, op)) if _is_scan(op) else new.append(op).output_vars

    block = simplify(rewritten(block, inside), device)
    return _trimmed(block) or block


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

    def rule(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str] | None:
        if id(original.op) not in homes:
            return None
        loop, start = homes[id(original.op)]
        loop.outputs = loop.outputs or new.append(op.replace(attrs={**op.attrs, "body": loop.body})).output_vars
        return loop.outputs[: len(op.inputs["init"])] + loop.outputs[start : start + len(original.op.outputs["ys"])]

    return rewritten(block, rule)


def _joint_body(a: ol.BlockDesc, b: ol.BlockDesc, carries: int, device: ol.Device) -> ol.BlockDesc | None:
    joint, split = a.prune(), len(a.results)
    joint.results += replayed(joint, b, joint.args, lambda *_: None)
    joint = simplify(joint, device)
    if joint.results[:carries] != joint.results[split : split + carries]:
        return None
    return joint.prune(joint.results[:split] + joint.results[split + carries :])


def _trimmed(block: ol.BlockDesc) -> ol.BlockDesc | None:
    """It goes from the last op to the first, because trimming one loop can leave an earlier one's outputs unused."""
    used, trims = set(block.results), {}
    for op in reversed(block.ops):
        if used.isdisjoint(op.output_vars):
            continue
        needed = [True] * len(op.input_vars)
        if _is_scan(op):
            kept, needed, body = _trim(op, used)
            if not all(kept) or not all(needed):
                trims[id(op)] = kept, needed, body
        used.update(compress(op.input_vars, needed))

    def rule(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str] | None:
        if used.isdisjoint(original.op.output_vars):
            return [""] * len(original.op.output_vars)
        if id(original.op) not in trims:
            return None
        kept, needed, body = trims[id(original.op)]
        flags = iter(needed)
        inputs = {slot: [name for name in names if next(flags)] for slot, names in op.inputs.items()}
        outputs = iter(new.append(op.replace(inputs=inputs, attrs={**op.attrs, "body": body})).output_vars)
        return [next(outputs) if keep else "" for keep in kept]

    return rewritten(block, rule) if trims else None


def _trim(scan: ol.OpDesc, used: set[str]) -> tuple[list[bool], list[bool], ol.BlockDesc]:
    """Which outputs stay, which inputs they need, and the body that has only those."""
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
    return kept, needed, body


def _hoisted(outer: ol.BlockDesc, op: ol.OpDesc) -> ol.OpDesc:
    """The scan, after adding to `outer` the work that is the same at every step. Views stay, as they cost nothing."""
    body, captured = op.attrs["body"], op.inputs["captured"]
    if op.attrs["length"] < 2:
        return op
    names = dict(zip(body.args[len(body.args) - len(captured) :], captured, strict=True))
    inner, moved = ol.BlockDesc(), []
    for arg in body.args:
        inner.add_arg(body.spec(arg), arg)
    for item in body.ops:
        if not blocks_of(item) and all(name in names for name in item.input_vars):
            copy = outer.append(item.renamed(names).replace(outputs={}))
            names.update(zip(item.output_vars, copy.output_vars, strict=True))
            if item.type not in _FREE:
                moved += [inner.add_arg(body.spec(name), name) for name in item.output_vars]
                continue
        inner.append(item)
    inner = inner.prune(body.results)
    read = inner.reads()
    inner.args = body.args + [name for name in moved if name in read]
    inputs = {**op.inputs, "captured": [*captured, *(names[name] for name in moved if name in read)]}
    return op.replace(inputs=inputs, attrs={**op.attrs, "body": inner})


def _is_scan(op: ol.OpDesc) -> bool:
    return op.type == "math.scan" and is_control_flow(op)
