"""The code of each kind of kernel."""

from ._codegen import Code, Compiled, compile_kernels, loaded
from ._frame import SCRATCH_BYTES, SLAB_BYTES
from ._rebase import rebased
from ._refine import refine
