"""The distinct elements of an array, in rising order. Their number depends on the data, and each NaN counts alone."""

from typing import NamedTuple

import numpy as np

import oploom as ol

from .._base import operand
from .._reductions import cumulative_sum
from .._shapes import arange, concat, full, reshape, zeros_like
from ._gather import scatter, take
from ._repeating import roll
from ._searching import nonzero
from ._sorting import argsort


class UniqueAll(NamedTuple):
    values: ol.Var
    indices: ol.Var
    inverse_indices: ol.Var
    counts: ol.Var


class UniqueCounts(NamedTuple):
    values: ol.Var
    counts: ol.Var


class UniqueInverse(NamedTuple):
    values: ol.Var
    inverse_indices: ol.Var


def unique_all(x: ol.Operand, /) -> UniqueAll:
    """The distinct values, where each first occurs, each element's place among them, and how often each occurs."""
    x = operand(x)
    line = reshape(x, -1)
    order = argsort(line)
    rising = take(line, order)
    first = (rising != roll(rising, 1)) | (arange(x.size) == 0)
    inverse = scatter(zeros_like(order), [order], cumulative_sum(first) - 1, mode="set")
    (starts,) = nonzero(first)
    indices, ends = take(order, starts), concat([starts, full(1, x.size, dtype=np.int64)])[1:]
    return UniqueAll(take(line, indices), indices, reshape(inverse, x.shape), reshape(ends, starts.shape) - starts)


def unique_counts(x: ol.Operand, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: ol.Operand, /) -> UniqueInverse:
    """The distinct values, and each element's place among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ol.Operand, /) -> ol.Var:
    """The distinct values."""
    return unique_all(x).values
