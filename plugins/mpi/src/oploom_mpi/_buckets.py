"""Averaging many arrays over the ranks in a few large collectives."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import computed_in, is_inexact, part_of

from ._collectives import all_reduce, broadcast

_BUCKET_BYTES = 32 << 20


def averaged(values: Sequence[ol.Var], weight: ol.Var) -> list[ol.Var]:
    """The means over the ranks, by `weight`. A rank with none may hold NaN. What is no float comes from rank 0."""
    results = list(values)
    for dtype, places in _buckets(values):
        members = [xp.reshape(xp.astype(values[place], dtype), (-1,)) for place in places]
        if is_inexact(dtype):
            share = xp.astype(weight, part_of(dtype))
            total = all_reduce(xp.concat([*(xp.where(share > 0, share * x, 0) for x in members), share[None]]))
        else:
            total = broadcast(xp.concat(members))
        start = 0
        for place in places:
            value, stop = values[place], start + int(values[place].size)
            flat = total[start:stop] / total[-1] if is_inexact(dtype) else total[start:stop]
            results[place], start = xp.astype(xp.reshape(flat, value.shape), value.dtype), stop
    return results


def _buckets(values: Sequence[ol.Var]) -> Iterator[tuple[np.dtype[Any], list[int]]]:
    """The places of the values in each bucket, with the dtype that they travel in."""
    by_dtype = defaultdict(list)
    for place, value in enumerate(values):
        by_dtype[computed_in(value)].append(place)
    for dtype, places in by_dtype.items():
        bucket, filled = list[int](), 0
        for place in places:
            nbytes = int(values[place].size) * dtype.itemsize
            if bucket and filled + nbytes > _BUCKET_BYTES:
                yield dtype, bucket
                bucket, filled = [], 0
            bucket.append(place)
            filled += nbytes
        yield dtype, bucket
