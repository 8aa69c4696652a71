"""From the compiler's kernels to CUDA source. Nothing here needs a card."""

from ._lines import add_running, add_sort
from ._loops import add_map, add_reduction
from ._products import add_product
from ._scalars import DTYPES, FUNCTIONS
from ._scatters import add_fold, add_scatter
from ._tasks import ALIGNMENT, THREADS, Gemm, Operand, Spare, Tasks, aligned
from ._waves import Job, Source, source, waves
