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
    """The zero points are taken out of the product, which is then one of bytes, and quickest if one side is signed."""
    zeros = [xp.astype(0 if zero is None else zero, np.int32) for zero in (a_zero, b_zero)]
    a_shift, b_shift = _by_row(zeros[0]), zeros[1]
    if min(a.ndim, b.ndim) < 2 or b.dtype.itemsize != 1:
        return _centred(a, a_shift) @ _centred(b, b_shift)
    if a.dtype == b.dtype:
        offset, other = (-128, np.int8) if b.dtype == np.uint8 else (128, np.uint8)
        b, b_shift = xp.astype(_centred(b, None) + offset, other), b_shift + offset
    a, b = xp.astype(a, np.int32), xp.astype(b, np.int32)
    rows, columns = (xp.sum(x, axis=axis, keepdims=True, dtype=a.dtype) for x, axis in ((a, -1), (b, -2)))
    depth = xp.astype(xp.asarray(a.shape[-1]), np.int32)
    return a @ b - a_shift * (columns - depth * b_shift) - rows * b_shift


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


def _unpacked(words: ol.Var, bits: int) -> ol.Var:
    """The integers in each byte, lowest first, along a new axis before the last."""
    if bits == 8:
        return xp.astype(words, np.int32)[..., None, :]
    shifts = xp.astype(xp.arange(8 // bits) * bits, np.int32)[:, None]
    return (xp.astype(words, np.int32)[..., None, :] >> shifts) & (1 << bits) - 1


@converts("MatMulNBits", domain="com.microsoft")
def matmul_n_bits(
    node: Node,
    a: ol.Var,
    b: ol.Var,
    scales: ol.Var,
    zeros: Optional = None,
    groups: Optional = None,
    bias: Optional = None,
) -> ol.Var:
    """`a` is put in the order in which a block's integers come out of its bytes, so that the weights need not move."""
    depth, columns, size, bits = node.attrs["K"], node.attrs["N"], node.attrs["block_size"], node.attrs.get("bits", 4)
    if bits not in (2, 4, 8) or size < 16 or size.bit_count() != 1 or min(depth, columns) < 1:
        raise ValueError(f"it needs 2, 4 or 8 bits in blocks of a power of two from 16; got {bits} in blocks of {size}")
    if b.dtype != np.uint8 or node.attrs.get("weight_prepacked"):
        raise ValueError("its weights must be uint8, and not packed for a GPU")
    dims.unify(a.shape[-1], depth, "the last axis of A and the attribute K")
    blocks, each = -(-depth // size), 8 // bits
    steps = _unpacked(xp.reshape(b, (columns, blocks, size // each)), bits)
    if zeros is not None and zeros.dtype == np.uint8:
        zeros = xp.reshape(_unpacked(xp.reshape(zeros, (columns, -1)), bits).mT, (columns, -1))[:, :blocks]

    def ordered(x: ol.Var) -> ol.Var:
        padded = xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, blocks * size - depth)])
        return xp.reshape(padded, (*x.shape[:-1], blocks, size // each, each)).mT

    def spread(values: ol.Var) -> ol.Var:
        by_block = floats(xp.reshape(values, (columns, blocks)))
        return by_block[..., None, None] if groups is None else by_block[:, ordered(groups[:depth])]

    weights = (xp.astype(steps, np.float32) - (1 << bits - 1 if zeros is None else spread(zeros))) * spread(scales)
    out = xp.reshape(floats(ordered(a)), (*a.shape[:-1], blocks * size)) @ xp.reshape(weights, (columns, -1)).mT
    return xp.astype(out if bias is None else out + bias, a.dtype)
