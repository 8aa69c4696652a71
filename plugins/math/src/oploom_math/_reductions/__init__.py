"""Ops that combine the elements along an axis."""

from ._cumulative import cumulative_sum
from ._reduce import max, min, positions, sum
