"""Functions of functions and of programs: `jit`, the derivatives, and `rewrite`."""

from ._jit import jit
from ._vmap import vmap
