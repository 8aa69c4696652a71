"""Running on tensors, and inferring shapes for fake ones."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

import oploom as ol
from oploom.internal import ByShapes, isolated, lent_threads

from ._derivatives import Derivatives, Flat

Types = Sequence[tuple[torch.Size, torch.dtype]]
_BFLOAT16 = np.dtype("bfloat16")
_PROCESS = os.getpid()


def run(derivatives: Derivatives, which: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Both directions share memory. On a card, DLPack orders PyTorch's stream before oploom's."""
    for tensor in tensors:
        _dtype(tensor.dtype)
    if (device := _device(tensors)).type == "cpu":
        return list(
            map(_as_tensor, _on_torch_s_threads(derivatives.compiled(which, None), list(map(_as_array, tensors))))
        )
    if device.type != "cuda":
        raise ol.OploomError(f"oploom's custom ops take CPU and CUDA tensors, got one on {device}")
    remote = (tensor.detach().resolve_conj().resolve_neg() for tensor in tensors)
    return list(map(from_dlpack, derivatives.compiled(which, str(device))(*remote)))


def _as_array(tensor: torch.Tensor) -> ol.Array:
    """PyTorch does not know the bfloat16 of NumPy's arrays, so that goes as its bits."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy().view(_BFLOAT16)
    return tensor.numpy(force=True)


def _as_tensor(array: ol.Array) -> torch.Tensor:
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == _BFLOAT16
        else torch.from_numpy(array)
    )


@isolated
def _on_torch_s_threads(compiled: Flat, arrays: Sequence[ol.Array]) -> list[ol.Array]:
    if (address := _openmp()) and os.getpid() == _PROCESS:  # In a forked child, OpenMP waits for threads that it lacks.
        lent_threads.set((address, torch.get_num_threads()))
    return compiled(*arrays)


@functools.cache
def _openmp() -> int | None:
    """The entry point of the OpenMP library that PyTorch has loaded, if it has one that GCC's programs can use."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def _device(tensors: Sequence[torch.Tensor]) -> torch.device:
    """As in PyTorch, a scalar on the CPU goes with tensors anywhere."""
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(devices) > 1:
        raise ol.OploomError(f"the tensors must be on one device, got {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else torch.device("cpu")


def draws(derivatives: Derivatives, which: str, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether the function uses its key, which is the first of the tensors."""
    types = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
    if any(isinstance(size, torch.SymInt) for shape, _ in types for size in shape):
        return _reads_key(_traced(derivatives.traceable(which), types)[0])
    return _draws(derivatives, which, types)


@functools.lru_cache(maxsize=4096)
def _draws(derivatives: Derivatives, which: str, types: Types) -> bool:
    shapes, dtypes = [shape for shape, _ in types], tuple(dtype for _, dtype in types)

    def reads_key(shapes: Sequence[ol.dims.Shape]) -> bool:
        specs = list(map(ol.Spec, shapes, map(_dtype, dtypes)))
        return _reads_key(ol.trace_block(derivatives.traceable(which), specs)[0])

    return _family(derivatives, which, dtypes, tuple(map(len, shapes))).get(shapes, reads_key)[0]


@functools.lru_cache(maxsize=4096)
def _family(*key: object) -> ByShapes[bool]:
    """So that a new length costs no trace."""
    return ByShapes()


def _reads_key(block: ol.BlockDesc) -> bool:
    return block.args[0] in block.reads()


def _traced(function: Flat, types: Types) -> tuple[ol.BlockDesc, dict[str, Any]]:
    """The function's block, and PyTorch's size for each of its symbols.

    Dynamic sizes stay dynamic if each output axis is one of them. Otherwise PyTorch guards on their values.
    """
    symbols: dict[str, tuple[str, Any]] = {}

    def symbolic(size: Any) -> Any:
        return size if isinstance(size, int) else symbols.setdefault(str(size), (f"s{len(symbols)}", size))[0]

    def traced(as_dim: Any) -> ol.BlockDesc:
        return ol.trace_block(function, [ol.Spec(map(as_dim, shape), _dtype(dtype)) for shape, dtype in types])[0]

    with contextlib.suppress(ol.OploomError):
        block, sizes = traced(symbolic), dict(symbols.values())
        if all(isinstance(n, int) or str(n) in sizes for name in block.results for n in block.spec(name).shape):
            return block, sizes
    return traced(int), {}


def fake(function: Flat, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    block, sizes = _traced(function, [(tensor.shape, tensor.dtype) for tensor in tensors])
    specs = list(map(block.spec, block.results))
    if any(spec.symbols - sizes.keys() for spec in specs):
        raise ol.OploomError("a size that depends on the data cannot be traced by PyTorch")
    return [
        torch.empty(
            [sizes.get(str(n), n) for n in spec.shape], dtype=getattr(torch, spec.dtype.name), device=_device(tensors)
        )
        for spec in specs
    ]


@functools.cache
def _dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return ol.Spec((), str(dtype).removeprefix("torch.")).dtype
