"""Running a NumPy kernel, or any other operator, in the middle of a native plan."""

import ctypes
import math

import numpy as np

import oploom as ol
from oploom_compiler.steps import HostCall

from . import _frame

_WORDS = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(None, _WORDS, _WORDS, ctypes.c_int64, ctypes.c_void_p)

failures: dict[int, BaseException] = {}
"""What a call raised, by the address of its run's scratch memory, until that run's plan raises it again."""


def host_kernel(step: HostCall, device: ol.Device) -> object:
    """A C function that is called as generated kernels are. It sees the plan's buffers as arrays, with no copies."""
    block, plan = step.block, device.interpret(step.block)
    types = [(tuple(map(int, spec.shape)), spec.dtype) for spec in map(block.spec, block.args + block.results)]
    present = [buffer is not None for buffer in step.inputs] + [True] * len(step.outputs)
    inputs = len(block.args)

    def kernel(slots: "ctypes.Array[ctypes.c_int64]", operands: list[int], chunk: int, scratch: int) -> None:
        try:
            addresses = (slots[operands[2 * i]] + operands[2 * i + 1] for i in range(sum(present)))
            arrays = [
                _array(next(addresses) if held else None, *type) for held, type in zip(present, types, strict=True)
            ]
            for output, value in zip(arrays[inputs:], plan(arrays[:inputs]), strict=True):
                output[...] = value
        except BaseException as error:  # An exception cannot pass through native frames.
            failures[scratch], slots[_frame.FAILED] = error, 1

    return _KERNEL(kernel)


def _array(address: int | None, shape: tuple[int, ...], dtype: np.dtype) -> ol.Array:
    if address is None or 0 in shape:
        return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, [0] * len(shape))
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))
