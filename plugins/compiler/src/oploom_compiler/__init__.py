"""The passes that native devices share. `schedule` turns a block into fused `kernels` and the `steps` that run them."""

from . import kernels, steps
from ._lowering._target import Target
from ._passes import expand
from ._pipeline import schedule, schedule_primitives
from ._runtime._cache import KernelCache
from ._runtime._placing import Address, Placed, Placer
from ._runtime._running import Signature, host_function, index_error
from ._runtime._text import schedule_text, summary
from ._scheduling import needed_bytes

__all__ = [
    "Address", "KernelCache", "Placed", "Placer", "Signature", "Target", "expand", "host_function", "index_error",
    "kernels", "needed_bytes", "schedule", "schedule_primitives", "schedule_text", "steps", "summary",
]  # fmt: skip
