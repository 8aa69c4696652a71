"""A quick run of the accuracy benchmark."""

import runpy
from pathlib import Path

import pytest

from oploom_cpu._scalar import _exponential, _trigonometric

SCRIPT = Path(__file__).parents[3] / "tests" / "benchmarks" / "accuracy.py"
ACCURACY = runpy.run_path(str(SCRIPT))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", _exponential.FUNCTIONS | _trigonometric.FUNCTIONS)
def test_error_is_at_most_four_ulps(name, dtype):
    if slow := ACCURACY["needs_mpmath"](name, dtype):
        pytest.importorskip("mpmath")
    error, args, _ = ACCURACY["largest_error"](name, dtype, 3000 if slow else 60_000)
    assert error <= 4, args
