"""Random draws. Each is a pure function of a key and the element's index, and has the same bits on every device.

A draw that is given no key gets its own: see `oploom.seed`. A key is a uint64 scalar.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import computed_in, is_float, is_integer, limits_of

from ._base import as_dtype, as_shape, as_size, one_axis, operand
from ._elementwise import (
    add,
    astype,
    cos,
    log,
    log1p,
    minimum,
    nextafter,
    random_bits,
    remainder,
    sqrt,
    subtract,
    where,
)
from ._indices._gather import take
from ._indices._sorting import argsort
from ._reductions._reduce import argmax
from ._shapes import arange, broadcast_to, moveaxis, reshape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]

Size = Dim | Sequence[Dim]


def _word(value: Any) -> ol.Var:
    word = operand(np.uint64(value % 2**64) if isinstance(value, int) else value)
    if not is_integer(word) or word.ndim:
        raise ol.OploomError(f"a key or a seed is one integer, got {ol.Spec.of(word)}")
    return astype(word, np.uint64)


def fold_in(key: ol.Operand, data: ol.Operand) -> ol.Var:
    """Another key, unrelated to this one and to those for other integers `data`."""
    return random_bits(~_word(key), _word(data))  # type: ignore[no-any-return]


def key(seed: ol.Operand | None = None) -> ol.Var:
    """The key for an integer seed. With none, a new key for each call, run and loop iteration."""
    return functools.reduce(fold_in, ol.draw_identity() if seed is None else [seed], operand(np.uint64(0)))


_new_key = key


def split(key: ol.Operand, count: Dim = 2) -> ol.Var:
    """So many keys, unrelated to this one and to each other."""
    return random_bits(~_word(key), astype(arange(count), np.uint64) | np.uint64(1 << 62))  # type: ignore[no-any-return]


def bits(shape: Size = (), *, key: ol.Operand | None = None) -> ol.Var:
    """Uniformly random uint64s."""
    if isinstance(key, int) or (isinstance(key, ol.Var) and key.weak):
        raise ol.OploomError("a number is a seed, not a key; pass key=random.key(seed)")
    counters = reshape(astype(arange(dims.size(as_shape(shape))), np.uint64), shape)
    return random_bits(_new_key() if key is None else _word(key), counters)  # type: ignore[no-any-return]


def _float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if not is_float(as_dtype(dtype)):
        raise ol.OploomError(f"this draw needs a floating-point dtype, got {np.dtype(dtype)}")
    return np.dtype(dtype)


def _unit(words: ol.Var, dtype: np.dtype[Any]) -> ol.Var:
    """Floats from 0 up to 1, from as many of the top bits as they can hold exactly."""
    digits: int = limits_of(dtype).nmant + 1
    return astype(astype(words >> (64 - digits), np.int32 if digits < 32 else np.int64), dtype) * 2.0**-digits


def _known(*values: Any) -> bool:
    """Whether parameters have values already, so that they can be checked."""
    for value in (value for value in values if isinstance(value, dims.Symbol) and dims.is_known(value)):
        int(value)  # The trace is then repeated with the number.
    return not any(isinstance(value, ol.Var | dims.Symbol) for value in values)


def uniform(
    shape: Size = (),
    *,
    low: ol.Operand = 0.0,
    high: ol.Operand = 1.0,
    dtype: DTypeLike = np.float32,
    key: ol.Operand | None = None,
) -> ol.Var:
    """Uniform from `low` up to, but not including, `high`."""
    dtype = _float_dtype(dtype)
    if _known(low, high) and np.any(np.asarray(low) > np.asarray(high)):
        raise ol.OploomError(f"the range from {low} up to {high} is empty")
    first, last, wide = astype(low, dtype), astype(high, dtype), computed_in(dtype)
    values = astype(first + (astype(last, wide) - first) * _unit(bits(shape, key=key), dtype), dtype)
    return broadcast_to(minimum(values, nextafter(last, first)), shape)  # rounding could otherwise reach `high`


def normal(
    shape: Size = (),
    *,
    mean: ol.Operand = 0.0,
    std: ol.Operand = 1.0,
    dtype: DTypeLike = np.float32,
    key: ol.Operand | None = None,
) -> ol.Var:
    """Normally distributed, by the Box-Muller transform."""
    if _known(std) and np.any(np.asarray(std) < 0):
        raise ol.OploomError(f"a standard deviation cannot be negative, got {std}")
    dtype, key = _float_dtype(dtype), _new_key() if key is None else key
    wide, first = computed_in(dtype), bits(shape, key=key)
    second = first << 32 if wide == np.float32 else bits(shape, key=fold_in(key, -1))
    standard = sqrt(-2 * log1p(-_unit(first, wide))) * cos(2 * math.pi * _unit(second, wide))
    return broadcast_to(astype(astype(mean, wide) + astype(std, wide) * standard, dtype), shape)


def integers(
    shape: Size = (),
    *,
    low: ol.Operand = 0,
    high: ol.Operand,
    dtype: DTypeLike = np.int64,
    key: ol.Operand | None = None,
) -> ol.Var:
    """Uniform whole numbers from `low` up to, but not including, `high`. The bias is at most `(high - low) / 2**64`."""
    dtype = as_dtype(dtype)
    if not is_integer(dtype) or any(type(end) is not int and not is_integer(operand(end)) for end in (low, high)):
        raise ol.OploomError(f"integers needs whole bounds and an integer dtype, got {low}, {high} and {dtype}")
    are_sizes = all(isinstance(end, dims.Symbol | int) and dims.is_known(end) for end in (low, high))
    if is_checked := are_sizes or _known(low, high):
        ends: list[Any] = [end if are_sizes else np.array(end, object) for end in (low, high)]
        limits, (start, end) = limits_of(dtype), ends
        if not np.all((limits.min <= start) & (start < end) & (end <= limits.max + 1)):
            raise ol.OploomError(f"the range from {low} up to {high} is empty, or does not fit {dtype}")
    first, last = (_word(end) if type(end) is int else astype(end, np.uint64) for end in (low, high))
    words, count = bits(shape, key=key), subtract(last, first)
    # Only known bounds can span all 2**64 values, which wraps round to a count of 0.
    offsets = where(count == 0, words, remainder(words, count)) if is_checked else remainder(words, count)
    return broadcast_to(astype(add(offsets, first), dtype), shape)


def bernoulli(shape: Size = (), *, p: ol.Operand = 0.5, key: ol.Operand | None = None) -> ol.Var:
    """Bools that are true with probability `p`, to within `2**-24`."""
    if _known(p) and not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
        raise ol.OploomError(f"a probability is from 0 to 1, got {p}")
    return broadcast_to(_unit(bits(shape, key=key), np.dtype(np.float32)) < p, shape)


def categorical(
    shape: Size | None = None, *, logits: ol.Operand, axis: int = -1, key: ol.Operand | None = None
) -> ol.Var:
    """Class numbers, with the probabilities `softmax(logits)` along `axis`. The other axes broadcast to the shape."""
    scores = moveaxis(logits, axis, -1)
    shape = (*(scores.shape[:-1] if shape is None else as_shape(shape)), scores.shape[-1])
    gumbel = -log(-log(_unit(bits(shape, key=key), np.dtype(np.float64))))
    return argmax(broadcast_to(astype(scores, np.float64), shape) + gumbel, axis=-1)


def permutation(x: ol.Operand, /, *, axis: int = 0, key: ol.Operand | None = None) -> ol.Var:
    """An array in a random order along an axis. For a count, the numbers below it."""
    if isinstance(x, int | np.integer | dims.Symbol):
        return argsort(bits(as_size(x, "the count"), key=key))
    if not (x := operand(x)).ndim:
        raise ol.OploomError("permutation takes an array or a fixed count; under `jit`, make the count `static`")
    return take(x, argsort(bits(x.shape[one_axis(axis, x.ndim)], key=key)), axis=axis)
