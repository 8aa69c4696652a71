"""Integer quantisation. No gradient passes the rounding."""

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dtypes import limits_of

from .._common import Node, Optional, along, converts, dtype_or, floats, part, scalar
from ._convolution import conv


def _spread(node: Node, values: ol.Var, x: ol.Var) -> ol.Var:
    """A scale or a zero point, which is for the whole of `x`, for each slice along an axis, or for each block."""
    if dims.same(values.size, 1):
        return scalar(values)
    axis = node.attrs["axis"] % x.ndim
    if block := node.attrs.get("block_size"):
        return part(xp.repeat(values, block, axis=axis), axis, 0, x.shape[axis])
    return along(values, axis, x.ndim)


def _saturated(steps: ol.Var, zero: ol.Var) -> ol.Var:
    limits = limits_of(zero)
    shifted = xp.round(steps) + xp.astype(zero, steps.dtype)
    return xp.astype(xp.clip(shifted, limits.min, limits.max), zero.dtype)


@converts("QuantizeLinear")
def quantize(node: Node, x: ol.Var, scale: ol.Var, zero: Optional = None) -> ol.Var:
    dtype = dtype_or(node, "output_dtype", np.dtype(np.uint8))
    precision = dtype_or(node, "precision", scale.dtype)
    steps = xp.astype(x, precision) / xp.astype(_spread(node, scale, x), precision)
    return _saturated(floats(steps), xp.zeros((), dtype=dtype) if zero is None else _spread(node, zero, x))


def _centred(x: ol.Var, zero: Optional) -> ol.Var:
    return xp.astype(x, np.int32) - (0 if zero is None else xp.astype(zero, np.int32))


@converts("DequantizeLinear")
def dequantize(node: Node, x: ol.Var, scale: ol.Var, zero: Optional = None) -> ol.Var:
    dtype = dtype_or(node, "output_dtype", scale.dtype)
    steps = xp.astype(_centred(x, None if zero is None else _spread(node, zero, x)), np.float32)
    return xp.astype(steps * _spread(node, scale, x), dtype)


def _by_row(values: ol.Var) -> ol.Var:
    return values[:, None] if values.ndim == 1 and not dims.same(values.size, 1) else values


@converts("MatMulInteger")
def matmul_integer(node: Node, a: ol.Var, b: ol.Var, a_zero: Optional = None, b_zero: Optional = None) -> ol.Var:
    return _centred(a, None if a_zero is None else _by_row(a_zero)) @ _centred(b, b_zero)


@converts("QLinearMatMul")
def quantized_matmul(node: Node, *inputs: ol.Var) -> ol.Var:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    product = xp.astype(matmul_integer(node, a, b, a_zero, b_zero), np.float32)
    return _saturated(product * (floats(_by_row(a_scale)) * floats(b_scale) / floats(scale)), zero)


@converts("ConvInteger")
def conv_integer(node: Node, x: ol.Var, w: ol.Var, x_zero: Optional = None, w_zero: Optional = None) -> ol.Var:
    return conv(node, _centred(x, x_zero), _centred(w, None if w_zero is None else along(w_zero, 0, w.ndim)))


@converts("QLinearConv")
def quantized_conv(node: Node, *inputs: ol.Var) -> ol.Var:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    totals = conv_integer(node, x, w, x_zero, w_zero)
    totals = totals + along(bias[0], 1, x.ndim) if bias and bias[0] is not None else totals
    return _saturated(xp.astype(totals, np.float32) * (x_scale * along(w_scale, 1, x.ndim) / scale), zero)
