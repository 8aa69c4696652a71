"""Pools."""

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom import dims
from oploom.dtypes import extremes

from .._common import Node, Optional, converts, floats
from ._windows import Window


@converts("MaxPool")
def max_pool(node: Node, x: ol.Var) -> list[ol.Var]:
    window = Window(node, node.attrs["kernel_shape"])
    padded = window.padded(x, extremes(x.dtype)[0])
    out = window.fitted(nn.max_pool(padded, size=window.sizes, stride=window.strides, dilation=window.dilations), x)
    if not node.wants(1):
        return [out]
    order = [0, 1, *range(2, x.ndim)[:: -1 if node.attrs["storage_order"] else 1]]
    places = window.views(xp.permute_dims(xp.reshape(xp.arange(x.size), [x.shape[a] for a in order]), order), -1)
    views = window.views(x, extremes(x.dtype)[0])
    first = xp.argmax((places >= 0) & ((views == out[..., None]) | xp.isnan(views)), axis=-1, keepdims=True)
    return [out, xp.take_along_axis(places, first)[..., 0]]


@converts("AveragePool")
def average_pool(node: Node, x: ol.Var) -> ol.Var:
    window, lengths = Window(node, node.attrs["kernel_shape"]), x.shape[2:]
    with_pads = node.attrs["count_include_pad"]
    uncounted = window.overhang(lengths) + ([] if with_pads else window.padding(lengths))
    if set(window.dilations) == {1} and all(dims.same(widths, (0, 0)) for widths in uncounted):
        return window.fitted(nn.avg_pool(window.padded(x), size=window.sizes, stride=window.strides), x)
    wide = floats(x)
    counts = xp.sum(window.views(xp.ones((1, 1, *lengths), dtype=wide.dtype), with_pads, 0), axis=-1)
    return xp.astype(xp.sum(window.views(wide), axis=-1) / counts, x.dtype)


@converts("LpPool")
def lp_pool(node: Node, x: ol.Var) -> ol.Var:
    return xp.linalg.vector_norm(Window(node, node.attrs["kernel_shape"]).views(x), axis=-1, ord=node.attrs["p"])


@converts("GlobalAveragePool")
def global_average_pool(node: Node, x: ol.Var) -> ol.Var:
    return xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@converts("GlobalMaxPool")
def global_max_pool(node: Node, x: ol.Var) -> ol.Var:
    return nn.adaptive_max_pool(x, size=1) if x.ndim > 2 else x


@converts("GlobalLpPool")
def global_lp_pool(node: Node, x: ol.Var) -> ol.Var:
    return xp.linalg.vector_norm(x, axis=tuple(range(2, x.ndim)), keepdims=True, ord=node.attrs["p"])


@converts("MaxUnpool")
def max_unpool(node: Node, x: ol.Var, indices: ol.Var, output_shape: Optional = None) -> ol.Var:
    window = Window(node, node.attrs["kernel_shape"])
    geometry = zip(x.shape[2:], window.strides, window.sizes, window.pads, strict=True)
    shape = [*x.shape[:2], *((n - 1) * stride + size - sum(pads) for n, stride, size, pads in geometry)]
    shape = shape if output_shape is None else node.sizes(output_shape)
    flat = xp.scatter(xp.zeros(dims.size(shape), dtype=x.dtype), [xp.astype(indices, np.uint64)], x, mode="set")
    return xp.reshape(flat, shape)
