"""The loops and branches that a device compiles whole."""

from collections.abc import Callable

import oploom as ol
from oploom.internal import owned_blocks, with_blocks

CONTROL_FLOW = ("math.scan", "math.while_loop", "math.cond")


def is_sized(block: ol.BlockDesc) -> bool:
    """Whether all of its sizes will be known before it runs."""
    return all(ol.dims.is_known(ol.dims.Symbol(name)) for name in block.symbols())


def is_control_flow(op: ol.OpDesc) -> bool:
    """A size that depends on the data prevents it."""
    return op.type in CONTROL_FLOW and all(map(is_sized, owned_blocks(op)))


def inside(op: ol.OpDesc, change: Callable[[ol.BlockDesc], ol.BlockDesc]) -> ol.OpDesc:
    """The op, with a pass applied to its blocks if it is one of those."""
    return with_blocks(op, change) if is_control_flow(op) else op
