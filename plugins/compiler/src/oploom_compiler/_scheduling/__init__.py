"""From steps to better steps: moving work, cutting it into slabs, and laying out memory."""

from ._invariants import hoist_invariants
from ._memory import needed_bytes, plan_memory
from ._slabs import form_slabs
