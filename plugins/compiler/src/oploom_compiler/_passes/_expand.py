"""Replace each op that has an expansion by that expansion, until primitives and kernel ops are left."""

import oploom as ol
from oploom.internal import Replacement, expansion, inlined, rebuilt
from oploom_math.splitting import in_parts

from ._control import inside, is_sized


def expand(block: ol.BlockDesc, device: ol.Device) -> ol.BlockDesc:
    """The block with only primitives, and ops that have a kernel, left in it. Complex values are in their parts."""

    def rule(new: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
        if device.has_kernel(op, new):
            return None
        if ol.op(op.type).expansion is None:
            if (parts := in_parts(new, op)) is not None:
                return inlined(new, parts, op.input_vars, rule, op.origin)
            return inside(op, lambda body: expand(body, device))
        if not is_sized(body := expansion(new, op)):  # A size depends on the data, so the op makes plans as it runs.
            return None
        return inlined(new, body, op.input_vars, rule, op.origin)

    def outermost(new: ol.BlockDesc, op: ol.OpDesc) -> Replacement:
        """What an op becomes remembers it, for errors and profiles."""
        op = op.replace(origin=f"{op.origin} ({op.type})" if op.origin else op.type)
        return op if (replacement := rule(new, op)) is None else replacement

    return rebuilt(block, outermost)
