"""Convolutions."""

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom import dims
from oploom.dims import Dim

from .._common import Node, Optional, along, converts, cropped
from ._windows import Window


@converts("Conv")
def conv(node: Node, x: ol.Var, weight: ol.Var, bias: Optional = None) -> ol.Var:
    window = Window(node, weight.shape[2:])
    padded, padding = (window.padded(x), "valid") if window.is_same else (x, tuple(window.pads))
    how = {"stride": window.strides, "padding": padding, "dilation": window.dilations, "groups": node.attrs["group"]}
    return window.fitted(nn.conv(padded, weight, bias, **how), x)


@converts("ConvTranspose")
def conv_transpose(node: Node, x: ol.Var, weight: ol.Var, bias: Optional = None) -> ol.Var:
    window = Window(node, weight.shape[2:])
    extras = tuple(node.attrs.get("output_padding") or [0] * len(window.sizes))
    how = {"stride": window.strides, "dilation": window.dilations, "groups": node.attrs["group"]}
    full = nn.conv_transpose(x, weight, output_padding=extras, **how)
    wanted = node.attrs.get("output_shape", [])[-len(extras) :]
    if not wanted and window.is_same:
        wanted = [n * stride for n, stride in zip(x.shape[2:], window.strides, strict=True)]
    cuts: list[tuple[Dim, Dim]] = list(window.pads)
    if wanted:
        excess = [n - size for n, size in zip(full.shape[2:], wanted, strict=True)]
        full = xp.pad(full, [(0, 0), (0, 0), *((0, dims.maximum(-total, 0)) for total in excess)])
        cuts = [window.halves(dims.maximum(total, 0)) for total in excess]
    out = cropped(full, cuts)
    return out if bias is None else out + along(bias, 1, out.ndim)


@converts("Col2Im")
def col2im(node: Node, x: ol.Var, image_shape: ol.Var, block_shape: ol.Var) -> ol.Var:
    window, image = Window(node, node.constant(block_shape).tolist()), node.sizes(image_shape)
    rank, channels = len(image), x.shape[1] // dims.size(window.sizes)
    blocks = xp.reshape(x, (x.shape[0], channels, *window.sizes, *window.counts(image)))
    out = xp.fold(
        xp.moveaxis(blocks, range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)),
        axes=tuple(range(2, 2 + rank)),
        lengths=tuple(n + sum(pads) for n, pads in zip(image, window.pads, strict=True)),
        steps=window.strides,
        dilations=window.dilations,
    )
    return cropped(out, window.pads)


@converts("DeformConv")
def deform_conv(
    node: Node, x: ol.Var, weight: ol.Var, offset: ol.Var, bias: Optional = None, mask: Optional = None
) -> ol.Var:
    """Each tap of each window is sampled at its own place, and the samples then meet the weights in one product."""
    window, groups, sets = Window(node, weight.shape[2:]), node.attrs["group"], node.attrs["offset_group"]
    (n, channels, *lengths), counts, taps = x.shape, offset.shape[2:], dims.size(window.sizes)
    rank, points = len(lengths), dims.size(counts)
    shifts = xp.unstack(xp.reshape(offset, (n * sets, taps, rank, *counts)), axis=2)
    coordinates = []
    for axis, size in enumerate(window.sizes):
        within = xp.arange(taps) // dims.size(window.sizes[axis + 1 :]) % size
        starts = along(xp.arange(counts[axis]) * window.strides[axis] - window.pads[axis][0], axis + 1, rank + 1)
        places = xp.astype(starts + along(within * window.dilations[axis], 0, rank + 1), x.dtype)
        coordinates.append((2 * (places + shifts[axis]) + 1) / lengths[axis] - 1)
    grid = xp.reshape(xp.stack(coordinates[::-1], axis=-1), (n * sets, taps * points, *[1] * (rank - 1), rank))
    samples = nn.grid_sample(xp.reshape(x, (n * sets, channels // sets, *lengths)), grid)
    samples = xp.reshape(samples, (n, sets, channels // sets, taps, points))
    samples = samples if mask is None else samples * xp.reshape(mask, (n, sets, 1, taps, points))
    inner = channels // groups * taps
    out = xp.reshape(weight, (groups, weight.shape[0] // groups, inner)) @ xp.reshape(
        samples, (n, groups, inner, points)
    )
    out = xp.reshape(out, (n, weight.shape[0], *counts))
    return out if bias is None else out + along(bias, 1, out.ndim)
