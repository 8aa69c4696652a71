"""Layers: functions that declare their own parameters, for use inside `oploom.trace`.

A layer called `name` declares `name.weight`, `name.bias` and so on; calling it again with that name shares them.
Initial values follow PyTorch's rules, and depend only on the name and `oploom.seed`.
"""

import math
from collections.abc import Sequence

import numpy as np

import oploom as ol
from oploom.dtypes import is_float

from . import _convolution, _linear, _norms
from ._common import Ints
from ._mode import mode

__all__ = ["batch_norm", "conv", "conv_transpose", "embedding", "group_norm", "layer_norm", "linear", "rms_norm"]


def _dtype(x: ol.Var) -> np.dtype[np.floating]:
    return x.dtype if is_float(x) else np.dtype(np.float32)


def _fixed(x: ol.Var, axis: int, name: str) -> int:
    if not isinstance(x, ol.Var):
        raise ol.OploomError(f"the layer {name!r} declares parameters, so call it on a variable inside `trace`")
    if not -x.ndim <= axis < x.ndim or not isinstance(size := x.shape[axis], int):
        raise ol.OploomError(f"the layer {name!r} needs a fixed size for axis {axis} of its input, got {x.spec}")
    return size


def _check_weight(name: str, shape: Sequence[int], *, drawn: type[np.floating], kept: np.dtype[np.floating]) -> None:
    """The array that is drawn and the one that the program keeps are in memory together."""
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise ol.OploomError(f"the layer {name!r} would have a weight of shape {tuple(shape)}")
    itemsize = np.dtype(drawn).itemsize + kept.itemsize
    what = f"the layer {name!r}, with a weight of shape {tuple(shape)},"
    ol.get_device("numpy").check_memory(math.prod(map(int, shape)) * itemsize, what)


def _per_group(count: int, groups: int, name: str) -> int:
    if groups < 1 or count % groups:
        raise ol.OploomError(f"the layer {name!r} cannot divide {count} channels into {groups} groups")
    return count // groups


def _affine(x: ol.Var, name: str, shape: Sequence[int], fan_in: int, outputs: int, bias: bool) -> list[ol.Var | None]:
    _check_weight(name, shape, drawn=np.float64, kept=_dtype(x))
    bound = 1 / math.sqrt(fan_in)

    def uniform(key: str, shape: Sequence[int]) -> ol.Var:
        return ol.parameter(f"{name}.{key}", lambda rng: rng.uniform(-bound, bound, shape).astype(_dtype(x)))

    return [uniform("weight", shape), uniform("bias", [outputs]) if bias else None]


def _filled(x: ol.Var, name: str, key: str, axis: int, value: float, trainable: bool = True) -> ol.Var:
    filled = np.broadcast_to(np.array(value, _dtype(x)), _fixed(x, axis, name))
    return ol.parameter(f"{name}.{key}", filled, trainable=trainable)


def _window(x: ol.Var, size: Ints) -> tuple[int, ...]:
    return tuple(size) if isinstance(size, Sequence) else (size,) * (x.ndim - 2)


def linear(x: ol.Var, features: int, *, name: str, bias: bool = True) -> ol.Var:
    """An affine map of the last axis to `features` values."""
    inputs = _fixed(x, -1, name)
    return _linear.linear(x, *_affine(x, name, (inputs, features), inputs, features, bias))


def conv(
    x: ol.Var,
    features: int,
    size: Ints,
    *,
    name: str,
    bias: bool = True,
    groups: int = 1,
    **geometry: Ints | str,
) -> ol.Var:
    """A convolution of `[batch, channels, ...]`. It passes on `stride`, `padding` and `dilation`."""
    shape = (features, _per_group(_fixed(x, 1, name), groups, name), *_window(x, size))
    parameters = _affine(x, name, shape, math.prod(shape[1:]), features, bias)
    return _convolution.conv(x, *parameters, groups=groups, **geometry)


def conv_transpose(
    x: ol.Var,
    features: int,
    size: Ints,
    *,
    name: str,
    bias: bool = True,
    groups: int = 1,
    **geometry: Ints,
) -> ol.Var:
    """A transposed convolution. It passes on `stride`, `padding`, `output_padding` and `dilation`."""
    shape = (_fixed(x, 1, name), _per_group(features, groups, name), *_window(x, size))
    parameters = _affine(x, name, shape, math.prod(shape[1:]), features, bias)
    return _convolution.conv_transpose(x, *parameters, groups=groups, **geometry)


def embedding(indices: ol.Var, count: int, features: int, *, name: str) -> ol.Var:
    """A float32 table of `count` rows, drawn from the standard normal distribution."""
    _check_weight(name, (count, features), drawn=np.float32, kept=np.dtype(np.float32))
    table = ol.parameter(f"{name}.weight", lambda rng: rng.standard_normal((count, features), np.float32))
    return _linear.embedding(indices, table)


def layer_norm(x: ol.Var, *, name: str, eps: float = 1e-5) -> ol.Var:
    """Layer normalisation of the last axis."""
    return _norms.layer_norm(x, _filled(x, name, "weight", -1, 1), _filled(x, name, "bias", -1, 0), eps=eps)


def rms_norm(x: ol.Var, *, name: str, eps: float = 1e-6) -> ol.Var:
    """RMS normalisation of the last axis."""
    return _norms.rms_norm(x, _filled(x, name, "weight", -1, 1), eps=eps)


def group_norm(x: ol.Var, groups: int, *, name: str, eps: float = 1e-5) -> ol.Var:
    """Group normalisation of `[batch, channels, ...]`."""
    weight, bias = _filled(x, name, "weight", 1, 1), _filled(x, name, "bias", 1, 0)
    return _norms.group_norm(x, weight, bias, groups=groups, eps=eps)


def batch_norm(
    x: ol.Var, *, name: str, training: ol.Operand | None = None, momentum: float = 0.1, eps: float = 1e-5
) -> ol.Var:
    """Batch normalisation of `[batch, channels, ...]`. Each run in `training` updates `name.mean` and `name.var`.

    `training` defaults to the model's input of that name, or else to true.
    """
    mean, var = (_filled(x, name, key, 1, value, trainable=False) for key, value in [("mean", 0), ("var", 1)])
    weight, bias = _filled(x, name, "weight", 1, 1), _filled(x, name, "bias", 1, 0)
    out, new_mean, new_var = _norms.batch_norm(
        x, mean, var, weight, bias, mode(training, x), momentum=momentum, eps=eps
    )
    ol.update(mean, new_mean)
    ol.update(var, new_var)
    return out
