import numpy as np
import pytest

import oploom as ol
from oploom.dtypes import computed_in, is_inexact, is_narrow, limits_of


@pytest.fixture
def same():
    """Assert that two nestings of arrays have the same shapes, dtypes and values, to within rounding."""

    def check(got, expected, what=""):
        for index, (a, b) in enumerate(zip(ol.tree.flatten(got)[0], ol.tree.flatten(expected)[0], strict=True)):
            a, b, where = np.asarray(a), np.asarray(b), f"{what}, array {index}"
            assert (a.shape, a.dtype) == (b.shape, b.dtype), where
            if is_inexact(b):
                tolerance = float(limits_of(b).eps) * (4 if is_narrow(b) else 64)
                np.testing.assert_allclose(
                    a.astype(computed_in(a)), b.astype(computed_in(b)), rtol=tolerance, atol=tolerance, err_msg=where
                )
            else:
                np.testing.assert_array_equal(a, b, err_msg=where)

    return check


@pytest.fixture
def reloaded(tmp_path):
    def round_trip(program):
        ol.save(program, tmp_path / "program.oploom")
        return ol.load(tmp_path / "program.oploom")

    return round_trip
