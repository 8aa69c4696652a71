"""Normalisation."""

import oploom as ol
import oploom_math as xp
import oploom_nn as nn

from .._common import Node, Optional, converts, floats, one_axis


@converts("BatchNormalization")
def batch_norm(node: Node, x: ol.Var, scale: ol.Var, bias: ol.Var, mean: ol.Var, var: ol.Var) -> list[ol.Var]:
    eps, momentum = node.attrs["epsilon"], node.attrs["momentum"]
    if x.ndim < 2 or not node.attrs.get("spatial", 1):  # a statistic for each element of an example
        return [(x - mean) / xp.sqrt(var + eps) * scale + bias]
    if not (node.attrs["training_mode"] if node.opset >= 14 else node.wants(1)):
        return [xp.astype(nn.batch_norm(x, mean, var, scale, bias, eps=eps)[0], x.dtype)]
    axes = (0, *range(2, x.ndim))
    seen = xp.mean(floats(x), axis=axes), xp.var(floats(x), axis=axes)
    out = xp.astype(nn.batch_norm(x, *seen, scale, bias, eps=eps)[0], x.dtype)
    running = (
        old * momentum + xp.astype(new, old.dtype) * (1 - momentum) for old, new in zip((mean, var), seen, strict=True)
    )
    return [out, *running, *(xp.astype(statistic, x.dtype) for statistic in seen)]


@converts("InstanceNormalization")
def instance_norm(node: Node, x: ol.Var, scale: ol.Var, bias: ol.Var) -> ol.Var:
    return nn.instance_norm(x, scale, bias, eps=node.attrs["epsilon"])


@converts("GroupNormalization")
def group_norm(node: Node, x: ol.Var, scale: ol.Var, bias: ol.Var) -> ol.Var:
    groups = node.attrs["num_groups"]
    if node.opset < 21:  # one scale and one bias for each group, not for each channel
        scale, bias = (xp.repeat(values, x.shape[1] // values.shape[0]) for values in (scale, bias))
    return nn.group_norm(x, scale, bias, groups=groups, eps=node.attrs["epsilon"])


@converts("LayerNormalization")
def layer_norm(node: Node, x: ol.Var, scale: ol.Var, bias: Optional = None) -> list[ol.Var]:
    axis, eps = one_axis(node.attrs["axis"], x.ndim), node.attrs["epsilon"]
    results = [nn.layer_norm(x, scale, bias, axis=axis, eps=eps)]
    if node.output_count > 1:
        axes, wide = tuple(range(axis, x.ndim)), xp.astype(x, xp.float32)
        results += [xp.mean(wide, axis=axes, keepdims=True), 1 / xp.sqrt(xp.var(wide, axis=axes, keepdims=True) + eps)]
    return results


@converts("RMSNormalization")
def rms_norm(node: Node, x: ol.Var, scale: ol.Var) -> ol.Var:
    return xp.astype(nn.rms_norm(x, scale, axis=node.attrs["axis"], eps=node.attrs["epsilon"]), scale.dtype)


@converts("LpNormalization")
def lp_norm(node: Node, x: ol.Var) -> ol.Var:
    norm = xp.linalg.vector_norm(x, axis=node.attrs["axis"], keepdims=True, ord=node.attrs["p"])
    return x / xp.where(norm == 0, 1, norm)


@converts("LRN")
def local_response_norm(node: Node, x: ol.Var) -> ol.Var:
    size = node.attrs["size"]
    squares = xp.pad(xp.square(floats(x)), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    totals = xp.sum(xp.windows(squares, axes=(1,), sizes=(size,), steps=(1,), dilations=(1,)), axis=-1)
    return xp.astype(x / (node.attrs["bias"] + node.attrs["alpha"] / size * totals) ** node.attrs["beta"], x.dtype)
