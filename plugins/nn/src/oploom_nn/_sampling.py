"""Reading an image between its pixels: `resize` and `grid_sample`. The conventions are PyTorch's."""

import functools
import itertools
import math
import operator
from fractions import Fraction
from typing import Any, Literal

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dtypes import is_float, kind_of

from ._common import Rng, Sample, draw, narrowed, spatial_rank, widened

Mode = Literal["nearest", "linear", "cubic"]
Edges = Literal["zeros", "border", "reflection"]
_CUBIC = -0.75
_MOST_TAPS = 1024  # Each takes several ops.


def _taps(position: ol.Var, mode: Mode) -> list[tuple[ol.Var, ol.Var]]:
    """The pixels, as whole floats, that a position reads, and the weight of each."""
    if mode == "nearest":
        return [(xp.round(position), xp.ones_like(position))]
    left = xp.floor(position)
    t = position - left
    if mode == "linear":
        return [(left, 1 - t), (left + 1, t)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [_CUBIC * (((d - 5) * d + 8) * d - 4) for d in (1 + t, 2 - t)]
    return [(left - 1, far[0]), (left, near[0]), (left + 1, near[1]), (left + 2, far[1])]


def _index(pixel: ol.Var, size: dims.Dim) -> ol.Var:
    """The nearest pixel that exists; the first, for NaN."""
    return xp.astype(xp.where(pixel > 0, xp.minimum(pixel, size - 1), 0), xp.int64)


def _resize_samples(rng: Rng) -> list[Sample]:
    cases = [("nearest", False), ("linear", False), ("linear", True)]
    return [(*draw(rng, (1, 2, 4, 7)), {"size": (9, 3), "mode": mode, "align_corners": flag}) for mode, flag in cases]


def _resize_reference(x: Any, size: Any, mode: Mode, align_corners: bool) -> Any:
    for axis, count in enumerate(size, 2):
        n = x.shape[axis]
        at = np.linspace(0, n - 1, count) if align_corners else (np.arange(count) + 0.5) * n / count - 0.5
        at = np.arange(count) * n // count if mode == "nearest" else at
        x = np.apply_along_axis(functools.partial(np.interp, at, np.arange(n)), axis, x)
    return x


@ol.composite(samples=_resize_samples, reference=_resize_reference)
def resize(
    x: ol.Var,
    *,
    size: dims.Dim | tuple[dims.Dim, ...] | None = None,
    scale: float | tuple[float, ...] | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> ol.Var:
    """`[batch, channels, ...]` at another `size`, or at its size times `scale`, rounded down. No antialiasing."""
    given = scale if size is None else size
    values: Any = given if isinstance(given, tuple) else (given,) * spatial_rank(x)
    if (size is None) == (scale is None) or len(values) != spatial_rank(x):
        raise ValueError("give either size or scale: one value, or one for each axis after the channels")
    if mode != "nearest" and not is_float(x):
        raise ValueError(f"{mode} resizing needs floats, got {x.dtype}")
    for axis, value in enumerate(values, 2):
        n = x.shape[axis]
        above, below = (value, n) if scale is None else _ratio(value)
        count = value if scale is None else n * above // below
        if dims.is_known(count) and count < 1:
            raise ValueError(f"axis {axis} would have the size {count}")
        steps = xp.arange(count)
        if mode == "nearest":
            x = xp.take(x, steps * below // above, axis=axis)
            continue
        position = (
            steps * (n - 1) / dims.maximum(count - 1, 1) if align_corners else (steps + 0.5) * below / above - 0.5
        )
        position = xp.reshape(
            xp.maximum(position, 0) if mode == "linear" else position, (count, *[1] * (x.ndim - axis - 1))
        )
        parts = (
            xp.take(x, xp.reshape(_index(pixel, n), count), axis=axis) * xp.astype(weight, x.dtype)
            for pixel, weight in _taps(position, mode)
        )
        x = functools.reduce(operator.add, parts)
    return x


def _ratio(scale: float) -> tuple[int, int]:
    return Fraction(scale).limit_denominator(1 << 20).as_integer_ratio()


def _inside(position: ol.Var, size: dims.Dim, edges: Edges, align_corners: bool) -> ol.Var:
    if edges == "reflection":
        low, span = (0.0, dims.maximum(size - 1, 1)) if align_corners else (-0.5, size)
        position = low + (span - abs((position - low) % (2 * span) - span))
    return (
        position if edges == "zeros" else xp.where(position <= 0, 0, xp.where(position >= size - 1, size - 1, position))
    )


def _grid_samples(rng: Rng) -> list[Sample]:
    arrays = rng.normal(size=(2, 3, 4, 5)), rng.uniform(-1.3, 1.3, (2, 3, 2, 2))
    return [(*arrays, {"padding_mode": edges, "align_corners": edges == "border"}) for edges in ("zeros", "border")]


def _grid_reference(x: Any, grid: Any, padding_mode: Edges, align_corners: bool) -> Any:
    weights = []
    for n, g in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (g + 1) * (n - 1) / 2 if align_corners else ((g + 1) * n - 1) / 2
        at = np.clip(at, 0, n - 1) if padding_mode == "border" else at
        weights.append(np.maximum(1 - abs(at[..., None] - np.arange(n)), 0))
    return np.einsum("nchw,nijh,nijw->ncij", x, *weights)


@ol.composite(samples=_grid_samples, reference=_grid_reference)
def grid_sample(
    x: ol.Var, grid: ol.Var, *, mode: Mode = "linear", padding_mode: Edges = "zeros", align_corners: bool = False
) -> ol.Var:
    """Read `[batch, channels, ...]` at a grid of `[batch, ..., axes]`: points from -1 to 1, last axis first."""
    rank = spatial_rank(x)
    if grid.ndim != x.ndim or not dims.same(grid.shape[-1], rank) or {kind_of(x), kind_of(grid)} != {"f"}:
        raise ValueError(f"the input and the grid must be floats of one rank, with {rank} coordinates for each point")
    if any(dims.same(size, 0) for size in x.shape[2:]):
        raise ValueError("the input has no pixels to read")
    batch = xp.arange(dims.unify(x.shape[0], grid.shape[0], "the batch sizes"))[(..., *[None] * rank)]
    per_axis = []
    for n, g in zip(x.shape[2:], xp.unstack(widened(grid), axis=-1)[::-1], strict=True):
        position = (g + 1) / 2 * (n - 1) if align_corners else ((g + 1) * n - 1) / 2
        taps = _taps(position if mode == "cubic" else _inside(position, n, padding_mode, align_corners), mode)
        pixels = [_inside(pixel, n, padding_mode, align_corners) if mode == "cubic" else pixel for pixel, _ in taps]
        per_axis.append([(_index(p, n), (p < 0) | (p > n - 1), w) for p, (_, w) in zip(pixels, taps, strict=True)])
    if (count := math.prod(map(len, per_axis))) > _MOST_TAPS:
        raise ValueError(
            f"{mode} sampling over {rank} axes reads {count} pixels a point, and the limit is {_MOST_TAPS}"
        )
    parts, pixels_last = [], xp.moveaxis(x, 1, -1)
    for corner in itertools.product(*per_axis):
        indices, outside, weights = zip(*corner, strict=True)
        values = xp.where(
            functools.reduce(operator.or_, outside)[..., None], 0, xp.gather(pixels_last, [batch, *indices])
        )
        parts.append(values * functools.reduce(operator.mul, weights)[..., None])
    return narrowed(xp.moveaxis(functools.reduce(operator.add, parts), -1, 1), x, grid)
