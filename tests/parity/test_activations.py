import numpy as np
import pytest

import oploom_activations as act

torch = pytest.importorskip("torch")
F = torch.nn.functional

# The other families are built from these ops, so only these are run on every target.
pytestmark = pytest.mark.parametrize(
    "target", ["numpy-float16", "numpy-float32", "numpy-float64", "cpu-float32", "cpu-float64"], indirect=True
)

# The corners of each piecewise activation are among these.
POINTS = np.concatenate([[0, 0.5, -0.5, 1, 2, -1, 3, -3, 6, 30, -30], np.random.default_rng(0).normal(size=26) * 3])


def hard_sigmoid(x):
    return F.hardtanh(x / 6 + 0.5, 0, 1)  # F.hardsigmoid has no second derivative, and a float32 slope


GROUPS = {
    "piecewise": [
        (act.relu, F.relu),
        (act.relu6, F.relu6),
        (lambda x: act.brelu(x, t_min=-1.0, t_max=2.0), lambda x: F.hardtanh(x, -1, 2)),
        (lambda x: act.leaky_relu(x, alpha=0.2), lambda x: F.leaky_relu(x, 0.2)),
        (act.thresholded_relu, lambda x: F.threshold(x, 1, 0)),
        (act.hard_shrink, F.hardshrink),
        (act.softshrink, F.softshrink),
        (act.hard_sigmoid, hard_sigmoid),
        (act.hard_swish, F.hardswish),
    ],
    "saturating": [
        (act.sigmoid, torch.sigmoid),
        (act.logsigmoid, F.logsigmoid),
        (lambda x: act.softplus(x, beta=2.0), lambda x: F.softplus(x, 2, 100)),
        (act.softsign, F.softsign),
        (act.tanh_shrink, F.tanhshrink),
    ],
    "exponential": [
        (lambda x: act.elu(x, alpha=0.7), lambda x: F.elu(x, 0.7)),
        (lambda x: act.celu(x, alpha=0.5), lambda x: F.celu(x, 0.5)),
        (act.selu, F.selu),
    ],
    "gated": [
        (act.silu, F.silu),
        (act.mish, F.mish),
        (act.gelu, F.gelu),
        (lambda x: act.gelu(x, approximate="tanh"), lambda x: F.gelu(x, approximate="tanh")),
    ],
}


# ELU's and PReLU's second derivatives do not exist at 0, and PyTorch takes the other side's there.
AT_AND_OFF_ZERO = [(POINTS[:36], 1), (POINTS[1:], 2)]


@pytest.mark.parametrize("name", GROUPS)
def test_elementwise(agree, name):
    def each(side):
        return lambda *xs: [pair[side](x) for pair, x in zip(GROUPS[name], xs, strict=True)]

    for points, order in AT_AND_OFF_ZERO if name == "exponential" else [(POINTS, 2)]:
        agree(each(0), each(1), *[points] * len(GROUPS[name]), order=order)


def test_along_an_axis(agree):
    agree(
        lambda x: [act.softmax(x * 9), act.log_softmax(x * 4, axis=-3), act.glu(x, axis=1)],
        lambda x: [F.softmax(x * 9, -1), F.log_softmax(x * 4, -3), F.glu(x, 1)],
        np.random.default_rng(0).integers(-32, 32, (3, 4, 9)) / 16,
    )


def test_prelu(agree):
    for points, order in AT_AND_OFF_ZERO:
        agree(lambda x, a: act.prelu(x, a[:, None]), F.prelu, points.reshape(2, 3, 6), 3, order=order)


def test_rank_0_and_size_0(agree):
    agree(
        lambda a, e: [act.gelu(a), act.relu(e), act.softmax(e), act.log_softmax(e, axis=0)],
        lambda a, e: [F.gelu(a), F.relu(e), F.softmax(e, -1), F.log_softmax(e, 0)],
        (),
        (0, 3),
    )
