import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn


def test_the_rate_the_scale_and_the_gradient(device):
    x = np.ones(20_000, np.float32)
    function = ol.vjp(lambda x: nn.dropout(x, 0.25), device=device)
    values, gradient = function(x, x)
    assert values.dtype == np.float32
    assert set(values) == {0, np.float32(4 / 3)}
    assert abs(np.mean(values == 0) - 0.25) < 0.015
    np.testing.assert_array_equal(gradient, values)
    assert np.any(function(x, x)[0] != values)


def test_the_mode_is_an_input(device):
    program = ol.trace(lambda x, training: nn.dropout(x, training=training), x="float32[n]", training="bool[]")
    executor, x = ol.Executor(device), np.ones(64, np.float32)
    first, second, evaluated = (executor.run(program, {"x": x, "training": t})["out"] for t in (True, True, False))
    assert np.any(first != second)
    np.testing.assert_array_equal(evaluated, x)


def test_a_key_gives_one_mask_on_every_device():
    masks = [ol.jit(lambda x: nn.dropout(x, key=xp.random.key(3)), d)(np.ones((3, 21))) for d in ("numpy", "cpu")]
    np.testing.assert_array_equal(*masks)


@pytest.mark.parametrize(("rate", "expected"), [(0, [1, np.inf, np.nan]), (1, [0, 0, 0])])
def test_the_extreme_rates(rate, expected):
    np.testing.assert_array_equal(nn.dropout(np.array([1, np.inf, np.nan]), rate), expected)
