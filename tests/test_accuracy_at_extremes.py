"""Sums of very many terms, and logarithms of sums that are very near 1."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import log_softmax, logsigmoid

SUMS = {  # the shape and the axes
    "all": ((10**8,), None),
    "rows": ((3, 10**7 + 1), 1),
    "few columns": ((10**7, 3), 0),
    "many columns": ((100_003, 300), 0),
    "around a kept axis": ((3001, 3, 3001), (0, 2)),
    "short runs": ((10**6, 3, 5), (0, 2)),
}


@pytest.mark.parametrize("case", SUMS)
def test_a_long_mean_does_not_drift(case, device):
    """Equal terms are the worst case, as every addition rounds the same way. NumPy's error on `all` is 2e-7."""
    shape, axis = SUMS[case]
    for value in np.float32([0.1, 0.7]):
        mean = ol.jit(lambda x: xp.mean(xp.broadcast_to(x, shape), axis=axis), device)(value)
        np.testing.assert_allclose(mean, value, rtol=6e-7)


def test_a_long_float64_sum_does_not_drift(device):
    total = ol.jit(xp.sum, device)(np.full(10**7, 0.1))
    np.testing.assert_allclose(total, 10**6, rtol=2e-15)


def test_the_statistics_of_long_data_do_not_drift(device):
    x = np.tile(np.float32([0.1, 0.3]), 10**7)
    wide = x.astype(float)
    found = ol.jit(lambda x: [xp.var(x), xp.linalg.vector_norm(x), xp.vecdot(x, x), x @ x], device)(x)
    np.testing.assert_allclose(found, [wide.var(), np.sqrt(wide @ wide), wide @ wide, wide @ wide], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "count"), [("float32", 10**6), ("float16", 30_000)])
def test_a_running_sum_does_not_drift(dtype, count, device):
    x = np.full((count, 2), 0.1, dtype)
    expected = (np.arange(1, count + 1) * float(x[0, 0])).astype(dtype)
    columns, row = ol.jit(lambda x: (xp.cumulative_sum(x, axis=0), xp.cumulative_sum(x[:, 0])), device)(x)
    np.testing.assert_allclose([*columns.T, row], [expected] * 3, rtol=np.finfo(dtype).eps)


TINY = {  # each is log(1 + exp(-gap))
    "log_softmax": lambda x: -log_softmax(x)[0],
    "log_softmax along columns": lambda x: -log_softmax(xp.stack([x, x + 3], axis=1), axis=0)[0, 1],
    "logsumexp": lambda x: xp.logsumexp(x - x[0]),
    "logaddexp": lambda x: xp.logaddexp(0, -x[0]),
    "logsigmoid": lambda x: -logsigmoid(x[0]),
    "cross_entropy": lambda x: nn.cross_entropy(x[None], np.array([0])),
    "binary_cross_entropy": lambda x: nn.binary_cross_entropy_with_logits(x[0], 1.0),
}


@pytest.mark.parametrize("case", TINY)
@pytest.mark.parametrize(("dtype", "gap"), [("float32", 20), ("float32", 80), ("float64", 50), ("float16", 8)])
def test_a_log_probability_near_zero_keeps_its_digits(case, dtype, gap, device):
    found = ol.jit(TINY[case], device)(np.array([gap, 0], dtype))
    np.testing.assert_allclose(found, np.log1p(np.exp(-gap)), rtol=4 * np.finfo(dtype).eps)


def test_tied_and_infinite_scores(device):
    x = np.array([[5, 5, 5, -np.inf], [7, -np.inf, -np.inf, -np.inf]], np.float32)
    logs, totals = ol.jit(lambda x: (log_softmax(x), xp.logsumexp(x, axis=1)), device)(x)
    np.testing.assert_allclose(logs, [[*[-np.log(3)] * 3, -np.inf], [0, *[-np.inf] * 3]], rtol=2e-7)
    np.testing.assert_allclose(totals, [5 + np.log(3), 7], rtol=2e-7)
