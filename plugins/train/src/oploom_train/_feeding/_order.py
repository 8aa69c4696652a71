"""Shuffling that takes no memory. A checkpoint holds a place in this order, so it must never change."""

import hashlib
import math

import numpy as np

import oploom as ol

_ROUNDS = 4


def permuted(places: ol.Array, count: int, key: str) -> ol.Array:
    """Where the permutation of `range(count)` that `key` names sends each of `places`.

    It is a Feistel network on a grid just large enough. What lands past `count` goes through it again.
    """
    width = math.isqrt(count - 1) + 1
    height = -(-count // width)
    keys = np.frombuffer(hashlib.shake_128(key.encode()).digest(16 * _ROUNDS), "<u8").reshape(-1, 2)
    values, pending = places.astype(np.uint64), np.arange(len(places))
    while len(pending):
        row, column = np.divmod(values[pending], width)
        for first, second in keys:
            row = (row + _mixed(column + first) % height) % height
            column = (column + _mixed(row + second) % width) % width
        values[pending] = row * width + column
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)


def _mixed(words: ol.Array) -> ol.Array:
    """SplitMix64's finaliser."""
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return np.asarray(words ^ words >> 31)
