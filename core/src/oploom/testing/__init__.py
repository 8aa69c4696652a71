"""The conformance kit: checks for an op, driven by the `samples` and the `reference` that it declares.

A sample is a tuple of the op's inputs, with a dict of attributes last if it needs one. Floating-point inputs are
float64; values are checked in float32 too. `oploom check` runs the kit, and so does the pytest fixture `op_check`.
"""

from ._gradients import check_gradients
from ._suite import check_op, ops_of

__all__ = ["check_gradients", "check_op", "ops_of"]
