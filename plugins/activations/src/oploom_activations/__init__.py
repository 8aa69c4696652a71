"""Activation functions. Those that are plain mathematics, such as `tanh`, are in `oploom_math`."""

# ruff: noqa: I001 - Long lists of names stay in rows.

from collections.abc import Callable

import oploom as ol

from ._along_axis import glu, log_softmax, softmax
from ._piecewise import (
    brelu, hard_shrink, hard_sigmoid, hard_swish, leaky_relu, prelu, relu, relu6, softshrink, thresholded_relu,
)  # fmt: skip
from ._smooth import (
    celu, elu, gelu, logsigmoid, mish, selu, sigmoid, silu, soft_relu, softplus, softsign, stanh, swish, tanh_shrink,
)  # fmt: skip

_handles_symbols = True
__all__ = [
    "brelu", "celu", "elu", "gelu", "glu", "hard_shrink", "hard_sigmoid", "hard_swish", "leaky_relu", "log_softmax",
    "logsigmoid", "mish", "prelu", "relu", "relu6", "selu", "sigmoid", "silu", "soft_relu", "softmax", "softplus",
    "softshrink", "softsign", "stanh", "swish", "tanh_shrink", "thresholded_relu",
]  # fmt: skip


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for value in globals().values() if isinstance(value, ol.Op)))
