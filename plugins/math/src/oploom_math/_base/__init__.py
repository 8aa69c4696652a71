"""What the op modules share."""

from ._common import (
    Axes,
    all_axes,
    array,
    as_dtype,
    as_shape,
    as_size,
    check_at_least,
    check_axes,
    check_lengths,
    integer,
    one_axis,
    operand,
    replaced,
    shifted,
    sum_to,
    unchanged,
)
from ._samples import Draw, Rng, Sample, above_zero, binary_samples, inside_unit, logical, real, unary_samples, whole
from ._ufuncs import Binary, Unary, binary, ufunc_rule, unary
