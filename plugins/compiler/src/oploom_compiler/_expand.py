"""Replace each op that has an expansion by that expansion, until primitives and kernel ops are left."""

from collections.abc import Sequence

import oploom as ol

from ._rewrite import rewritten, with_blocks


def expand(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    def add(new: ol.BlockDesc, op: ol.OpDesc, _: ol.OpDesc) -> Sequence[str]:
        definition = ol.op(op.type)
        if definition.expansion is None or device.has_kernel(op, new):
            return new.append(with_blocks(op, lambda body: expand(body, device))).output_vars
        specs = {slot: [new.spec(name) for name in names] for slot, names in op.inputs.items()}
        expansion = definition.expand(specs, op.attrs)
        names = dict(zip(expansion.args, op.input_vars, strict=True))
        for inner in expansion.ops:
            outputs = add(new, inner.renamed(names).replace(outputs={}, origin=op.origin), inner)
            names.update(zip(inner.output_vars, outputs, strict=True))
        return [names[name] for name in expansion.results]

    return rewritten(block, add)
