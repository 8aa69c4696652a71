"""Ops that work element by element."""

from ._composed import floating, isfinite, isnan
from ._parts import complex_op, conjugated, imag_op, real_op
from ._scalar import (
    accumulated,
    add,
    astype,
    cos,
    exp,
    log,
    log1p,
    maximum,
    minimum,
    nextafter,
    remainder,
    sqrt,
    subtract,
    tanh,
    unbroadcast,
    where,
)
from ._threefry import random_bits
