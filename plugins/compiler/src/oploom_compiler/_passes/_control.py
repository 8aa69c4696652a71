"""The loops and branches that a device compiles whole."""

from collections.abc import Callable

import oploom as ol
from oploom.internal import owned_blocks, with_blocks

CONTROL_FLOW = ("math.scan", "math.while_loop", "math.cond")


def is_control_flow(op: ol.OpDesc) -> bool:
    """A size that depends on the data prevents it."""
    return op.type in CONTROL_FLOW and not any(block.symbols() for block in owned_blocks(op))


def inside(op: ol.OpDesc, change: Callable[[ol.BlockDesc], ol.BlockDesc]) -> ol.OpDesc:
    """The op, with a pass applied to its blocks if it is one of those."""
    return with_blocks(op, change) if is_control_flow(op) else op
