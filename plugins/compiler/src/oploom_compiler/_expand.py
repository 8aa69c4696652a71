"""Replace each op that has an expansion by that expansion, until primitives and kernel ops are left."""

from collections.abc import Sequence

import oploom as ol

from ._rewrite import Original, replayed, rewritten, with_blocks


def expand(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    def add(new: ol.BlockDesc, op: ol.OpDesc, _: Original) -> Sequence[str]:
        definition = ol.op(op.type)
        if definition.expansion is None or device.has_kernel(op, new):
            return new.append(with_blocks(op, lambda body: expand(body, device))).output_vars
        specs = {slot: [new.spec(name) for name in names] for slot, names in op.inputs.items()}
        expansion = definition.expand(specs, op.attrs)
        if expansion.symbols():  # A size inside depends on the data, so the op makes plans of its own as it runs.
            return new.append(op).output_vars
        return replayed(new, expansion, op.input_vars, add, op.origin)

    def outermost(new: ol.BlockDesc, op: ol.OpDesc, original: Original) -> Sequence[str]:
        """What an op becomes remembers it, for errors and profiles."""
        return add(new, op.replace(origin=f"{op.origin} ({op.type})" if op.origin else op.type), original)

    return rewritten(block, outermost)
