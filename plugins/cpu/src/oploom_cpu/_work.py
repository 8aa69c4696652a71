"""Rough counts of work, in element instructions. They decide only how often a run looks at the clock."""

import math

from oploom_compiler.kernels import LoopKernel, ProductKernel
from oploom_compiler.steps import Launch

BUDGET = 1 << 21
"""The work between two looks: some microseconds of the best SIMD code, or 50 ms of nothing but cache misses."""

LEAST = 64
"""Of a launch, or of a jump."""


def of_launch(launch: Launch) -> int:
    kernel = getattr(launch.kernel, "kernel", launch.kernel)
    if isinstance(kernel, LoopKernel):
        return LEAST + math.prod(kernel.sizes) * kernel.cost
    if isinstance(kernel, ProductKernel):
        return LEAST + math.prod(kernel.epilogue.sizes) * (kernel.left.columns.size + kernel.epilogue.cost)
    return LEAST + sum(buffer.nbytes for buffer in launch.buffers)
