"""The passes that native devices share. `schedule` turns a block into fused `kernels` and the `steps` that run them."""

from . import kernels, steps
from ._cache import KernelCache
from ._running import Signature, host_function, index_error
from ._schedule import schedule
from ._target import Target
from ._text import schedule_text, summary

__all__ = [
    "KernelCache",
    "Signature",
    "Target",
    "host_function",
    "index_error",
    "kernels",
    "schedule",
    "schedule_text",
    "steps",
    "summary",
]
