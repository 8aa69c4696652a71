"""Sizes, layouts, costs, subscripts and progress: what every stage shares."""

from ._costs import function_cost
from ._layout import Layout, loop_nest, permutation, row_major
from ._progress import progress, showing_progress
from ._size import Size, Space
from ._sizes import ceil_div, common_divisor, content, greatest, has_sizes, hint, least, quotient, rank, surely
from ._subscripts import split_subscripts
