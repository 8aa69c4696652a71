"""Object detection: choosing boxes, and pooling the features inside them."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dims import Dim

from .._common import Node, Optional, choice, converts, floats, last_slices, scalar


@converts("NonMaxSuppression")
def non_max_suppression(
    node: Node, boxes: ol.Var, scores: ol.Var, most: Optional = None, overlap: Optional = None, least: Optional = None
) -> ol.Var:
    """Every class of every image takes its best remaining box at once, until none has any left."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if node.attrs["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    order = xp.argsort(scores, descending=True)
    low, high = (
        xp.take_along_axis(pick(first, second)[:, None], order[..., None], axis=2) for pick in (xp.minimum, xp.maximum)
    )
    area, places = xp.prod(high - low, axis=-1), xp.arange(order.shape[2])
    limit, threshold = (0 if value is None else scalar(value) for value in (most, overlap))

    def take_best(state: Any) -> Any:
        count, left, kept = state
        best = xp.argmax(left, axis=-1, keepdims=True)
        its_low, its_high = (xp.take_along_axis(corner, best[..., None], axis=2) for corner in (low, high))
        shared = xp.prod(xp.maximum(xp.minimum(high, its_high) - xp.maximum(low, its_low), 0), axis=-1)
        ratio = shared / (area + xp.take_along_axis(area, best) - shared)
        return count + 1, left & (places != best) & ~(ratio > threshold), kept | (left & (places == best))

    ranked = xp.take_along_axis(scores, order)
    left = xp.ones_like(ranked, dtype=bool) if least is None else ranked > scalar(least)
    start = np.int64(0), left, xp.zeros_like(left)
    *_, kept = xp.while_loop(lambda state: (state[0] < limit) & xp.any(state[1]), take_best, start)
    image, label, rank = xp.nonzero(kept)
    return xp.stack([image, label, xp.gather(order, [image, label, rank])], axis=1)


@converts("MaxRoiPool")
def max_roi_pool(node: Node, x: ol.Var, rois: ol.Var) -> ol.Var:
    scaled = floats(rois[:, 1:]) * node.attrs["spatial_scale"]
    left, top, right, bottom = last_slices(xp.sign(scaled) * xp.floor(abs(scaled) + 0.5), 4, "the boxes")
    out, filled = xp.take(x, xp.astype(rois[:, 0], np.int64), axis=0), []
    for (start, end), bins in zip([(top, bottom), (left, right)], node.attrs["pooled_shape"], strict=True):
        width = (xp.maximum(end - start + 1, 1) / bins)[:, None, None]
        steps, places = xp.arange(bins, dtype=width.dtype)[:, None], xp.arange(out.shape[2], dtype=width.dtype)
        offsets = places - start[:, None, None]
        inside = (offsets >= xp.floor(steps * width)) & (offsets < xp.ceil((steps + 1) * width))
        lines = xp.moveaxis(out, 2, -1)[..., None, :]
        out = xp.max(xp.where(inside[:, None, None], lines, -np.inf), axis=-1)
        filled.append(xp.any(inside, axis=-1))
    return xp.where(filled[0][:, None, :, None] & filled[1][:, None, None, :], out, 0)


@converts("RoiAlign")
def roi_align(node: Node, x: ol.Var, rois: ol.Var, images: ol.Var) -> ol.Var:
    modes = ("half_pixel", "output_half_pixel")
    aligned = choice(node, "coordinate_transformation_mode", modes, "output_half_pixel") == "half_pixel"
    left, top, right, bottom = last_slices(floats(rois) * node.attrs["spatial_scale"] - 0.5 * aligned, 4, "the boxes")
    rows, down = _samples(node, top, bottom, node.attrs["output_height"], x.shape[2], aligned)
    columns, across = _samples(node, left, right, node.attrs["output_width"], x.shape[3], aligned)
    indices = [images[:, None, None, None, None], rows[:, :, None, :, None], columns[:, None, :, None, :]]
    terms = (
        xp.gather(xp.moveaxis(x, 1, -1), indices) * (down[:, :, None, :, None] * across[:, None, :, None, :])[..., None]
    )
    pool = xp.sum if choice(node, "mode", ("avg", "max")) == "avg" else xp.max
    return xp.astype(xp.moveaxis(pool(terms, axis=(3, 4)), -1, 1), x.dtype)


def _samples(node: Node, start: ol.Var, end: ol.Var, bins: int, size: Dim, aligned: bool) -> tuple[ol.Var, ol.Var]:
    """Along one axis, the pixels that each bin of each box reads and their weights, as `[boxes, bins, taps]`."""
    width = ((end - start if aligned else xp.maximum(end - start, 1)) / bins)[:, None, None]
    ratio = node.attrs["sampling_ratio"]
    counts = xp.full_like(width, ratio) if ratio > 0 else xp.maximum(xp.ceil(width), 1)
    most = ratio if ratio > 0 else node.size(xp.max(xp.pad(xp.reshape(counts, -1), 1, constant_values=1)))
    steps = xp.arange(most, dtype=width.dtype)
    within = (xp.minimum(steps, counts - 1) + 0.5) / counts  # a box with fewer samples repeats its last
    position = start[:, None, None] + width * (xp.arange(bins, dtype=width.dtype)[:, None] + within)
    share = xp.astype((position >= -1) & (position <= size), width.dtype)
    share = share * (steps < counts) / counts if node.attrs["mode"] == "avg" else share
    position = xp.clip(position, 0, size - 1)
    before = xp.floor(position)
    pixels = xp.astype(xp.concat([before, xp.minimum(before + 1, size - 1)], axis=2), np.int64)
    return pixels, xp.concat([(1 - (position - before)) * share, (position - before) * share], axis=2)
