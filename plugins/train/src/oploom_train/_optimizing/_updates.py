"""One optimizer step for one parameter, as ops. The formulas are PyTorch's."""

from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_complex, part_of, promoted


def _check_fractions(**attrs: float) -> None:
    for name, value in attrs.items():
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {value}")


def _decayed(param: ol.Var, gradient: ol.Var, weight_decay: float) -> ol.Var:
    return gradient + weight_decay * param if weight_decay else gradient


def _arrays(rng: Any, count: int) -> list[Any]:
    return list(rng.uniform(0.5, 2, (count, 3, 7)))


@ol.composite(
    samples=lambda rng: [(*_arrays(rng, 2), np.array(0.1), {"weight_decay": 0.2})],
    reference=lambda param, gradient, learning_rate, weight_decay: (
        param * (1 - learning_rate * weight_decay) - learning_rate * gradient
    ),
)
def sgd(param: ol.Var, gradient: ol.Var, learning_rate: ol.Var, *, weight_decay: float = 0.0) -> ol.Var:
    """A step of plain gradient descent."""
    return param - xp.astype(learning_rate, param.dtype) * _decayed(param, gradient, weight_decay)


def _momentum_reference(param: Any, gradient: Any, velocity: Any, learning_rate: Any, nesterov: bool) -> Any:
    step = 0.81 * velocity + 1.9 * gradient if nesterov else 0.9 * velocity + gradient
    return param - learning_rate * step, 0.9 * velocity + gradient


@ol.composite(
    outputs=["new_param", "new_velocity"],
    samples=lambda rng: [(*_arrays(rng, 3), np.array(0.1), {"nesterov": flag}) for flag in (False, True)],
    reference=_momentum_reference,
)
def sgd_momentum(
    param: ol.Var,
    gradient: ol.Var,
    velocity: ol.Var,
    learning_rate: ol.Var,
    *,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> tuple[ol.Var, ol.Var]:
    """A step of gradient descent with momentum."""
    _check_fractions(momentum=momentum)
    gradient = _decayed(param, gradient, weight_decay)
    velocity = momentum * velocity + gradient
    return sgd(param, gradient + momentum * velocity if nesterov else velocity, learning_rate), velocity


def _adam_reference(
    param: Any, gradient: Any, mean: Any, square: Any, step: Any, learning_rate: Any, **attrs: Any
) -> Any:
    decay = attrs["weight_decay"] * param
    gradient = gradient if attrs["decoupled"] else gradient + decay
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return param - learning_rate * (change + decay * attrs["decoupled"]), mean, square


@ol.composite(
    outputs=["new_param", "new_mean", "new_square"],
    samples=lambda rng: [
        (*_arrays(rng, 4), np.array(3), np.array(0.1), {"weight_decay": 0.2, "decoupled": flag})
        for flag in (False, True)
    ],
    reference=_adam_reference,
)
def adam(
    param: ol.Var,
    gradient: ol.Var,
    mean: ol.Var,
    square: ol.Var,
    step: ol.Var,
    learning_rate: ol.Var,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled: bool = False,
) -> tuple[ol.Var, ol.Var, ol.Var]:
    """Step number `step`, from 1, of Adam; or of AdamW if the weight decay is `decoupled`."""
    _check_fractions(beta1=beta1, beta2=beta2)
    if not decoupled:
        gradient = _decayed(param, gradient, weight_decay)
    elif weight_decay:
        param = param * xp.astype(1 - learning_rate * weight_decay, param.dtype)
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient * gradient
    count = xp.astype(step, xp.float64)
    unbias = xp.astype(1 / xp.sqrt(1 - beta2**count), param.dtype)
    return sgd(param, mean / (xp.sqrt(square) * unbias + eps), learning_rate / (1 - beta1**count)), mean, square


def _rmsprop_reference(param: Any, gradient: Any, square: Any, learning_rate: Any) -> Any:
    square = square + 0.01 * (gradient**2 - square)
    return param - learning_rate * gradient / (np.sqrt(square) + 1e-8), square


@ol.composite(
    outputs=["new_param", "new_square"],
    samples=lambda rng: [(*_arrays(rng, 3), np.array(0.1))],
    reference=_rmsprop_reference,
)
def rmsprop(
    param: ol.Var,
    gradient: ol.Var,
    square: ol.Var,
    learning_rate: ol.Var,
    *,
    alpha: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> tuple[ol.Var, ol.Var]:
    """A step of RMSprop."""
    _check_fractions(alpha=alpha)
    gradient = _decayed(param, gradient, weight_decay)
    square = alpha * square + (1 - alpha) * gradient * gradient
    return sgd(param, gradient / (xp.sqrt(square) + eps), learning_rate), square


@ol.composite(
    outputs=["*clipped", "norm"],
    samples=lambda rng: [(_arrays(rng, 2), {"max_norm": limit}) for limit in (1.0, 100.0)],
    reference=lambda xs, max_norm: ([x * min(1, max_norm / np.linalg.norm(xs)) for x in xs], np.linalg.norm(xs)),
)
def clip_by_global_norm(gradients: list[ol.Var], *, max_norm: float) -> tuple[list[ol.Var], ol.Var]:
    """The gradients, scaled together so that their joint L2 norm is at most `max_norm`; and that norm before."""
    if not gradients or max_norm <= 0:
        raise ValueError(f"clipping needs some gradients and a positive max_norm, got {max_norm}")
    parts = [part for x in gradients for part in ((x.real, x.imag) if is_complex(x) else (x,))]
    wide = promoted(np.float32, *parts)
    norm = xp.sqrt(xp.sum(xp.stack([xp.sum(xp.square(xp.astype(part, wide))) for part in parts])))
    scale = max_norm / xp.maximum(norm, max_norm)
    return [gradient * xp.astype(scale, part_of(gradient)) for gradient in gradients], norm
