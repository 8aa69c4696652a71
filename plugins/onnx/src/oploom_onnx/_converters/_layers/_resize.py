"""Resize and Upsample, one axis at a time, and GridSample."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import kind_of

from .._common import Node, Optional, along, choice, converts, floats, one_axis, replaced, vector

_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners")
_ROUNDINGS: dict[str, Callable[[ol.Var], ol.Var]] = {
    "round_prefer_floor": lambda position: xp.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: xp.floor(position + 0.5),
    "floor": xp.floor,
    "ceil": xp.ceil,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Dim
    count: Dim
    scale: ol.Var
    crop: tuple[ol.Var, ol.Var] | None


@converts("Resize", "Upsample")
def resize(node: Node, x: ol.Var, *given: Optional) -> ol.Var:
    if node.opset < 11:
        given = (None, given[0] if given else xp.asarray(node.attrs["scales"], dtype=np.float32))
    roi, scales, sizes = (None if v is None or dims.same(v.size, 0) else v for v in (*given, None, None)[:3])
    axes = [one_axis(axis, x.ndim) for axis in node.attrs.get("axes") or range(x.ndim)]
    transform = choice(
        node, "coordinate_transformation_mode", (*_TRANSFORMS, "asymmetric", "tf_crop_and_resize"), "asymmetric"
    )
    roi = xp.astype(roi, np.float32) if roi is not None and transform == "tf_crop_and_resize" else None
    scales, counts = _targets(node, [x.shape[axis] for axis in axes], scales, sizes)
    mode = choice(node, "mode", ("nearest", "linear", "bilinear", "cubic"))
    out, outside = x if mode == "nearest" else floats(x), []
    for i, index in enumerate(axes):
        axis = _Axis(index, x.shape[index], counts[i], scales[i], None if roi is None else (roi[i], roi[len(axes) + i]))
        (scale,) = node.elements(axis.scale)
        if (
            roi is None
            and dims.same(axis.size, axis.count)
            and (sizes is not None or (isinstance(scale, float | int) and scale == 1))
        ):
            continue
        if mode == "nearest" and (times := _repeats(node, scale, transform)):
            out = xp.repeat(out, times, axis=index)
            continue
        position = _positions(axis, transform, np.dtype(np.float32 if mode == "nearest" else np.float64))
        out = _nearest(node, out, axis, position) if mode == "nearest" else _blended(node, out, axis, position, mode)
        outside += [along((position < 0) | (position > axis.size - 1), index, x.ndim)] * (roi is not None)
    out = xp.astype(xp.round(out) if kind_of(out) != kind_of(x) else out, x.dtype)
    if outside:
        out = xp.where(functools.reduce(operator.or_, outside), x.dtype.type(node.attrs["extrapolation_value"]), out)
    return out


def _targets(node: Node, lengths: list[Dim], scales: Optional, sizes: Optional) -> tuple[ol.Var, list[Dim]]:
    """Each axis's scale and new size."""
    before = xp.astype(vector(lengths), np.float32)
    if sizes is None:
        if scales is None:
            raise ValueError("it needs scales or sizes")
        return scales, node.sizes(xp.floor(before * scales))
    scales = xp.astype(sizes, np.float32) / before
    policy = choice(node, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch")
    if policy == "stretch":
        return scales, node.sizes(sizes)
    scales = xp.broadcast_to((xp.min if policy == "not_larger" else xp.max)(scales), len(lengths))
    return scales, node.sizes(xp.floor(before * scales + 0.5))


def _repeats(node: Node, scale: Any, transform: str) -> int:
    """The whole number of times that each pixel is repeated, if that is all that happens, and else 0."""
    rounding = node.attrs.get("nearest_mode", "floor")
    plain = (transform, rounding) == ("asymmetric", "floor") or (transform == "half_pixel" and "round" in rounding)
    return int(scale) if plain and isinstance(scale, float | int) and scale >= 1 and scale % 1 == 0 else 0


def _positions(axis: _Axis, transform: str, dtype: np.dtype[Any]) -> ol.Var:
    """Where in the input each output pixel lies."""
    steps, scale = xp.arange(axis.count, dtype=dtype), xp.astype(axis.scale, dtype)
    last, gaps = axis.size - 1, dims.maximum(axis.count - 1, 1)
    single = xp.asarray(axis.count) == 1
    if axis.crop is not None:
        start, end = axis.crop
        return xp.where(single, (start + end) * last / 2, start * last + steps * (end - start) * last / gaps)
    centred = (steps + 0.5) / scale - 0.5
    match transform:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + (axis.size - axis.count / scale) / 2
        case "pytorch_half_pixel":
            return xp.where(single, 0, centred)
        case "tf_half_pixel_for_nn":
            return (steps + 0.5) / scale
        case "asymmetric":
            return steps / scale
    return steps * last / gaps


def _pixels(x: ol.Var, axis: _Axis, places: ol.Var) -> ol.Var:
    return xp.take(x, xp.clip(xp.astype(places, np.int64), 0, axis.size - 1), axis=axis.index)


def _nearest(node: Node, x: ol.Var, axis: _Axis, position: ol.Var) -> ol.Var:
    if node.opset < 11:
        return _pixels(x, axis, xp.where(axis.scale < 1, xp.ceil(position), xp.floor(position)))
    return _pixels(x, axis, _ROUNDINGS[choice(node, "nearest_mode", list(_ROUNDINGS))](position))


def _blended(node: Node, x: ol.Var, axis: _Axis, position: ol.Var, mode: str) -> ol.Var:
    """A weighted sum of the pixels near each position. To antialias, the filter widens as the image shrinks."""
    antialias, radius = node.attrs.get("antialias"), 2 if mode == "cubic" else 1
    narrowing = xp.minimum(axis.scale, 1) if antialias else xp.ones_like(axis.scale)
    reach = node.size(xp.ceil(radius / narrowing))
    places = xp.floor(position)[:, None] + xp.astype(xp.arange(2 * reach) + (1 - reach), position.dtype)
    distance = abs(places - position[:, None]) * narrowing
    weights = _cubic(distance, node.attrs["cubic_coeff_a"]) if mode == "cubic" else xp.maximum(1 - distance, 0)
    if node.attrs.get("exclude_outside"):
        weights = xp.where((places < 0) | (places >= axis.size), 0, weights)
    weights = xp.astype(weights / xp.sum(weights, axis=1, keepdims=True), x.dtype)
    if antialias:
        shape = [*replaced([1] * x.ndim, axis.index, axis.count)]
        shape.insert(axis.index + 1, 2 * reach)
        return xp.sum(_pixels(x, axis, places) * xp.reshape(weights, shape), axis=axis.index + 1)
    taps = (_pixels(x, axis, places[:, k]) * along(weights[:, k], axis.index, x.ndim) for k in range(2 * radius))
    return functools.reduce(operator.add, taps)


def _cubic(d: ol.Var, a: float) -> ol.Var:
    return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, xp.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


@converts("GridSample")
def grid_sample(node: Node, x: ol.Var, grid: ol.Var) -> ol.Var:
    how = {"padding_mode": node.attrs["padding_mode"], "align_corners": bool(node.attrs["align_corners"])}
    return xp.astype(nn.grid_sample(floats(x), grid, mode=node.attrs["mode"].removeprefix("bi"), **how), x.dtype)
