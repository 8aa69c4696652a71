"""Making a primitive of a NumPy ufunc."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol

from ._promotion import check_real, note_widening
from ._samples import Draw, binary_samples, real, unary_samples, whole

Unary: TypeAlias = ol.Op[[ol.Operand], ol.Var]
Binary: TypeAlias = ol.Op[[ol.Operand, ol.Operand], ol.Var]


_ORDERING = (np.maximum, np.minimum, np.less, np.less_equal)


def ufunc_rule(ufunc: np.ufunc) -> Callable[..., ol.Spec]:
    def rule(*xs: ol.Spec) -> ol.Spec:
        if ufunc in _ORDERING:
            check_real(*xs)
        try:
            dtype = ufunc.resolve_dtypes((*(x.dtype for x in xs), None))[-1]
        except TypeError:
            raise ValueError(f"this op is not defined for {' and '.join(str(x.dtype) for x in xs)}") from None
        note_widening(xs, dtype)
        return ol.Spec(ol.dims.broadcast_shapes(*(x.shape for x in xs)), dtype)

    return rule


def _primitive(name: str, ufunc: np.ufunc, grad: Any, samples: Any) -> Callable[[Any], ol.Op[..., ol.Var]]:
    return ol.kernel(
        ufunc_rule(ufunc), name=name, grad=grad, complex=True, vmap="elementwise", samples=samples, reference=ufunc
    )


def unary(name: str, ufunc: np.ufunc, doc: str, grad: Any, draws: Sequence[Draw] = (real,)) -> Unary:
    def function(x: Any) -> Any:
        return ufunc(x)

    function.__doc__ = doc
    return _primitive(name, ufunc, grad, unary_samples(*draws))(function)


def binary(name: str, ufunc: np.ufunc, doc: str, grad: Any, draws: Sequence[Draw] = (real, whole)) -> Binary:
    def function(x1: Any, x2: Any) -> Any:
        return ufunc(x1, x2)

    function.__doc__ = doc
    return _primitive(name, ufunc, grad, binary_samples(*draws))(function)
