"""Arithmetic on indices, which are numbers or values of the generated code."""

from collections.abc import Sequence

from ._ir import Index, Value


def digits(flat: Value, sizes: Sequence[int]) -> list[Index]:
    """A flat, row-major index as one counter for each size."""
    counters: list[Index] = []
    for position in reversed(range(len(sizes))):
        counters.append(0 if sizes[position] == 1 else flat % sizes[position] if position else flat)
        flat = flat // sizes[position]
    return counters[::-1]


def dot(counters: Sequence[Index], strides: Sequence[int], offset: Index = 0) -> Index:
    for counter, stride in zip(counters, strides, strict=True):
        if stride:
            offset = offset + counter * stride
    return offset
