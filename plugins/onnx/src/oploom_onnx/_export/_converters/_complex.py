"""The primitives that remain once complex values are in their parts. Each such value is pairs of floats here."""

from typing import Any

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim

from .._use import Converter, ExportedOp, node


def _transformed(pairs: ol.Var, axis: int, norm: str, inverse: bool) -> ol.Var:
    """ONNX Runtime scales its inverse in float32. So that is the forward transform, between swaps of the two parts."""
    if inverse:
        opposite = {"backward": "forward", "forward": "backward"}.get(norm, norm)
        return _transformed(pairs[..., ::-1], axis, opposite, False)[..., ::-1]
    lines = xp.moveaxis(pairs, axis, -2)
    flat = xp.reshape(lines, (dims.size(lines.shape[:-2]), *lines.shape[-2:]))
    found = node("DFT", flat, out=ol.Spec((*flat.shape[:2], 2), flat.dtype), axis=1)
    if norm != "backward":
        size = xp.astype(pairs.shape[axis], pairs.dtype)
        found = found / (xp.sqrt(size) if norm == "ortho" else size)
    return xp.moveaxis(xp.reshape(found, (*lines.shape[:-1], 2)), -2, axis)


def _rfft(op: ExportedOp, x: ol.Var, *, axis: int, norm: str) -> ol.Var:
    return xp.take(_transformed(x[..., None], axis, norm, False), xp.arange(x.shape[axis] // 2 + 1), axis=axis)


def _irfft(op: ExportedOp, x: ol.Var, *, axis: int, norm: str, size: Dim) -> ol.Var:
    """The upper frequencies are the conjugates of the lower."""
    bins = xp.arange(size)
    whole = xp.take(x, xp.minimum(bins, size - bins), axis=axis)
    is_mirrored = xp.reshape(2 * bins > size, (size, *[1] * (x.ndim - axis - 1))) & (xp.arange(2) == 1)
    return _transformed(xp.where(is_mirrored, -whole, whole), axis, norm, True)[..., 0]


def _fft(op: ExportedOp, x: ol.Var, **attrs: Any) -> ol.Var:
    return _transformed(x, **attrs)


ON_PAIRS: dict[str, Converter] = {
    "math.real": lambda op, x: x[..., 0],
    "math.imag": lambda op, x: x[..., 1],
    "math.complex": lambda op, x1, x2: xp.stack([x1, x2], axis=-1),
    "math.fft": _fft,
    "math.rfft": _rfft,
    "math.irfft": _irfft,
}
