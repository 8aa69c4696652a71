"""The passes from a block to a schedule, in order."""

from collections.abc import Mapping

import oploom as ol
from oploom.internal import Assumptions

from ._base import progress
from ._blocks import with_rows_in_blocks
from ._fusion import assign_buffers
from ._lowering import Dims, Target
from ._passes import expand, optimize_scans, simplify
from ._scheduling import form_slabs, hoist_invariants, needed_bytes, plan_memory
from .steps import Schedule


def schedule(
    block: ol.BlockDesc,
    target: Target,
    donate: Mapping[int, int] | None = None,
    constants: Mapping[int, ol.Array] | None = None,
) -> Schedule:
    """Expand, simplify and fuse a block whose shapes are known, and plan its memory.

    Each result in `donate` ends up in that argument's buffer, which is written only after every step that can fail.
    `constants` has the arguments that will be the same arrays, unchanged, in every run.
    """
    planned = schedule_primitives(expand(block, target.device), target, donate or {}, constants or {})
    target.device.check_memory(needed_bytes(planned), block)
    return planned


def schedule_primitives(
    block: ol.BlockDesc,
    target: Target,
    donate: Mapping[int, int],
    constants: Mapping[int, ol.Array],
    assumptions: Assumptions | None = None,
) -> Schedule:
    """For a block that has been expanded. Under `assumptions`, its sizes may be symbolic."""
    device = target.device

    def in_blocks(part: ol.BlockDesc) -> ol.BlockDesc:
        return with_rows_in_blocks(part, target.functions, device) if device.takes_sizes and device.on_host else part

    progress(f"simplifying {len(block.ops):,} ops")
    with ol.Profile():  # Folding constants is no part of a run that is being profiled.
        block = optimize_scans(simplify(block, device), device, in_blocks)
    progress(f"fusing {len(block.ops):,} ops")
    dims = Dims(block, assumptions)
    result = assign_buffers(block, target, donate, dims, constants if target.sets_up else ())
    result.space = dims.space
    for position, array in constants.items():
        result.args[position].array = array
    progress(f"scheduling {len(result.steps):,} steps")
    hoist_invariants(result, sets_up=target.sets_up)
    if target.slab_bytes:
        form_slabs(result, target.slab_bytes)
    if target.refine:
        hoist_invariants(result, target.refine, sets_up=target.sets_up)
    plan_memory(result)
    return result
