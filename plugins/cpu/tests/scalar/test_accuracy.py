"""A quick run of the accuracy benchmark."""

import accuracy
import pytest

from oploom_cpu._scalar import _exponential, _trigonometric


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", _exponential.FUNCTIONS | _trigonometric.FUNCTIONS)
def test_error_is_at_most_four_ulps(name, dtype):
    if slow := accuracy.needs_mpmath(name, dtype):
        pytest.importorskip("mpmath")
    error, args, _ = accuracy.largest_error(name, dtype, 3000 if slow else 60_000)
    assert error <= 4, args
