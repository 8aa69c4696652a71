"""Running on tensors, and inferring shapes for fake ones."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

import oploom as ol

from ._derivatives import Derivatives, Flat


def run(derivatives: Derivatives, which: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Both directions share memory. On a card, DLPack orders PyTorch's stream before oploom's."""
    for tensor in tensors:
        _dtype(tensor)
    if (device := _device(tensors)).type == "cpu":
        return list(map(torch.from_numpy, derivatives.compiled(which, None)(*(t.numpy(force=True) for t in tensors))))
    if device.type != "cuda":
        raise ol.OploomError(f"oploom's custom ops take CPU and CUDA tensors, got one on {device}")
    arrays = (tensor.detach().resolve_neg() for tensor in tensors)
    return list(map(from_dlpack, derivatives.compiled(which, str(device))(*arrays)))


def _device(tensors: Sequence[torch.Tensor]) -> torch.device:
    """As in PyTorch, a scalar on the CPU goes with tensors anywhere."""
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(devices) > 1:
        raise ol.OploomError(f"the tensors must be on one device, got {' and '.join(sorted(map(str, devices)))}")
    return devices.pop() if devices else torch.device("cpu")


def fake(function: Flat, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Dynamic sizes stay dynamic if each output axis is one of them. Otherwise PyTorch guards on their values."""
    symbols: dict[str, tuple[str, Any]] = {}

    def symbolic(size: Any) -> Any:
        return size if isinstance(size, int) else symbols.setdefault(str(size), (f"s{len(symbols)}", size))[0]

    specs = None
    with contextlib.suppress(ol.OploomError):
        specs = _inferred(function, tensors, symbolic)
    sizes = dict(symbols.values())
    if specs is None or not all(isinstance(n, int) or str(n) in sizes for spec in specs for n in spec.shape):
        specs = _inferred(function, tensors, int)
    if any(spec.symbols - sizes.keys() for spec in specs):
        raise ol.OploomError("a size that depends on the data cannot be traced by PyTorch")
    return [
        torch.empty(
            [sizes.get(str(n), n) for n in spec.shape], dtype=getattr(torch, spec.dtype.name), device=_device(tensors)
        )
        for spec in specs
    ]


def _inferred(function: Flat, tensors: Sequence[torch.Tensor], as_dim: Any) -> list[ol.Spec]:
    block, _ = ol.trace_block(function, [ol.Spec(map(as_dim, tensor.shape), _dtype(tensor)) for tensor in tensors])
    return list(map(block.spec, block.results))


def _dtype(tensor: torch.Tensor) -> np.dtype[Any]:
    return ol.Spec((), str(tensor.dtype).removeprefix("torch.")).dtype
