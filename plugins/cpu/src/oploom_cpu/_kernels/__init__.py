"""The code of each kind of kernel."""

from ._codegen import compile_kernels
from ._frame import SCRATCH_BYTES, SLAB_BYTES
from ._rebase import rebased
from ._refine import refine
