"""The dtype that several operands are brought to."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oploom.dtypes import DType, is_complex, is_inexact, is_integer, part_of, promoted
from oploom.internal import warn_at_user_line


def common_dtype(*xs: Any) -> DType:
    note_widening(xs, dtype := promoted(*xs))
    return dtype


def note_widening(xs: Sequence[Any], result: DType) -> None:
    if part_of(result) == np.float64 and (narrower := [x for x in xs if is_inexact(x) and part_of(x).itemsize < 8]):
        if any(map(is_integer, xs)):
            _warn("An integer array")
        elif any(x.ndim for x in narrower):
            _warn("A float64 value")


@functools.cache
def _warn(cause: str) -> None:
    warn_at_user_line(
        f"{cause} has promoted float32 to float64, as it does in NumPy, so what follows is slower. "
        "Cast it first, with astype(x, float32)."
    )


def check_real(*xs: Any) -> None:
    if any(map(is_complex, xs)):
        raise ValueError("this op is not defined for complex numbers; take `abs`, `real` or `imag` first")
