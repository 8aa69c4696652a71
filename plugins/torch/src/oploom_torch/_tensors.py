"""Running on tensors, and inferring shapes for fake ones."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import oploom as ol

from ._derivatives import Flat


def run(compiled: Flat, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Both directions share memory."""
    for tensor in tensors:
        _dtype(tensor)
        if tensor.device.type != "cpu":
            raise ol.OploomError(f"oploom's custom ops take CPU tensors, got one on {tensor.device}")
    return list(map(torch.from_numpy, compiled(*(tensor.numpy(force=True) for tensor in tensors))))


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
        torch.empty([sizes.get(str(n), n) for n in spec.shape], dtype=getattr(torch, spec.dtype.name)) for spec in specs
    ]


def _inferred(function: Flat, tensors: Sequence[torch.Tensor], as_dim: Any) -> list[ol.Spec]:
    block, _ = ol.trace_block(function, [ol.Spec(map(as_dim, tensor.shape), _dtype(tensor)) for tensor in tensors])
    return list(map(block.spec, block.results))


def _dtype(tensor: torch.Tensor) -> np.dtype[Any]:
    return ol.Spec((), str(tensor.dtype).removeprefix("torch.")).dtype
