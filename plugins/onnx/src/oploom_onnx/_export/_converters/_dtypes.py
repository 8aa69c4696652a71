"""Stand-ins for the dtypes that an ONNX op, or its usual implementation, does not take."""

import functools
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float, kind_of

from .._use import Converter, ExportedOp, node

_TOP_BIT = np.uint64(2**63)


def elementwise(op_type: str, *xs: ol.Var, dtype: Any = None, **attrs: Any) -> ol.Var:
    """A node that broadcasts its inputs. Its dtype is by default that of the last."""
    spec = ol.Spec(ol.dims.broadcast_shapes(*(x.shape for x in xs)), xs[-1].dtype if dtype is None else dtype)
    return node(op_type, *xs, out=spec, **attrs)  # type: ignore[no-any-return]


def at_least_32_bits(x: ol.Var) -> ol.Var:
    """The same values as int32 or float32, if their dtype is narrower."""
    return x if x.dtype.itemsize >= 4 else xp.astype(x, np.float32 if is_float(x) else np.int32)


def modular(x: ol.Var) -> ol.Var:
    """Integers and bools as int32 or int64, whose sums and products are right once they are cast back."""
    return x if is_float(x) else xp.astype(x, np.int64 if x.dtype.itemsize == 8 else np.int32)


def ordered(x: ol.Var) -> ol.Var:
    """Integers and bools as int32 or int64 in the same order. `from_ordered` undoes it."""
    if kind_of(x) == "u" and x.dtype.itemsize >= 4:
        return xp.astype(x ^ _TOP_BIT if x.dtype == np.uint64 else x, np.int64)
    return modular(x)


def from_ordered(x: ol.Var, dtype: np.dtype[Any]) -> ol.Var:
    return xp.astype(x, dtype) ^ _TOP_BIT if dtype == np.uint64 else xp.astype(x, dtype)


def is_single_or_half(*xs: ol.Var | None) -> bool:
    """Whether these are all float32 or all float16, the dtypes for which runtimes have the high-level ops."""
    return {x.dtype.name for x in xs if x is not None} in ({"float32"}, {"float16"})


def for_single_or_half(converter: Converter) -> Converter:
    """Leaves the op to its expansion unless its inputs are all float32 or all float16."""

    @functools.wraps(converter)
    def convert(op: ExportedOp, *xs: ol.Var | None, **attrs: Any) -> Any:
        return converter(op, *xs, **attrs) if is_single_or_half(*xs) else None

    return convert
