"""Convolution and its transpose, over any number of spatial axes, as products with window views."""

import functools
import itertools
from typing import Any, Literal

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dtypes import is_float, promoted

from ._common import Ints, Rng, Sample, draw, per_axis, per_channel, spatial_rank

Padding = Ints | tuple[tuple[int, int], ...] | Literal["same", "valid"]
_POSITIONS, _OFFSETS = "ABCDEFGH", "abdehijk"


def _groups_of(x: ol.Var, axis: int, groups: int, what: str) -> ol.Var:
    size = x.shape[axis]
    if groups < 1 or (dims.is_known(size) and size % groups):
        raise ValueError(f"{size} {what} do not divide into {groups} groups")
    return xp.reshape(x, (*x.shape[:axis], groups, size // groups, *x.shape[axis + 1 :]))


def _operands(x: ol.Var, weight: ol.Var) -> tuple[ol.Var, ol.Var, int]:
    rank = spatial_rank(x)
    if weight.ndim != x.ndim:
        raise ValueError("the weight must have the input's rank: two axes of channels, then the window")
    dtype = promoted(x.dtype, weight.dtype)
    return xp.astype(x, dtype), xp.astype(weight, dtype), rank


def _spans(weight: ol.Var, dilations: tuple[int, ...]) -> list[int]:
    return [(int(size) - 1) * step + 1 for size, step in zip(weight.shape[2:], dilations, strict=True)]


def _widths(padding: Padding, x: ol.Var, spans: list[int], strides: tuple[int, ...]) -> list[tuple[dims.Dim, dims.Dim]]:
    if padding == "same":
        needs = ((-(-n // s) - 1) * s + span - n for n, span, s in zip(x.shape[2:], spans, strides, strict=True))
        return [(total // 2, total - total // 2) for total in (dims.maximum(need, 0) for need in needs)]
    if isinstance(padding, tuple) and len(padding) == len(spans) and isinstance(padding[0], tuple):
        return list(padding)
    return [(width, width) for width in per_axis("padding", 0 if padding == "valid" else padding, len(spans), 0)]


def _conv_samples(rng: Rng) -> list[Sample]:
    return [
        (*draw(rng, (2, 3, 9), (4, 3, 3), 4), {"padding": 1, "dilation": 2}),
        (*draw(rng, (2, 4, 6, 7), (6, 2, 3, 2)), {"stride": (2, 1), "padding": (1, 0), "groups": 2}),
        (*draw(rng, (2, 4, 5, 6), (6, 2, 3, 3), 6), {"padding": (1, 2), "dilation": (1, 2), "groups": 2}),
        (*draw(rng, (1, 2, 4, 3, 4), (2, 1, 2, 2, 3)), {"groups": 2}),
    ]


def _taps(size: Any, count: Any, stride: Any, dilation: Any) -> Any:
    """For each offset in the window, that offset and the slices of the padded array that it meets."""
    stride, dilation = np.broadcast_to(stride, len(size)), np.broadcast_to(dilation, len(size))
    for offset in itertools.product(*map(range, size)):
        starts = np.array(offset) * dilation
        yield (..., *offset), (..., *map(slice, starts, starts + (np.array(count) - 1) * stride + 1, stride))


def _conv_reference(
    x: Any, weight: Any, bias: Any = 0, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in np.broadcast_to(padding, x.ndim - 2))])
    count = (x.shape[2:] - (np.array(weight.shape[2:]) - 1) * dilation - 1) // stride + 1
    out = np.zeros((len(x), len(weight), *count))
    for xs, ws, outs in zip(np.split(x, groups, 1), np.split(weight, groups), np.split(out, groups, 1), strict=True):
        for offset, region in _taps(weight.shape[2:], count, stride, dilation):
            outs += np.einsum("nc...,fc->nf...", xs[region], ws[offset])
    return (out.T + np.reshape(bias, (-1, 1))).T


def _conv_grad(
    x: ol.Var,
    weight: ol.Var,
    bias: ol.Var | None,
    out_grad: ol.Var,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
) -> tuple[ol.Var | None, ...]:
    """Where the output is about as large as the input, the input's gradient is a convolution too, and not a fold."""
    assert conv.expansion is not None
    forward = functools.partial(conv.expansion, stride=stride, padding=padding, dilation=dilation, groups=groups)
    floats = tuple(v if v is None or is_float(v) else xp.astype(v, out_grad.dtype) for v in (x, weight, bias))
    x_grad, weight_grad, bias_grad = ol.vjp(lambda operands: forward(*operands))(floats, out_grad)[1]
    rank = spatial_rank(x)
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    spans = _spans(weight, dilations)
    if set(strides) == {1} and is_float(x):
        widths = zip(spans, _widths(padding, x, spans, strides), strict=True)
        back = tuple((span - 1 - int(before), span - 1 - int(after)) for span, (before, after) in widths)
        if all(min(pair) >= 0 and sum(pair) < span for pair, span in zip(back, spans, strict=True)):
            swapped = xp.moveaxis(_groups_of(weight, 0, groups, "filters"), 1, 2)
            mirrored = xp.flip(xp.reshape(swapped, (x.shape[1], *swapped.shape[2:])), axis=range(2, x.ndim))
            x_grad = xp.astype(conv(out_grad, mirrored, padding=back, dilation=dilation, groups=groups), x.dtype)
    return x_grad, weight_grad, bias_grad


@ol.composite(grad=_conv_grad, samples=_conv_samples, reference=_conv_reference)
def conv(
    x: ol.Var,
    weight: ol.Var,
    bias: ol.Var | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> ol.Var:
    """Cross-correlate `[batch, channels, ...]` with a weight of `[filters, channels / groups, ...]`.

    `padding` is a width, one for each axis, a `(before, after)` pair for each axis, `"valid"` or `"same"`.
    """
    x, weight, rank = _operands(x, weight)
    dims.unify(x.shape[1], weight.shape[1] * groups, "the input's channels and the weight's second axis times groups")
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    sizes, spans = tuple(map(int, weight.shape[2:])), _spans(weight, dilations)
    padded = xp.pad(x, [(0, 0), (0, 0), *_widths(padding, x, spans, strides)])
    windows = xp.windows(padded, axes=tuple(range(2, x.ndim)), sizes=sizes, steps=strides, dilations=dilations)
    at, within = _POSITIONS[:rank], _OFFSETS[:rank]
    # Filters come last in the product, where they fill the vector lanes; moving them afterwards is only a view.
    out = xp.contract(
        _groups_of(windows, 1, groups, "channels"),
        _groups_of(weight, 0, groups, "filters"),
        subscripts=f"ngc{at}{within},gfc{within}->n{at}gf",
    )
    out = xp.moveaxis(xp.reshape(out, (*out.shape[:-2], weight.shape[0])), -1, 1)
    return out if bias is None else out + per_channel(bias, out, "the bias")


def _transpose_samples(rng: Rng) -> list[Sample]:
    return [
        (*draw(rng, (2, 3, 5), (3, 2, 3), 2), {"stride": 3, "padding": 1, "output_padding": 2}),
        (*draw(rng, (2, 4, 3, 4), (4, 3, 2, 3)), {"stride": (2, 1), "dilation": 2, "groups": 2}),
    ]


def _transpose_reference(
    x: Any, weight: Any, bias: Any = 0, stride: Any = 1, padding: int = 0, dilation: Any = 1, **rest: int
) -> Any:
    groups, extra = rest.get("groups", 1), rest.get("output_padding", 0)
    full = (np.array(x.shape[2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1 + extra
    out: Any = np.zeros((len(x), weight.shape[1] * groups, *full))
    for xs, ws, outs in zip(np.split(x, groups, 1), np.split(weight, groups), np.split(out, groups, 1), strict=True):
        for offset, region in _taps(weight.shape[2:], x.shape[2:], stride, dilation):
            outs[region] += np.einsum("nc...,cf->nf...", xs, ws[offset])
    return (out[(..., *(slice(padding, n - padding) for n in full))].T + np.reshape(bias, (-1, 1))).T


@ol.composite(samples=_transpose_samples, reference=_transpose_reference)
def conv_transpose(
    x: ol.Var,
    weight: ol.Var,
    bias: ol.Var | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> ol.Var:
    """The adjoint of `conv`, with a weight of `[channels, filters / groups, ...]`.

    `padding` is cut from both ends of each axis, and `output_padding` is added to the far end.
    """
    x, weight, rank = _operands(x, weight)
    dims.unify(x.shape[1], weight.shape[0], "the input's channels and the weight's first axis")
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    cuts, extras = per_axis("padding", padding, rank, 0), per_axis("output_padding", output_padding, rank, 0)
    at, within = _POSITIONS[:rank], _OFFSETS[:rank]
    windows = xp.contract(
        _groups_of(x, 1, groups, "channels"),
        _groups_of(weight, 0, groups, "channels"),
        subscripts=f"ngc{at},gcf{within}->ngf{at}{within}",
    )
    windows = xp.reshape(windows, (x.shape[0], weight.shape[1] * groups, *windows.shape[3:]))
    geometry = zip(x.shape[2:], weight.shape[2:], strides, dilations, strict=True)
    lengths = tuple((n - 1) * step + (size - 1) * gap + 1 for n, size, step, gap in geometry)
    out = xp.fold(windows, axes=tuple(range(2, x.ndim)), lengths=lengths, steps=strides, dilations=dilations)
    out = xp.pad(out, [(0, 0), (0, 0), *((0, extra) for extra in extras)])
    if any(dims.is_known(n) and n <= 2 * cut for n, cut in zip(out.shape[2:], cuts, strict=True)):
        raise ValueError(f"a padding of {padding} leaves nothing of an output of {dims.format_shape(out.shape)}")
    out = out[(..., *(slice(cut, -cut or None) for cut in cuts))]
    return out if bias is None else out + per_channel(bias, out, "the bias")
