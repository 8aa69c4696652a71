import functools

import numpy as np
import pytest

import oploom as ol
from oploom.tree import flatten

from .guards import put_up_guards
from .variants import VECTORS, lower_limits, resize_vectors


@pytest.fixture(params=VECTORS.values(), ids=list(VECTORS))
def vectors(request, monkeypatch):
    """Runs a test once for each layout of vector registers."""
    resize_vectors(monkeypatch, request.param)


@pytest.fixture
def low_limits(monkeypatch):
    """Call it with a seed."""
    return functools.partial(lower_limits, monkeypatch)


@pytest.fixture
def guard_zones(monkeypatch):
    put_up_guards(monkeypatch)


@pytest.fixture
def agree(guard_zones):
    """Asserts that `cpu` gives exactly what `numpy` does, and touches nothing but its results and what is donated."""

    def check(function, *args, donate=(), signed_zeros=False):
        with np.errstate(all="ignore"):
            expected = flatten(ol.jit(function, "numpy")(*args))[0]
            fed = [arg.copy() for arg in args]
            actual = flatten(ol.jit(function, "cpu", donate=donate)(*fed))[0]
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"result {position}")
            if signed_zeros and wanted.dtype.kind == "f":
                zero = wanted == 0
                np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), f"result {position}")
        for position in set(range(len(args))) - set(donate):
            np.testing.assert_array_equal(fed[position], args[position], err_msg=f"argument {position}")

    return check
