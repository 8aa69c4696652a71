"""Ops that work element by element."""

from ._composed import floating, isfinite, isnan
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
