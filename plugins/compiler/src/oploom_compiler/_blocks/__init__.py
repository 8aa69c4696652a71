"""Rows in blocks: a product whose result is far larger than its operands, as attention's scores are, is never whole.

All that is computed from it is done for some rows at a time, and the backward pass computes it again.
"""

from ._rewrite import with_rows_in_blocks
from ._running import run_stage
from ._stage import is_stage
