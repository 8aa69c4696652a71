"""Affine maps and normalisation as their ordinary ONNX ops."""

from typing import Any

import oploom as ol
import oploom_math as xp
from oploom import dims

from .._use import Converter, ExportedOp, node
from ._dtypes import for_single_or_half, is_single_or_half


def _linear(op: ExportedOp, x: ol.Var, weight: ol.Var, bias: ol.Var | None) -> Any:
    return op.node("Gemm", x, weight, bias) if x.ndim == 2 and not dims.same(x.shape[1], 0) else None


def _embedding(op: ExportedOp, indices: ol.Var, weight: ol.Var, padding_index: int | None) -> ol.Var:
    return xp.take(weight, indices, axis=0)


def _scale_and_shift(x: ol.Var, weight: ol.Var | None, bias: ol.Var | None) -> tuple[ol.Var, ol.Var]:
    return (
        xp.ones(x.shape[1], dtype=x.dtype) if weight is None else weight,
        xp.zeros(x.shape[1], dtype=x.dtype) if bias is None else bias,
    )


def _batch_norm(
    op: ExportedOp, x: ol.Var, mean: ol.Var, var: ol.Var, *rest: ol.Var | None, momentum: float, eps: float
) -> Any:
    weight, bias, training = rest
    if not is_single_or_half(x, mean, var, weight, bias):
        return None
    if training is not None and ((known := op.constant(training)) is None or known):
        return None
    out = node("BatchNormalization", x, *_scale_and_shift(x, weight, bias), mean, var, out=x.spec, epsilon=eps)
    return out, mean, var


def _layer_norm(
    op: ExportedOp, x: ol.Var, weight: ol.Var | None, bias: ol.Var | None, axis: int | None, eps: float
) -> Any:
    first = (axis if axis is not None else -1 if weight is None else -weight.ndim) % x.ndim
    if not all(v is None or dims.same(v.shape, x.shape[first:]) for v in (weight, bias)):
        return None
    weight = xp.ones(x.shape[first:], dtype=x.dtype) if weight is None else weight
    return op.node("LayerNormalization", x, weight, bias, axis=first - x.ndim, epsilon=eps)


def _instance_norm(op: ExportedOp, x: ol.Var, weight: ol.Var | None, bias: ol.Var | None, eps: float) -> Any:
    return node("InstanceNormalization", x, *_scale_and_shift(x, weight, bias), out=x.spec, epsilon=eps)


def _group_norm(op: ExportedOp, x: ol.Var, weight: ol.Var | None, bias: ol.Var | None, groups: int, eps: float) -> Any:
    """Opset 18's `GroupNormalization` was withdrawn, and this is the form that runtimes know instead."""
    grouped = xp.reshape(x, (x.shape[0], groups, dims.size(x.shape[1:]) // groups))
    out, along = xp.reshape(_instance_norm(op, grouped, None, None, eps), x.shape), (x.shape[1], *[1] * (x.ndim - 2))
    out = out if weight is None else out * xp.reshape(weight, along)
    return out if bias is None else out + xp.reshape(bias, along)


CONVERTERS: dict[str, Converter] = {
    "nn.linear": for_single_or_half(_linear),
    "nn.embedding": _embedding,
    "nn.batch_norm": _batch_norm,
    "nn.layer_norm": for_single_or_half(_layer_norm),
    "nn.instance_norm": for_single_or_half(_instance_norm),
    "nn.group_norm": for_single_or_half(_group_norm),
}
