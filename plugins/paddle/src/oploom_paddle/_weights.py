"""The .pdiparams file: a record for each persistable tensor, in the order of their names, which it does not hold."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import oploom as ol

from . import _proto


def views(data: bytes | bytearray, declared: Mapping[str, Any]) -> dict[str, ol.Array]:
    """Each tensor as a view of `data`, checked against the description that the program has of it."""
    position, found = 0, {}

    def take(count: int) -> memoryview:
        nonlocal position
        if count > len(data) - position:
            raise ol.OploomError(f"it ends before {name!r} does: it is truncated, or belongs to another model")
        position += count
        return memoryview(data)[position - count : position]

    def number(width: int) -> int:
        return int.from_bytes(take(width), "little")

    def check_version() -> None:
        if number(4) != 0:
            raise ol.OploomError("it is damaged, or is not an inference model's weights as Paddle writes them")

    for name, wanted in sorted(declared.items()):
        check_version()
        for _ in range(number(8)):  # levels of sequence offsets, each of which takes 8 bytes or more
            take(number(8))
        check_version()
        tensor = _proto.parse("Tensor", bytes(take(number(4))))
        dtype, shape = _proto.dtype_of(tensor.dtype), list(tensor.dims)
        if (tensor.dtype, shape) != (wanted.dtype, list(wanted.dims)) or min(shape, default=0) < 0:
            raise ol.OploomError(
                f"it holds {dtype}{shape} where the program has {name!r}, "
                f"{_proto.dtype_of(wanted.dtype)}{list(wanted.dims)}: it is damaged, or belongs to another model"
            )
        found[name] = np.frombuffer(take(math.prod(shape) * dtype.itemsize), dtype.newbyteorder("<")).reshape(shape)
    if position != len(data):
        raise ol.OploomError("it holds more than the program's weights: it is damaged, or belongs to another model")
    return found
