"""Formulas that stand in for what ONNX Runtime lacks in float64 are accurate to a few ulps."""

import math

import numpy as np

import oploom as ol
import oploom_math as xp


def test_erf(peer, tmp_path):
    x = np.concatenate([np.linspace(-7, 7, 1001), np.logspace(-300, 0, 31)])
    ol.save(ol.trace(lambda x: xp.erf(x), x=x), tmp_path / "erf.onnx")
    (actual,) = peer(tmp_path / "erf.onnx", {"x": x})
    np.testing.assert_allclose(actual, [math.erf(value) for value in x], rtol=8 * np.finfo(float).eps)
