"""Loops and branches: the ops that own blocks."""

from ._scan import scan
from ._while import while_loop
