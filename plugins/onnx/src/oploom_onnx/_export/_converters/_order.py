"""Sorting and ranking. ONNX says nothing of where NaN goes, so it is dealt with apart."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dims import Dim
from oploom.dtypes import is_float

from .._use import Converter, ExportedOp, node
from ._dtypes import ordered


def _best(x: ol.Var, k: Dim, axis: int, largest: bool) -> ol.Var:
    """`TopK` gives equal elements in the order of their indices."""
    keys, shape = ordered(x), (*x.shape[:axis], k, *x.shape[axis + 1 :])
    specs = [ol.Spec(shape, keys.dtype), ol.Spec(shape, np.int64)]
    return node("TopK", keys, [k], out=specs, axis=axis, largest=int(largest))[1]  # type: ignore[no-any-return]


def _first(x: ol.Var, k: Dim, axis: int, largest: bool) -> Any:
    """The indices of the first `k` in stable order, with NaN as the largest value."""
    if not is_float(x):
        return _best(x, k, axis, largest)
    missing = xp.isnan(x)

    def in_two_passes() -> ol.Var:
        order = _best(xp.where(missing, 0, x), x.shape[axis], axis, largest)
        return xp.take_along_axis(
            order, _best(xp.take_along_axis(missing, order, axis=axis), k, axis, largest), axis=axis
        )

    return xp.cond(xp.any(missing), in_two_passes, lambda: _best(x, k, axis, largest))


def _top_k(op: ExportedOp, x: ol.Var, k: Dim, axis: int, largest: bool) -> Any:
    indices = _first(x, k, axis % x.ndim, largest)
    return xp.take_along_axis(x, indices, axis=axis), indices


def _position(op_type: str) -> Converter:
    def convert(op: ExportedOp, x: ol.Var, axis: int | None, keepdims: bool) -> ol.Var:
        x, axis = (xp.reshape(x, x.size), 0) if axis is None else (x, axis % x.ndim)
        out = ol.Spec(x.shape[:axis] + x.shape[axis + 1 :], np.int64)
        found = node(op_type, ordered(x), out=out, axis=axis, keepdims=0)
        if is_float(x):
            found = xp.where(xp.any(xp.isnan(x), axis=axis), xp.argmax(xp.isnan(x), axis=axis), found)
        return xp.reshape(found, op.outputs[0].shape)

    return convert


CONVERTERS: dict[str, Converter] = {
    "math.sort_order": lambda op, x: _first(x, x.shape[-1], x.ndim - 1, False),
    "math.argsort": lambda op, x, axis, descending, stable: _first(x, x.shape[axis], axis % x.ndim, descending),
    "math.top_k": _top_k,
    "math.argmax": _position("ArgMax"),
    "math.argmin": _position("ArgMin"),
}
