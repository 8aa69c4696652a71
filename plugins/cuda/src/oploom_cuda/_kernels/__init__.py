"""From the compiler's kernels to CUDA source. Nothing here needs a card."""

from ._lowering import lowered
from ._scalars import DTYPES, FUNCTIONS
from ._tasks import ALIGNMENT, THREADS, Gemm, Spare, aligned
from ._waves import Job, Source, source, waves
