"""Convolution, pooling and resampling as their ordinary ONNX ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims

from .._use import Converter, ExportedOp
from ._dtypes import for_single_or_half

_MOST_POOLED_AXES = 3


def _per_axis(value: Any, x: ol.Var) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * (x.ndim - 2)


def _conv(
    op: ExportedOp,
    x: ol.Var,
    weight: ol.Var,
    bias: ol.Var | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Any:
    if dims.same(x.size, 0):
        return None
    sizes, strides, dilations = list(map(int, weight.shape[2:])), _per_axis(stride, x), _per_axis(dilation, x)
    if padding == "same":
        geometry = zip(x.shape[2:], sizes, strides, dilations, strict=True)
        totals = [dims.maximum((size - 1) * gap - (n - 1) % step, 0) for n, size, step, gap in geometry]
        widths = [(total // 2, total - total // 2) for total in totals]
    else:
        widths = [w if isinstance(w, tuple) else (w, w) for w in _per_axis(0 if padding == "valid" else padding, x)]
    pads = [width for side in zip(*widths, strict=True) for width in side]
    if not all(isinstance(width, int) for width in pads):
        x, pads = xp.pad(x, [(0, 0), (0, 0), *widths]), [0] * len(pads)
    return op.node(
        "Conv", x, weight, bias, kernel_shape=sizes, strides=strides, pads=pads, dilations=dilations, group=groups
    )


def _conv_transpose(
    op: ExportedOp, x: ol.Var, weight: ol.Var, bias: ol.Var | None, groups: int, **geometry: Any
) -> Any:
    strides, pads, extras, dilations = (
        _per_axis(geometry[name], x) for name in ("stride", "padding", "output_padding", "dilation")
    )
    if dims.same(x.size, 0) or any(extra >= stride for extra, stride in zip(extras, strides, strict=True)):
        return None
    attrs: dict[str, Any] = {"strides": strides, "pads": pads * 2, "output_padding": extras, "dilations": dilations}
    return op.node("ConvTranspose", x, weight, bias, group=groups, **attrs)


def _window(x: ol.Var, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> dict[str, Any] | None:
    """A pool's attributes, unless a window could start in the padding, on which runtimes differ."""
    sizes, strides, pads = (_per_axis(value, x) for value in (size, size if stride is None else stride, padding))
    for k, step, pad, gap in zip(sizes, strides, pads, _per_axis(dilation, x), strict=True):
        if pad >= k or (ceil_mode and pad + step > (k - 1) * gap + 1):
            return None
    attrs = {"kernel_shape": sizes, "strides": strides, "pads": pads * 2, "ceil_mode": int(ceil_mode)}
    return attrs if len(sizes) <= _MOST_POOLED_AXES else None


def _max_pool(op: ExportedOp, x: ol.Var, **geometry: Any) -> Any:
    attrs = _window(x, **geometry)
    return attrs and op.node("MaxPool", x, dilations=_per_axis(geometry["dilation"], x), **attrs)


def _avg_pool(op: ExportedOp, x: ol.Var, count_include_pad: bool, **geometry: Any) -> Any:
    attrs = _window(x, dilation=1, **geometry)
    if attrs is None or (count_include_pad and any(attrs["pads"]) and attrs["ceil_mode"]):
        return None  # Runtimes differ on whether what `ceil_mode` adds counts as padding.
    return op.node("AveragePool", x, count_include_pad=int(count_include_pad and any(attrs["pads"])), **attrs)


def _adaptive(op_type: str) -> Converter:
    def convert(op: ExportedOp, x: ol.Var, size: Any) -> Any:
        bins = list(zip(x.shape[2:], _per_axis(size, x), strict=True))
        if len(bins) > _MOST_POOLED_AXES:
            return None
        if all(count == 1 for _, count in bins):
            return op.node(f"Global{op_type}", x)
        if not all(isinstance(n, int) and n % count == 0 for n, count in bins):
            return None
        sizes = [n // count for n, count in bins]
        return op.node(op_type, x, kernel_shape=sizes, strides=sizes)

    return convert


def _resize(op: ExportedOp, x: ol.Var, size: Any, scale: Any, mode: str, align_corners: bool) -> Any:
    """`Resize` finds positions in float32, so it takes the nearest pixel only where no rounding can change which."""
    scales = [] if scale is None else _per_axis(scale, x)
    if x.ndim != 4 or any(value != int(value) for value in scales):
        return None
    if mode == "nearest" and not scales:
        scales = [new // old for new, old in zip(op.outputs[0].shape[2:], x.shape[2:], strict=True)]
        if not all(isinstance(s, int) for s in scales) or not dims.same(
            x.size * dims.size(scales), dims.size(op.outputs[0].shape)
        ):
            return None
    target = [np.array([1, 1, *scales], np.float32)] if scales else [None, op.outputs[0].shape]
    if mode == "nearest":
        return op.node("Resize", x, None, *target, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    positions = "align_corners" if align_corners else "half_pixel"
    return op.node("Resize", x, None, *target, mode=mode, coordinate_transformation_mode=positions)


def _grid_sample(op: ExportedOp, x: ol.Var, grid: ol.Var, mode: str, padding_mode: str, align_corners: bool) -> Any:
    if x.ndim != 4 or mode != "linear":
        return None
    return op.node("GridSample", x, grid, mode="bilinear", padding_mode=padding_mode, align_corners=int(align_corners))


_CONVERTERS: dict[str, Converter] = {
    "nn.conv": _conv,
    "nn.conv_transpose": _conv_transpose,
    "nn.max_pool": _max_pool,
    "nn.avg_pool": _avg_pool,
    "nn.adaptive_max_pool": _adaptive("MaxPool"),
    "nn.adaptive_avg_pool": _adaptive("AveragePool"),
    "nn.resize": _resize,
    "nn.grid_sample": _grid_sample,
}
CONVERTERS = {op_type: for_single_or_half(converter) for op_type, converter in _CONVERTERS.items()}
