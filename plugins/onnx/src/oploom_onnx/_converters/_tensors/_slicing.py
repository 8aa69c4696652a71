"""Slice and Pad, whose bounds may be numbers, dimensions or data."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim
from oploom_math.folding import Arithmetic, Runtime

from .._common import ENDLESS, Node, Optional, choice, converts, cropped, one_axis, region, scalar


@converts("Slice")
def slice_(
    node: Node, x: ol.Var, starts: Optional = None, ends: Optional = None, axes: Optional = None, steps: Optional = None
) -> ol.Var:
    if starts is None or ends is None:
        starts, ends = (xp.asarray(node.attrs[name], dtype=np.int64) for name in ("starts", "ends"))
    bounds = list(zip(node.elements(starts), node.elements(ends), strict=True))
    listed = [one_axis(axis, x.ndim) for axis in node.ints("axes", axes) or range(len(bounds))]
    ranges: list[tuple[Dim, Dim, int]] = [(0, size, 1) for size in x.shape]
    flipped = []
    for i, (axis, step) in enumerate(zip(listed, node.ints("steps", steps) or [1] * len(bounds), strict=True)):
        if not step:
            raise ValueError("a step cannot be 0")
        step = max(min(step, ENDLESS), -ENDLESS)
        if any(isinstance(bound, Runtime) for bound in bounds[i]):
            x = xp.take(x, _indices(node, x.shape[axis], starts[i], ends[i], step), axis=axis)
            ranges[axis] = (0, x.shape[axis], 1)
        else:
            ranges[axis] = _range(node.scope.folder.arithmetic, x.shape[axis], *bounds[i], step)
            flipped += [axis] * (step < 0)
    return region(xp.flip(x, axis=flipped), *zip(*ranges, strict=True)) if ranges else x


def _range(facts: Arithmetic, size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim, int]:
    """Start, count and step. With a negative step, the start counts along the flipped axis."""

    def position(bound: Dim) -> Dim:
        if isinstance(bound, int) and isinstance(size, dims.Symbol) and abs(bound) >= ENDLESS:
            return size if (bound > 0) == (step > 0) else 0
        bound = bound + facts.less(bound, 0) * size
        return facts.maximum(bound if step > 0 else size - 1 - bound, 0)

    first, stop = position(start), facts.minimum(position(end), size)
    first = first if step > 0 else facts.minimum(first, facts.maximum(size - 1, 0))
    extent = facts.maximum(stop - first, 0)
    if step > 0 and isinstance(start, int) and start < 0 and dims.same(stop, size):
        extent = facts.minimum(-start, size) if start > -ENDLESS else extent
    return facts.minimum(first, size), (extent + abs(step) - 1) // abs(step), abs(step)


def _indices(node: Node, size: Dim, start: ol.Var, end: ol.Var, step: int) -> ol.Var:
    (a,), (b,) = node.elements(start), node.elements(end)
    start, end = (xp.astype(bound, np.int64) for bound in (start, end))
    # A loop may need one size for x[i:i+k]. Such a slice is then out of range where ONNX would cut it short:
    # past the end, or with bounds of different signs.
    steady = node.scope.in_loop and isinstance(a, Runtime) and isinstance(b, Runtime) and a.source == b.source
    if steady and (b.offset - a.offset == 1 or not node.guess()):
        first = xp.where((start < 0) == (end < 0), start, size)
        return first + xp.arange(0, b.offset - a.offset, step)
    start, end = (xp.where(bound < 0, bound + size, bound) for bound in (start, end))
    last = size if step > 0 else size - 1
    start, end = xp.clip(start, 0, last), xp.clip(end, 0 if step > 0 else -1, last)
    return start + step * xp.arange(node.size(xp.maximum(-((start - end) // step), 0)))


@converts("Pad")
def pad(node: Node, x: ol.Var, pads: Optional = None, value: Optional = None, axes: Optional = None) -> ol.Var:
    """Negative widths cut."""
    pads = xp.asarray(node.attrs["pads"], dtype=np.int64) if pads is None else pads
    listed = [one_axis(axis, x.ndim) for axis in node.ints("axes", axes) or range(x.ndim)]

    def pairs(widths: list[Any]) -> list[tuple[Any, Any]]:
        given = dict(zip(listed, zip(widths[: len(listed)], widths[len(listed) :], strict=True), strict=True))
        return [given.get(axis, (0, 0)) for axis in range(x.ndim)]

    added, cut = pairs(node.sizes(xp.maximum(pads, 0))), pairs(node.sizes(xp.maximum(-pads, 0)))
    if (mode := choice(node, "mode", ("constant", "reflect", "edge", "wrap"))) != "constant":
        out = xp.pad(cropped(x, cut), added, mode)  # type: ignore[arg-type]
    elif value is None or dims.same(value.size, 0):
        out = cropped(xp.pad(x, added, constant_values=x.dtype.type(node.attrs.get("value", 0)).item()), cut)
    elif (fill := node.known(value)) is not None:
        out = cropped(xp.pad(x, added, constant_values=fill.item()), cut)
    else:
        out = cropped(xp.where(xp.pad(xp.ones_like(x, dtype=bool), added), xp.pad(x, added), scalar(value)), cut)
    if any(isinstance(width, Runtime) for width in node.elements(pads)):
        return out
    return xp.reshape(out, [n + a + b for n, (a, b) in zip(x.shape, pairs(node.elements(pads)), strict=True)])
