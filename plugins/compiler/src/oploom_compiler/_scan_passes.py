"""Passes over `scan`: merge equal loops, drop what they do not need, and move invariant work out of them."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress

import oploom as ol

from ._rewrite import Original, is_control_flow, replayed, rewritten, with_blocks
from ._scan_products import with_products_moved
from ._simplify import simplify

_FREE = ("core.constant", "math.iota", "math.broadcast_to", "math.reshape", "math.permute_dims", "math.slice")


def optimize_scans(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    if not any(map(is_control_flow, block.ops)):
        return block
    # Merging two loops can make the inputs of later ones equal, and trimming one can leave an earlier one unused.
    for improve in (_merged, _trimmed):
        while (better := improve(block, device)) is not None:
            block = simplify(better, device)

    def inside(new: ol.BlockDesc, op: ol.OpDesc, _: Original) -> Sequence[str]:
        op = with_blocks(op, lambda body: optimize_scans(body, device))
        return with_products_moved(new, _hoisted(new, op)) if _is_scan(op) else new.append(op).output_vars

    block = simplify(rewritten(block, inside), device)
    return _trimmed(block, device) or block


def _merged(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc | None:
    """A gradient repeats its forward loop to stack more values. One loop can give the outputs of both."""
    families: dict[Hashable, list[ol.OpDesc]] = defaultdict(list)
    for op in block.ops:
        if _is_scan(op):
            families[op.replace(outputs={}, attrs={**op.attrs, "body": None})].append(op)
    pairs = ((a, b) for family in families.values() for i, a in enumerate(family) for b in family[i + 1 :])
    found = next(((a, b, body) for a, b in pairs if (body := _joint_body(a, b, device))), None)
    if found is None:
        return None
    first, second, body = found
    count, outputs = len(first.inputs["init"]), list[str]()

    def rule(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str] | None:
        if original.op is first:
            outputs.extend(new.append(op.replace(attrs={**op.attrs, "body": body})).output_vars)
            return outputs[: len(first.output_vars)]
        return outputs[:count] + outputs[len(first.output_vars) :] if original.op is second else None

    return rewritten(block, rule)


def _joint_body(a: ol.OpDesc, b: ol.OpDesc, device: ol.Device) -> ol.BlockDesc | None:
    joint, count = a.attrs["body"].prune(), len(a.inputs["init"])
    split = len(joint.results)
    joint.results += replayed(joint, b.attrs["body"], joint.args, lambda *_: None)
    joint = simplify(joint, device)
    if joint.results[:count] != joint.results[split : split + count]:
        return None
    return joint.prune(joint.results[:split] + joint.results[split + count :])


def _trimmed(block: ol.BlockDesc, _: ol.Device) -> ol.BlockDesc | None:
    used, changed = _read_by(block), False

    def rule(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str] | None:
        nonlocal changed
        if not _is_scan(op):
            return None
        source, count = op.attrs["body"], len(op.inputs["init"])
        kept = [name in used for name in original.op.output_vars]
        while True:
            body = source.prune(compress(source.results, kept))
            read = _read_by(body)
            grown = [known or arg in read for known, arg in zip(kept[:count], source.args, strict=False)]
            if grown == kept[:count]:
                break
            kept[:count] = grown
        needed = kept[:count] + [arg in read for arg in source.args[count:]]
        if all(kept) and all(needed):
            return None
        changed, flags = True, iter(needed)
        body.args = list(compress(source.args, needed))
        inputs = {slot: [name for name in names if next(flags)] for slot, names in op.inputs.items()}
        outputs = iter(new.append(op.replace(inputs=inputs, attrs={**op.attrs, "body": body})).output_vars)
        return [next(outputs) if keep else "" for keep in kept]

    result = rewritten(block, rule)
    return result if changed else None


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
        blocks = any(isinstance(value, ol.BlockDesc) for value in item.attrs.values())
        if not blocks and all(name in names for name in item.input_vars):
            copy = outer.append(item.renamed(names).replace(outputs={}))
            names.update(zip(item.output_vars, copy.output_vars, strict=True))
            if item.type not in _FREE:
                moved += [inner.add_arg(body.spec(name), name) for name in item.output_vars]
                continue
        inner.append(item)
    inner = inner.prune(body.results)
    read = _read_by(inner)
    inner.args = body.args + [name for name in moved if name in read]
    inputs = {**op.inputs, "captured": [*captured, *(names[name] for name in moved if name in read)]}
    return op.replace(inputs=inputs, attrs={**op.attrs, "body": inner})


def _is_scan(op: ol.OpDesc) -> bool:
    return op.type == "math.scan" and is_control_flow(op)


def _read_by(block: ol.BlockDesc) -> set[str]:
    return {*block.results, *(name for op in block.ops for name in op.input_vars)}
