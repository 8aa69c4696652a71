"""A small value that stands for all that an array holds, to tell later whether that has changed."""

import array
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._types import Array, as_array, is_frozen

_LARGEST_COPIED = 256


def contents_reader(value: object) -> Callable[[Any], Hashable] | None:
    """None unless `value` is an array that can change, of NumPy or of another library."""
    if isinstance(value, np.ndarray):
        return None if is_frozen(value) or value.dtype.hasobject else _of_array
    if isinstance(value, bytearray | memoryview | array.array):
        return lambda buffer: _of_array(np.asarray(buffer))
    if hasattr(type(value), "to_numpy"):  # a table, whose columns may be of any kind
        return lambda table: _hash(pickle.dumps(table))
    return _of_tensor if hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic) else None


def _of_tensor(tensor: Any) -> Hashable:
    return _of_array(as_array(tensor.detach() if hasattr(tensor, "detach") else tensor))


def _of_array(given: Array) -> Hashable:
    if given.nbytes <= _LARGEST_COPIED:
        return given.shape, given.dtype, given.tobytes()
    stored = np.asarray(given)[tuple(slice(None if stride else 1) for stride in given.strides)]
    return given.shape, given.dtype, _hash(stored.ravel("K").view(np.uint8).data)


def _hash(data: Any) -> int:
    import xxhash

    return xxhash.xxh3_128_intdigest(data)
