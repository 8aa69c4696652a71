"""Random draws. They follow `oploom.seed`; ONNX names no generator, so a node's own seed could not give its bits."""

import numpy as np

import oploom as ol
import oploom_math as xp

from .._common import Node, Optional, as_dtype, converts, dtype_or, floats, scalar


@converts("Dropout")
def dropout(node: Node, x: ol.Var, ratio: Optional = None, training: Optional = None) -> list[ol.Var]:
    if training is None or ((known := node.known(training)) is not None and not known):
        return [x, xp.ones_like(x, dtype=bool if node.opset >= 10 else x.dtype)][: node.output_count]
    rate = xp.where(scalar(training), np.float32(0.5) if ratio is None else floats(scalar(ratio)), 0)
    kept = xp.random.bernoulli(x.shape, p=1 - rate)
    return [xp.where(kept, x * xp.astype(1 / (1 - rate), x.dtype), 0), kept]


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(node: Node, like: Optional = None) -> ol.Var:
    shape = node.attrs["shape"] if like is None else like.shape
    dtype = as_dtype(node.attrs["dtype"]) if like is None else dtype_or(node, "dtype", like.dtype)
    if "Uniform" in node.op_type:
        return xp.random.uniform(shape, low=node.attrs["low"], high=node.attrs["high"], dtype=dtype)
    return xp.random.normal(shape, mean=node.attrs["mean"], std=node.attrs["scale"], dtype=dtype)


@converts("Bernoulli")
def bernoulli(node: Node, p: ol.Var) -> ol.Var:
    return xp.astype(xp.random.bernoulli(p.shape, p=p), dtype_or(node, "dtype", p.dtype))


@converts("Multinomial")
def multinomial(node: Node, logits: ol.Var) -> ol.Var:
    """The largest logit after Gumbel noise is added is a draw from their softmax."""
    batch, classes = logits.shape
    noise = -xp.log(-xp.log(xp.random.uniform((batch, node.attrs["sample_size"], classes))))
    return xp.astype(xp.argmax(logits[:, None] + noise, axis=-1), as_dtype(node.attrs["dtype"]))
