"""The primitive `random_bits`: the block cipher Threefry-2x32 with 20 rounds, as a counter-based generator."""

from typing import Any

import numpy as np

import oploom as ol

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _rule(key: ol.Spec, counter: ol.Spec) -> ol.Spec:
    if key.dtype != np.uint64 or counter.dtype != np.uint64:
        raise ValueError("the key and the counter must be uint64")
    return ol.Spec(ol.dims.broadcast_shapes(key.shape, counter.shape), np.uint64)


# The cipher's published known answers, with the first word of each pair in the low half.
_KEYS = np.array([0, 2**64 - 1, 0x03707344_13198A2E], np.uint64)
_COUNTERS = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], np.uint64)
_ANSWERS = np.array([0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C], np.uint64)


@ol.kernel(
    _rule,
    grad=ol.EmptyGradOpMaker,
    vmap="elementwise",
    samples=lambda rng: [(_KEYS, _COUNTERS)],
    reference=lambda *_: _ANSWERS,
)
def random_bits(key: ol.Array, counter: ol.Array) -> Any:
    """64 random bits for each pair of a uint64 key and counter."""
    halves: list[Any] = [half.astype(np.uint32) for word in (key, counter) for half in (word, word >> 32)]
    low, high, a, b = halves
    keys = [low, high, low ^ high ^ _PARITY]
    a, b = a + low, b + high
    for done in range(1, 21):
        rotation = _ROTATIONS[(done - 1) % 8]
        a = a + b
        b = (b << rotation | b >> (32 - rotation)) ^ a
        if done % 4 == 0:
            a, b = a + keys[done // 4 % 3], b + keys[(done // 4 + 1) % 3] + done // 4
    return a.astype(np.uint64) | b.astype(np.uint64) << 32
