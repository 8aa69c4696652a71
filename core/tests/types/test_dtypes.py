"""The table of dtypes."""

import itertools

import numpy as np
import pytest

import oploom as ol
from oploom import dtypes

OWN = [dtype for dtype in dtypes.ALL if dtype != "bfloat16"]


@pytest.mark.parametrize("dtype", OWN, ids=str)
def test_the_table_agrees_with_numpy(dtype):
    for holder in (dtype, dtype.type, dtype.name, np.zeros(1, dtype), ol.Spec((), dtype)):
        assert dtypes.kind_of(holder) == dtype.kind
        assert dtypes.is_float(holder) == np.issubdtype(dtype, np.floating)
        assert dtypes.is_inexact(holder) == np.issubdtype(dtype, np.inexact)
        assert dtypes.part_of(holder) == np.zeros(1, dtype).real.dtype
        assert dtypes.is_integer(holder) == np.issubdtype(dtype, np.integer)
        assert dtypes.is_narrow(holder) == (dtype == np.float16)
        assert dtypes.computed_in(holder) == (np.float32 if dtype == np.float16 else dtype)
    with np.errstate(all="ignore"):
        some = np.array([-1e30, -1, 0, 1, 255, 1e30]).astype(dtype)
    low, high = np.array(dtypes.extremes(dtype), dtype)
    assert low <= some.min() < some.max() <= high


def test_promotion_is_numpys():
    for pair in itertools.product(OWN, [*OWN, True, 1, 1.0, 1j]):
        assert dtypes.promoted(*pair) == np.result_type(*pair)


def test_bfloat16_promotes_as_its_own_library_multiplies():
    one = np.ones(1, "bfloat16")
    for dtype in dtypes.ALL:
        assert dtypes.promoted(one, dtype) == dtypes.promoted(dtype, one) == (one * np.ones(1, dtype)).dtype
    assert [dtypes.promoted(one, number) for number in (1, 1.0, 1j)] == ["bfloat16", "bfloat16", "complex64"]
