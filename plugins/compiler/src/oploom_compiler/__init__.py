"""The passes that native devices share. `schedule` turns a block into fused `kernels` and the `steps` that run them."""

from . import kernels, steps
from ._lowering._target import Target
from ._pipeline import schedule
from ._runtime._cache import KernelCache
from ._runtime._placing import Address, Placed, Placer
from ._runtime._running import Signature, host_function, index_error
from ._runtime._text import schedule_text, summary

__all__ = [
    "Address", "KernelCache", "Placed", "Placer", "Signature", "Target", "host_function", "index_error", "kernels",
    "schedule", "schedule_text", "steps", "summary",
]  # fmt: skip
