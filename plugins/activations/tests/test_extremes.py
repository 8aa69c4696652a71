"""Values and gradients at 0, far out, at the infinities, and for NaN."""

import functools
import math

import numpy as np
import pytest

import oploom as ol
import oploom_activations as act
import oploom_math as xp

INF, NAN = math.inf, math.nan
POINTS = [-INF, -800, 0, 800, INF, NAN]
LINE, STEP, LOG2 = [0, 0, 0, 800, INF], [0, 0, 0, 1, 1], math.log(2)
SELU, SELU_LOW = 1.0507009873554805, 1.7580993408473766


def bump(slope):
    return [0, 0, slope, 0, 0]


def rising(slope):
    return [0, 0, slope, 1, 1]


# The values and the slopes at each point but NaN.
LIMITS = {
    "relu": (LINE, STEP),
    "brelu": ([0, 0, 0, 24, 24], bump(0)),
    "relu6": ([0, 0, 0, 6, 6], bump(0)),
    "leaky_relu": ([-INF, -8, 0, 800, INF], [0.01, 0.01, 0.01, 1, 1]),
    "prelu": ([-INF, -200, 0, 800, INF], [0.25, 0.25, 0.25, 1, 1]),
    "thresholded_relu": (LINE, STEP),
    "hard_shrink": (POINTS[:5], [1, 1, 0, 1, 1]),
    "softshrink": ([-INF, -799.5, 0, 799.5, INF], [1, 1, 0, 1, 1]),
    "tanh_shrink": ([-INF, -799, 0, 799, INF], [1, 1, 0, 1, 1]),
    "hard_sigmoid": (rising(0.5), bump(1 / 6)),
    "sigmoid": (rising(0.5), bump(0.25)),
    "softplus": ([0, 0, LOG2, 800, INF], rising(0.5)),
    "logsigmoid": ([-INF, -800, -LOG2, 0, 0], rising(0.5)[::-1]),
    "soft_relu": ([math.exp(-40), math.exp(-40), LOG2, 40, 40], bump(0.5)),
    "softsign": ([-1, -800 / 801, 0, 800 / 801, 1], [0, 801**-2, 1, 801**-2, 0]),
    "stanh": ([-1.7159, -1.7159, 0, 1.7159, 1.7159], bump(1.7159 * 2 / 3)),
    "elu": ([-1, -1, 0, 800, INF], rising(1)),
    "celu": ([-1, -1, 0, 800, INF], rising(1)),
    "selu": ([-SELU_LOW, -SELU_LOW, 0, 800 * SELU, INF], [0, 0, SELU_LOW, SELU, SELU]),
    "mish": (LINE, rising(0.6)),
    **dict.fromkeys(["hard_swish", "swish", "silu", "gelu", "gelu_tanh"], (LINE, rising(0.5))),
}
BOUND = {"prelu": lambda x: act.prelu(x, 0.25), "gelu_tanh": functools.partial(act.gelu, approximate="tanh")}
FUNCTIONS = {name: BOUND.get(name) or getattr(act, name) for name in LIMITS}


def slope(function):
    return ol.grad(lambda x: xp.sum(function(x)))


def test_every_activation_is_listed():
    assert set(act.__all__) - set(LIMITS) == {"glu", "log_softmax", "softmax"}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_limits(device, dtype):
    results = ol.jit(lambda x: {n: (f(x), slope(f)(x)) for n, f in FUNCTIONS.items()}, device)(np.array(POINTS, dtype))
    limits = np.finfo(dtype)
    for name, (values, slopes) in results.items():
        assert values.dtype == slopes.dtype == dtype, name
        close = functools.partial(np.testing.assert_allclose, rtol=4 * limits.eps, atol=limits.tiny, err_msg=name)
        close(values, [*LIMITS[name][0], NAN])
        close(slopes[:5], LIMITS[name][1])


def test_a_smooth_activations_gradient_keeps_nan(device):
    smooth = "sigmoid softplus logsigmoid soft_relu softsign stanh tanh_shrink elu celu selu mish silu gelu gelu_tanh"
    slopes = ol.jit(lambda x: {name: slope(FUNCTIONS[name])(x) for name in smooth.split()}, device)(np.array(NAN))
    assert [name for name, value in slopes.items() if not np.isnan(value)] == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_curvature_vanishes_far_out(dtype):
    x = np.array([-INF, np.finfo(dtype).min, -800, 800, np.finfo(dtype).max, INF], dtype)
    results = ol.jit(lambda x: {name: slope(slope(f))(x) for name, f in FUNCTIONS.items()}, "numpy")(x)
    assert [name for name, values in results.items() if not np.all(abs(values) < 1e-8)] == []


def test_a_slope_of_zero_stops_an_infinity():
    np.testing.assert_array_equal(act.leaky_relu(np.array([-INF, INF, NAN]), alpha=0.0), [0, INF, NAN])


def test_along_an_axis(device):
    x = np.array([[800, -800], [-INF, 0], [800, 800], [NAN, 0]])
    weights = np.array([1.0, 3])

    def results(x):
        functions = act.softmax, act.log_softmax
        return [f(x) for f in functions] + [ol.vjp(f)(x, xp.broadcast_to(weights, x.shape))[1] for f in functions]

    expected = [
        [[1, 0], [0, 1], [0.5, 0.5], [NAN, NAN]],
        [[0, -1600], [-INF, 0], [-LOG2, -LOG2], [NAN, NAN]],
        [[0, 0], [0, 0], [-0.5, 0.5], [NAN, NAN]],
        [[-3, 3], [1, -1], [-1, 1], [NAN, NAN]],
    ]
    np.testing.assert_allclose(ol.jit(results, device)(x), expected, rtol=1e-14)
    gates = np.array([[2, -INF], [2, -800], [2, 0], [2, 800], [2, INF], [2, NAN]])
    values, slopes = ol.vjp(act.glu, device=device)(gates, np.ones((6, 1)))
    np.testing.assert_allclose(values[:, 0], [0, 0, 1, 2, 2, NAN], atol=1e-300)
    np.testing.assert_allclose(slopes.T, [[*rising(0.5), NAN], [*bump(0.5), NAN]], atol=1e-300)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64])
def test_integers_give_the_values_that_floats_do(dtype):
    x = np.array([0, 1, 5, 127, -128, -3]).astype(dtype)
    for name, function in FUNCTIONS.items():
        np.testing.assert_allclose(function(x), function(x.astype(float)), rtol=2e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("brelu", {"t_min": 2.0, "t_max": 1.0}),
        ("softshrink", {"threshold": -1.0}),
        ("softplus", {"beta": 0.0}),
        ("celu", {"alpha": 0.0}),
        ("gelu", {"approximate": "erf"}),
        ("softmax", {"axis": 1}),
        ("glu", {}),
    ],
)
def test_bad_input(name, options):
    with pytest.raises(ol.OploomError, match=name):
        getattr(act, name)(np.zeros(3), **options)
