import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_nn as nn

torch = pytest.importorskip("torch")
F = torch.nn.functional
rng = np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((2, 4, 11), (6, 2, 3), {"stride": 2, "padding": 3, "dilation": 2, "groups": 2}),
        ((2, 3, 7, 6), (4, 3, 3, 2), {"stride": (2, 3), "padding": (1, 0)}),
        ((1, 3, 5, 6), (6, 1, 2, 4), {"padding": "same", "dilation": (3, 1), "groups": 3}),
        ((1, 2, 4, 5, 3), (2, 2, 2, 3, 1), {"stride": (1, 2, 2), "padding": 1}),
        ((0, 2, 5), (3, 2, 2), {"padding": "valid"}),
    ],
)
def test_conv(agree, x, weight, options):
    theirs = getattr(F, f"conv{len(x) - 2}d")
    agree(lambda *a: nn.conv(*a, **options), lambda *a: theirs(*a, **options), x, weight, weight[0])


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((2, 4, 5), (4, 3, 3), {"stride": 3, "padding": 1, "output_padding": 2, "groups": 2}),
        ((2, 2, 3, 4), (2, 3, 2, 3), {"stride": (2, 1), "padding": (0, 2), "dilation": 2, "output_padding": 1}),
        ((1, 2, 2, 3, 2), (2, 2, 2, 2, 1), {"stride": 2}),
    ],
)
def test_conv_transpose(agree, x, weight, options):
    theirs, bias = getattr(F, f"conv_transpose{len(x) - 2}d"), weight[1] * options.get("groups", 1)
    agree(lambda *a: nn.conv_transpose(*a, **options), lambda *a: theirs(*a, **options), x, weight, bias)


def tied(*shape):
    return rng.integers(-2, 2, shape).astype(float)


@pytest.mark.parametrize(
    ("x", "size", "options"),
    [
        (tied(2, 2, 9), 2, {"stride": 2, "padding": 1, "ceil_mode": True}),
        (tied(1, 2, 8, 7), (3, 2), {"stride": 2, "padding": (1, 0), "ceil_mode": True}),
        (tied(1, 2, 4, 5, 4), 2, {}),
    ],
)
def test_pools_with_ties(agree, x, size, options):
    largest, mean = (getattr(F, f"{kind}_pool{x.ndim - 2}d") for kind in ("max", "avg"))
    counting = [{**options, "count_include_pad": flag} for flag in (True, False)]
    agree(
        lambda x: [nn.max_pool(x, size=size, **options), *(nn.avg_pool(x, size=size, **o) for o in counting)],
        lambda x: [largest(x, size, **options), *(mean(x, size, **o) for o in counting)],
        x,
    )


def test_every_small_pool_geometry():
    for n, size, stride, padding, gap, ceil in itertools.product(
        (1, 4, 5), (1, 2, 3), (1, 2, 3), (0, 1), (1, 2), (0, 1)
    ):
        x, options = tied(1, 1, 1, n), {"stride": stride, "padding": (0, padding), "ceil_mode": bool(ceil)}
        ours, theirs = (nn.max_pool, F.max_pool2d) if gap > 1 else (nn.avg_pool, F.avg_pool2d)
        options |= {"dilation": gap} if gap > 1 else {}
        try:
            expected = theirs(torch.tensor(x), (1, size), **options)
        except RuntimeError:
            continue
        np.testing.assert_allclose(ours(x, size=(1, size), **options), expected, err_msg=f"{n} {size} {options}")


@pytest.mark.parametrize(
    ("x", "size"), [(tied(2, 2, 3), 5), (tied(1, 2, 7, 6), (3, 2)), (tied(1, 1, 3, 5, 4), (1, 4, 3))]
)
def test_adaptive_pools_with_ties(agree, x, size):
    agree(
        lambda x: [nn.adaptive_max_pool(x, size=size), nn.adaptive_avg_pool(x, size=size)],
        lambda x: [getattr(F, f"adaptive_{kind}_pool{x.ndim - 2}d")(x, size) for kind in ("max", "avg")],
        x,
    )


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_its_running_statistics(agree, target, training):
    running = [np.array(values, target[1]) for values in ([0.5, -1, 0], [1, 2, 0.25])]

    def ours(x, weight, bias, flag):
        out, *new = nn.batch_norm(x, *running, weight, bias, flag, momentum=0.3, eps=1e-3)
        return out, *map(ol.stop_gradient, new)

    def theirs(x, weight, bias, flag):
        mean, var = (torch.tensor(values.astype(float)) for values in running)
        return F.batch_norm(x, mean, var, weight, bias, training, 0.3, 1e-3), mean.clone(), var.clone()

    agree(ours, theirs, (4, 3, 2, 5), 3, 3, np.array(training))


def attend(*args, **options):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(*args, **options)


HEADS = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)
ALLOWED = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], bool)
LABELS, CLASS_WEIGHTS = np.array([[0, 3, 1], [2, 3, 3]]), np.array([0.5, 2, 1, 1.5])
REDUCTIONS = [{"reduction": name} for name in ("mean", "sum", "none")]
ENTROPIES = [
    {"ignore_index": 1, "label_smoothing": 0.2},
    {"ignore_index": 3, "reduction": "none"},
    {"reduction": "sum"},
]
SHARES = np.array([[0.25, 0.5, 0.125, 0.125], [0.5, 0.25, 0.125, 0.125]])


def fixed(x, values):
    """A constant of the type of `x`, for the arguments that PyTorch does not differentiate."""
    return torch.tensor(values) if isinstance(x, torch.Tensor) else values.astype(x.dtype)


CASES = {
    "layer and rms norm": (
        lambda x, w, b: [nn.layer_norm(x, w, b), nn.layer_norm(x, eps=0.1), nn.rms_norm(x, w)],
        lambda x, w, b: [F.layer_norm(x, (3, 9), w, b), F.layer_norm(x, (9,), eps=0.1), F.rms_norm(x, (3, 9), w, 1e-6)],
        (2, 3, 9),
        (3, 9),
        (3, 9),
    ),
    "group and instance norm": (
        lambda x, w, b: [nn.group_norm(x, w, b, groups=2), nn.instance_norm(x, w, b)],
        lambda x, w, b: [F.group_norm(x, 2, w, b), F.instance_norm(x, weight=w, bias=b)],
        (2, 4, 3, 5),
        4,
        4,
    ),
    "linear and embedding": (
        lambda i, w, b: [nn.linear(nn.embedding(i, w), w.T, b), nn.embedding(i, w, padding_index=-1)],
        lambda i, w, b: [F.linear(F.embedding(i, w), w, b), F.embedding(i, w, -1)],
        LABELS,
        (4, 5),
        4,
        {"order": 1},  # PyTorch's second derivative forgets the padding index
    ),
    "embedding twice": (lambda i, w: nn.embedding(i, w) ** 2, lambda i, w: F.embedding(i, w) ** 2, LABELS, (4, 5)),
    "causal attention": (
        lambda *a: nn.scaled_dot_product_attention(*a, causal=True, scale=0.3),
        lambda *a: attend(*a, is_causal=True, scale=0.3),
        *HEADS,
    ),
    "attention with a blind query": (nn.scaled_dot_product_attention, attend, *HEADS, ALLOWED),
    "attention with a bias": (nn.scaled_dot_product_attention, attend, *HEADS, (2, 1, 1, 5)),
    "cross-entropy": (
        lambda x, y: [nn.cross_entropy(x, y, axis=1, **options) for options in ENTROPIES],
        lambda x, y: [F.cross_entropy(x, y, **options) for options in ENTROPIES],
        (2, 4, 3),
        LABELS,
    ),
    "weighted cross-entropy": (
        lambda x, y: nn.cross_entropy(x, y, fixed(x, CLASS_WEIGHTS), axis=-2, **ENTROPIES[0]),
        lambda x, y: F.cross_entropy(x, y, fixed(x, CLASS_WEIGHTS), **ENTROPIES[0]),
        (2, 4, 3),
        LABELS,
    ),
    "cross-entropy with masked classes": (
        *(lambda x, y, m=m: m.cross_entropy(x + fixed(x, np.array([0, -np.inf, 0, 0])), y) for m in (nn, F)),
        (3, 4),
        np.array([0, -100, 3]),
    ),
    "cross-entropy of probabilities": (
        *(lambda x, p, m=m: m.cross_entropy(x, p, fixed(x, CLASS_WEIGHTS), label_smoothing=0.1) for m in (nn, F)),
        (2, 4),
        SHARES,
    ),
    "binary cross-entropy": (
        *(
            lambda x, p, m=m: [
                m.binary_cross_entropy_with_logits(x * 40, p, reduction="none"),
                m.binary_cross_entropy_with_logits(x, p, fixed(x, SHARES), pos_weight=fixed(x, CLASS_WEIGHTS)),
            ]
            for m in (nn, F)
        ),
        tied(2, 4) / 2,
        SHARES,
    ),
    "mse and huber": (
        *(
            lambda a, b, m=m: [[m.mse_loss(a, b, **o), m.huber_loss(a, b, delta=0.7, **o)] for o in REDUCTIONS]
            for m in (nn, F)
        ),
        (3, 5),
        (3, 5),
    ),
    "kl": (
        *(
            lambda a, p, m=m: [m.kl_div(a, p, reduction="batchmean"), m.kl_div(a, p, log_target=True, reduction="none")]
            for m in (nn, F)
        ),
        (2, 4),
        SHARES,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_torch(agree, name):
    *case, last = CASES[name]
    agree(*case, **last) if isinstance(last, dict) else agree(*case, last)


def interpolate(x, mode, align_corners=False, size=None, scale=None):
    name = {"linear": ["linear", "bilinear", "trilinear"][x.ndim - 3], "cubic": "bicubic"}.get(mode, mode)
    return F.interpolate(x, size, scale, name, None if mode == "nearest" else align_corners)


@pytest.mark.parametrize(
    ("mode", "shape"),
    [("nearest", (1, 2, 4, 7)), ("linear", (2, 2, 5)), ("linear", (1, 1, 2, 3, 4)), ("cubic", (1, 2, 4, 5))],
)
def test_resize(agree, mode, shape):
    options = [{"size": (7, 3, 1)[: len(shape) - 2], "align_corners": mode != "nearest"}, {"scale": 1.7}]
    agree(*(lambda x, f=f: [f(x, mode=mode, **o) for o in options] for f in (nn.resize, interpolate)), shape)


def test_every_small_resize():
    modes = [("nearest", False), *itertools.product(["linear", "cubic"], [False, True])]
    # No scale here only rounds down to 1 or 2 times the size: some of PyTorch's kernels then take that as the scale.
    sizes = [{"size": 1}, {"size": (3, 11)}, {"scale": 0.6}, {"scale": (1.4, 2.0)}, {"scale": 1.0}]
    x = rng.normal(size=(1, 1, 3, 5))
    for (mode, corners), size in itertools.product(modes, sizes):
        expected = interpolate(torch.tensor(x), mode, corners, **size)
        got = nn.resize(x, mode=mode, align_corners=corners, **size)
        np.testing.assert_allclose(got, expected, atol=1e-12, err_msg=f"{mode} {corners} {size}")


def grid_sample(x, grid, mode, **options):
    return F.grid_sample(x, grid, mode if mode == "nearest" else f"bi{mode}", **options)


@pytest.mark.parametrize("edges", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("linear", 3)])
def test_grid_sample(agree, target, mode, rank, edges):
    grid = np.random.default_rng(1).uniform(-1.8, 1.8, (2, *(3, 4, 2)[:rank], rank))
    corners = [False, True] if target[0] == "numpy" else [(mode == "cubic") == (edges == "border")]
    agree(
        *(
            lambda x, g, f=f: [f(x, g, mode=mode, padding_mode=edges, align_corners=c) for c in corners]
            for f in (nn.grid_sample, grid_sample)
        ),
        (2, 2, *(4, 5, 3)[:rank]),
        grid,
    )
