"""Loop kernels: elementwise work, reductions, gathers and scatters."""

from ._loops import chunk_count, combining_kernel, loop_function, output_size, partial_count
from ._tiling import TiledLoop, tile
