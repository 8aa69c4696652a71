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
    check_device,
    check_lengths,
    integer,
    one_axis,
    operand,
    replaced,
    shifted,
    sum_to,
    unchanged,
)
from ._promotion import check_real, common_dtype, note_widening
from ._samples import (
    Draw,
    Rng,
    Sample,
    above_zero,
    binary_samples,
    imaginary,
    inside_unit,
    logical,
    real,
    unary_samples,
    whole,
)
from ._ufuncs import Binary, Unary, binary, ufunc_rule, unary
