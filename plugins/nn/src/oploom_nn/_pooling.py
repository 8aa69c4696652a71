"""Pooling over the axes after `[batch, channels]`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dtypes import extremes

from ._common import Ints, Rng, Sample, draw, narrowed, per_axis, spatial_rank, widened


@ol.composite(
    grad=lambda x, out_grad: xp.where(
        xp.arange(x.shape[-1]) == xp.argmax(x, axis=-1, keepdims=True), out_grad[..., None], 0
    ),
    samples=lambda rng: [tuple(draw(rng, (3, 4, 5)))],
    reference=lambda x: x.max(-1),
)
def first_max(x: ol.Var) -> ol.Var:
    """The largest along the last axis, with all of the gradient going to the first of any ties."""
    return xp.max(x, axis=-1)


def _windows(
    x: ol.Var, size: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool, fills: Sequence[float]
) -> ol.Var:
    """Each window, flattened into a last axis. `fills` are for the padding, and for what `ceil_mode` adds to it."""
    rank = spatial_rank(x)
    sizes, strides = per_axis("size", size, rank), per_axis("stride", size if stride is None else stride, rank)
    pads, dilations = per_axis("padding", padding, rank, 0), per_axis("dilation", dilation, rank)
    extras: list[dims.Dim] = []
    for n, k, step, pad, gap in zip(x.shape[2:], sizes, strides, pads, dilations, strict=True):
        span = (k - 1) * gap + 1
        if 2 * pad > span:
            raise ValueError(f"the padding can be at most half of the window, got {pad} for a window of {span}")
        # A last, partial window counts only if it starts before the trailing padding.
        last = dims.minimum(-((span - n - 2 * pad) // step), (n + pad - 1) // step)
        extras.append(dims.maximum(last * step + span - n - 2 * pad, 0) if ceil_mode else 0)
    x = xp.pad(x, [(0, 0), (0, 0), *zip(pads, pads, strict=True)], constant_values=fills[0])
    x = xp.pad(x, [(0, 0), (0, 0), *((0, extra) for extra in extras)], constant_values=fills[1])
    windows = xp.windows(x, axes=tuple(range(2, x.ndim)), sizes=sizes, steps=strides, dilations=dilations)
    return xp.reshape(windows, (*windows.shape[: x.ndim], math.prod(sizes)))


def _pool_samples(rng: Rng) -> list[Sample]:
    return [
        (*draw(rng, (2, 3, 4, 6)), {"size": 2}),
        (*draw(rng, (1, 2, 8)), {"size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ]


def _by_axis(combine: Callable[..., Any], x: Any, ranges: Callable[[int], Any]) -> Any:
    for axis in range(2, x.ndim):
        x = np.stack([combine(x.take(range(*ends), axis), axis) for ends in ranges(x.shape[axis])], axis)
    return x


def _pool_reference(
    combine: Callable[..., Any],
    fill: float,
    x: Any,
    size: int,
    stride: int = 0,
    padding: int = 0,
    ceil_mode: bool = False,
) -> Any:
    x, step = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2), constant_values=fill), stride or size
    return _by_axis(
        combine, x, lambda n: [(a, min(a + size, n)) for a in range(0, n - size + (step if ceil_mode else 1), step)]
    )


@ol.composite(samples=_pool_samples, reference=functools.partial(_pool_reference, np.max, -np.inf))
def max_pool(
    x: ol.Var, *, size: Ints, stride: Ints | None = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False
) -> ol.Var:
    """The largest in each window. The stride defaults to the size, and the first of any ties gets the gradient."""
    return first_max(_windows(x, size, stride, padding, dilation, ceil_mode, [extremes(x)[0]] * 2))


@ol.composite(samples=_pool_samples, reference=functools.partial(_pool_reference, np.mean, 0))
def avg_pool(
    x: ol.Var,
    *,
    size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> ol.Var:
    """The mean of each window. The stride defaults to the size."""
    windows = _windows(x, size, stride, padding, 1, ceil_mode, [0, 0])
    if count_include_pad and not ceil_mode:
        return xp.mean(windows, axis=-1)
    ones = xp.ones((1, 1, *x.shape[2:]), dtype=widened(x).dtype)
    counts = xp.sum(_windows(ones, size, stride, padding, 1, ceil_mode, [count_include_pad, 0]), axis=-1)
    return narrowed(xp.sum(widened(windows), axis=-1) / counts, x)


def _bins(x: ol.Var, axis: int, count: int) -> tuple[ol.Var, ol.Var | None]:
    """The elements of each of `count` bins, in a new last axis, and which are real if the bins differ in length."""
    if dims.same(n := x.shape[axis], 0):
        raise ValueError(f"axis {axis} is empty, so there is nothing to pool")
    if dims.is_known(rest := n % count) and rest == 0:
        return xp.moveaxis(
            xp.reshape(x, (*x.shape[:axis], count, n // count, *x.shape[axis + 1 :])), axis + 1, -1
        ), None
    bins = xp.arange(count)[:, None]
    index, end = bins * n // count + xp.arange(n // count + 2), -(-(bins + 1) * n // count)
    real = xp.reshape(index < end, (count, *[1] * (x.ndim - axis - 1), index.shape[1]))
    return xp.moveaxis(xp.take(x, xp.minimum(index, end - 1), axis=axis), axis + 1, -1), real


def _adaptive(combine: Callable[..., Any]) -> dict[str, Any]:
    def reference(x: Any, size: int) -> Any:
        return _by_axis(combine, x, lambda n: [(i * n // size, math.ceil((i + 1) * n / size)) for i in range(size)])

    return {"samples": lambda rng: [(*draw(rng, (2, 2, 6, 7)), {"size": n}) for n in (1, 3)], "reference": reference}


@ol.composite(**_adaptive(np.mean))
def adaptive_avg_pool(x: ol.Var, *, size: Ints) -> ol.Var:
    """The mean of each of `size` bins along each axis. A size of 1 is global pooling."""
    for axis, count in enumerate(per_axis("size", size, spatial_rank(x)), 2):
        if count == 1:
            x = xp.mean(x, axis=axis, keepdims=True)
            continue
        bins, real = _bins(x, axis, count)
        if real is None:
            x = xp.mean(bins, axis=-1)
        else:
            totals = xp.sum(xp.where(real, widened(bins), 0), axis=-1)
            x = narrowed(totals / xp.sum(real, axis=-1, dtype=totals.dtype), x)
    return x


@ol.composite(**_adaptive(np.max))
def adaptive_max_pool(x: ol.Var, *, size: Ints) -> ol.Var:
    """The largest in each of `size` bins along each axis. The first of any ties gets the gradient."""
    for axis, count in reversed(list(enumerate(per_axis("size", size, spatial_rank(x)), 2))):
        x = first_max(_bins(x, axis, count)[0])
    return x
