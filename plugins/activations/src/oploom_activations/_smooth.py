"""Smooth activations. At the infinities, values and gradients are their limits."""

import math
from typing import Any, Literal

import numpy as np

import oploom as ol
import oploom_math as xp

from ._define import activation, bounded, gated, like, wide
from ._piecewise import brelu


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


@activation(_sigmoid)
def sigmoid(x: ol.Var) -> ol.Var:
    """`1 / (1 + exp(-x))`."""
    return like(xp.logistic(wide(x)), x)


@activation(
    lambda x, beta=1: np.log1p(np.exp(beta * x)) / beta,
    {"beta": 2.5},
    grad=lambda x, out_grad, beta: out_grad * sigmoid(beta * x),
)
def softplus(x: ol.Var, *, beta: float = 1.0) -> ol.Var:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    if beta == 0:
        raise ValueError("beta cannot be 0")
    scaled = beta * wide(x)
    return like((xp.maximum(scaled, 0) + xp.log1p(xp.exp(-abs(scaled)))) / beta, x)


@activation(lambda x: np.log(_sigmoid(x)))
def logsigmoid(x: ol.Var) -> ol.Var:
    """`log(sigmoid(x))`, without overflow."""
    return like(-softplus(-wide(x)), x)


@activation(lambda x, threshold=40: np.log1p(np.exp(np.clip(x, -threshold, threshold))), {"threshold": 2.0})
def soft_relu(x: ol.Var, *, threshold: float = 40.0) -> ol.Var:
    """The softplus of `x` kept between `-threshold` and `threshold`."""
    return softplus(brelu(x, t_min=-threshold, t_max=threshold))


@activation(lambda x: x / (1 + abs(x)), grad=lambda x, out_grad: out_grad * xp.square(1 / (1 + abs(x))))
def softsign(x: ol.Var) -> ol.Var:
    """`x / (1 + |x|)`."""
    return like(xp.where(xp.isinf(x), xp.sign(x), wide(x) / (1 + abs(wide(x)))), x)


@activation(lambda x: x - np.tanh(x), grad=lambda x, out_grad: out_grad * xp.square(xp.tanh(x)))
def tanh_shrink(x: ol.Var) -> ol.Var:
    """`x - tanh(x)`."""
    return x - xp.tanh(x)


@activation(lambda x, scale_a=2 / 3, scale_b=1.7159: scale_b * np.tanh(scale_a * x), {"scale_a": 2.0, "scale_b": 0.5})
def stanh(x: ol.Var, *, scale_a: float = 2 / 3, scale_b: float = 1.7159) -> ol.Var:
    """`scale_b * tanh(scale_a * x)`."""
    return scale_b * xp.tanh(scale_a * x)


def _exponential_unit(x: ol.Var, alpha: float, rate: float = 1.0) -> ol.Var:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0, x) / rate))


@activation(lambda x, alpha=1: np.maximum(x, 0) + np.minimum(0, alpha * (np.exp(x) - 1)), {"alpha": 0.5})
def elu(x: ol.Var, *, alpha: float = 1.0) -> ol.Var:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return _exponential_unit(x, alpha)


@activation(lambda x, alpha=1: np.maximum(x, 0) + np.minimum(0, alpha * (np.exp(x / alpha) - 1)), {"alpha": 0.5})
def celu(x: ol.Var, *, alpha: float = 1.0) -> ol.Var:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ValueError("alpha cannot be 0")
    return _exponential_unit(x, alpha, alpha)


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@activation(lambda x: _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * (np.exp(x) - 1)))
def selu(x: ol.Var) -> ol.Var:
    """The ELU whose constants keep a mean of 0 and a variance of 1."""
    return _SELU_SCALE * _exponential_unit(x, _SELU_ALPHA)


def _swish_grad(x: ol.Var, out_grad: ol.Var, beta: float) -> ol.Var:
    scaled = bounded(beta * wide(x))
    gate = xp.logistic(scaled)
    return out_grad * like(gate * (1 + scaled * (1 - gate)), x)


@activation(lambda x, beta=1: x * _sigmoid(beta * x), {"beta": 1.7}, grad=_swish_grad)
def swish(x: ol.Var, *, beta: float = 1.0) -> ol.Var:
    """`x * sigmoid(beta * x)`."""
    return gated(x, xp.logistic(beta * wide(x)))


@activation(lambda x: x * _sigmoid(x))
def silu(x: ol.Var) -> ol.Var:
    """`x * sigmoid(x)`."""
    return swish(x)


def _mish_parts(x: ol.Var) -> tuple[ol.Var, ol.Var, ol.Var]:
    """With `e = exp(x)` and `n = e (e + 2)`, the gate `tanh(softplus(x))` is `n / (n + 2)`. It is 1 from 21 on."""
    x = bounded(x, high=21)
    e = xp.exp(x)
    return x, e, e * (e + 2)


def _mish_grad(x: ol.Var, out_grad: ol.Var) -> ol.Var:
    clipped, e, n = _mish_parts(x)
    return out_grad * like((n + 4 * clipped * e * ((e + 1) / (n + 2))) / (n + 2), x)


@activation(lambda x: x * np.tanh(np.log1p(np.exp(x))), grad=_mish_grad)
def mish(x: ol.Var) -> ol.Var:
    """`x * tanh(softplus(x))`."""
    n = _mish_parts(x)[2]
    return gated(x, n / (n + 2))


Approximation = Literal["none", "tanh"]
_CUBIC, _ROOT = 0.044715, math.sqrt(2 / math.pi)


def _gelu_gate(x: ol.Var, approximate: Approximation) -> ol.Var:
    if approximate == "none":
        return 0.5 + 0.5 * xp.erf(x * math.sqrt(0.5))
    return xp.logistic(2 * _ROOT * x * (1 + _CUBIC * x * x))


def _gelu_grad(x: ol.Var, out_grad: ol.Var, approximate: Approximation) -> ol.Var:
    z = bounded(x)
    gate = _gelu_gate(z, approximate)
    slope = _ROOT * (
        xp.exp(-0.5 * z * z) / 2 if approximate == "none" else 2 * gate * (1 - gate) * (1 + 3 * _CUBIC * z * z)
    )
    return out_grad * like(gate + z * slope, x)


def _gelu_reference(x: Any, approximate: Approximation = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(_ROOT * (x + _CUBIC * x**3)))
    return x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


@activation(_gelu_reference, {"approximate": "tanh"}, grad=_gelu_grad)
def gelu(x: ol.Var, *, approximate: Approximation = "none") -> ol.Var:
    """`x` times the normal distribution function at `x`: exactly, or by the usual tanh formula."""
    return gated(x, _gelu_gate(bounded(x), approximate))
