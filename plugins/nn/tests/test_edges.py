"""Bad input, symbolic and empty shapes, and float16's narrow range."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn

IMAGE, LOGITS, LABELS = np.ones((2, 4, 5, 5)), np.ones((3, 4)), np.array([0, 1, 3])
ones = np.ones

BAD = {
    "conv: channels": (IMAGE, ones((2, 3, 3, 3)), {}),
    "conv: rank": (IMAGE, ones((2, 4, 3)), {}),
    "conv: window": (IMAGE, ones((2, 4, 6, 6)), {}),
    "conv: groups": (IMAGE, ones((3, 2, 3, 3)), {"groups": 2}),
    "conv: stride": (IMAGE, ones((2, 4, 3, 3)), {"stride": 0}),
    "conv: padding": (IMAGE, ones((2, 4, 3, 3)), {"padding": "full"}),
    "conv: negative pair": (IMAGE, ones((2, 4, 3, 3)), {"padding": ((0, -1), (0, 0))}),
    "conv: bias": (IMAGE, ones((2, 4, 3, 3)), ones(1), {}),
    "conv_transpose: padding": (IMAGE, ones((4, 2, 2, 2)), {"padding": 3}),
    "max_pool: padding": (IMAGE, {"size": 2, "padding": 2}),
    "max_pool: rank": (LOGITS, {"size": 2}),
    "avg_pool: size": (IMAGE, {"size": (2, 2, 2)}),
    "adaptive_avg_pool: size": (IMAGE, {"size": 0}),
    "adaptive_avg_pool: empty": (IMAGE[..., :0], {"size": 2}),
    "layer_norm: weight": (IMAGE, ones(4), {}),
    "layer_norm: bias that enlarges": (LOGITS, ones(4), ones((2, 3, 4)), {}),
    "layer_norm: eps": (IMAGE, {"eps": -1.0}),
    "rms_norm: integers": (LABELS, {}),
    "group_norm: groups": (IMAGE, {"groups": 3}),
    "batch_norm: statistics": (IMAGE, ones(3), ones(3), {}),
    "linear: weight": (LOGITS, ones(4), {}),
    "linear: bias": (LOGITS, ones((4, 1)), ones(3), {}),
    "embedding: floats": (LOGITS, LOGITS, {}),
    "embedding: padding index": (LABELS[:2], LOGITS, {"padding_index": 3}),
    "scaled_dot_product_attention: mask": (LOGITS, LOGITS, LOGITS, LABELS, {}),
    "scaled_dot_product_attention: vectors": (LOGITS[0], LOGITS, LOGITS, {"causal": True}),
    "resize: both": (IMAGE, {"size": 3, "scale": 2.0}),
    "resize: scale": (IMAGE, {"scale": 0.1}),
    "resize: mode": (IMAGE, {"size": 3, "mode": "bilinear"}),
    "grid_sample: grid": (IMAGE, ones((2, 3, 3, 3)), {}),
    "cross_entropy: labels": (LOGITS, LABELS[:2], {}),
    "cross_entropy: float labels": (LOGITS, ones(3), {}),
    "cross_entropy: weight": (LOGITS, LABELS, ones(3), {}),
    "cross_entropy: smoothing": (LOGITS, LABELS, {"label_smoothing": 2.0}),
    "mse_loss: broadcasting": (ones((3, 1)), ones(3), {}),
    "mse_loss: reduction": (LOGITS, LOGITS, {"reduction": "max"}),
    "huber_loss: delta": (LOGITS, LOGITS, {"delta": 0.0}),
    "dropout: rate": (LOGITS, {"rate": 1.5}),
    "dropout: integers": (LABELS, {}),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_names_the_op(name):
    (*arrays, options), op = BAD[name], name.partition(":")[0]
    with pytest.raises(ol.OploomError, match=rf"nn\.{op}") as caught:
        getattr(nn, op)(*arrays, **options)
    assert "Error" not in str(caught.value).splitlines()[0]  # no stray IndexError or the like


@pytest.mark.parametrize("use", [lambda i: nn.cross_entropy(LOGITS, i), lambda i: nn.embedding(i, LOGITS.T)])
def test_a_label_out_of_range_is_an_error(device, use):
    function = ol.jit(use, device)
    for label in (4, -1):
        with pytest.raises(ol.OploomError, match="out of range"):
            function(np.array([0, label, 1]))


def test_narrow_indices_with_a_large_table():
    table = np.arange(300.0)[:, None]
    np.testing.assert_array_equal(nn.embedding(np.uint8([255]), table, padding_index=-1), [[255]])


def test_losses_of_unsigned_integers_do_not_wrap():
    dark, light = np.uint8([0, 10]), np.uint8([20, 10])
    assert (nn.mse_loss(dark, light), nn.huber_loss(dark, light)) == (200, 9.75)


ANY_SIZE = {
    "conv": lambda x: nn.conv(x, ones((3, 2, 2, 3)), stride=2, padding="same"),
    "conv_transpose": lambda x: nn.conv_transpose(x, ones((2, 3, 3, 3)), stride=2, padding=1),
    "max_pool": lambda x: nn.max_pool(x, size=3, stride=2, padding=1, ceil_mode=True),
    "avg_pool": lambda x: nn.avg_pool(x, size=2, ceil_mode=True),
    "adaptive": lambda x: nn.adaptive_avg_pool(x, size=3) + nn.adaptive_max_pool(x, size=3),
    "norms": lambda x: nn.group_norm(x, groups=2) * nn.layer_norm(x) + nn.instance_norm(x) * nn.rms_norm(x),
    "batch_norm": lambda x: nn.batch_norm(x, ones(2), ones(2), training=np.True_)[0],
    "attention": lambda x: nn.scaled_dot_product_attention(x, x, x, x[..., 0, None] > -1, causal=True),
    "resize": lambda x: nn.resize(nn.resize(x, scale=1.5, mode="cubic"), size=x.shape[2:]),
    "grid_sample": lambda x: nn.grid_sample(x, xp.moveaxis(x, 1, -1), padding_mode="reflection"),
    "cross_entropy": lambda x: nn.cross_entropy(x, xp.argmax(x, axis=-1), label_smoothing=0.1, reduction="none"),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_symbolic_dimensions_and_an_empty_batch(name):
    def model(x):
        return ANY_SIZE[name](x), ol.grad(lambda x: xp.sum(xp.sin(ANY_SIZE[name](x))))(x)

    program = ol.trace(model, x="float64[batch,2,height,width]")
    for batch in (2, 0):
        x = np.random.default_rng(0).normal(size=(batch, 2, 6, 5))
        got = ol.Executor("numpy").run(program, {"x": x}).values()
        for a, b in zip(got, ol.jit(model, "numpy")(x), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-12, strict=True)


def test_an_empty_batch_leaves_the_running_statistics():
    np.testing.assert_array_equal(nn.batch_norm(IMAGE[:0], ones(4), ones(4), training=np.True_)[1:], ones((2, 4)))


LARGE = np.full((1, 1, 7, 7), 30_000, np.float16)
IN_RANGE = {
    "avg_pool": (lambda: nn.avg_pool(LARGE, size=3, ceil_mode=True), 30_000),
    "adaptive_avg_pool": (lambda: nn.adaptive_avg_pool(LARGE, size=2), 30_000),
    "attention": (lambda: nn.scaled_dot_product_attention(LARGE, LARGE, LARGE / 30_000), 1),
    "mse_loss": (lambda: nn.mse_loss(np.float16([300, 0, 0]), np.zeros(3, np.float16)), 30_000),
    "kl_div": (lambda: nn.kl_div(-LARGE[0, 0, :, 0], ones(7, np.float16), reduction="batchmean"), 30_000),
    "grid_sample": (
        lambda: nn.grid_sample(np.resize(np.float16([0, 1]), (1, 1, 6001)), np.float16([[[0.5]]])),
        0.25,
    ),
}


@pytest.mark.parametrize("name", IN_RANGE)
def test_float16_results_that_fit_are_not_lost_on_the_way(name):
    compute, expected = IN_RANGE[name]
    got = compute()
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, expected, rtol=1e-3)


def test_a_convolution_of_integer_images_has_a_gradient_for_its_weight(device):
    gradient = ol.grad(lambda w, x: xp.sum(nn.conv(x, w, padding=1)), device=device)
    assert gradient(np.ones((1, 1, 3), "float32"), np.ones((1, 1, 4), "uint8")).tolist() == [[[3, 4, 3]]]


def test_sampling_over_very_many_axes_is_refused():
    with pytest.raises(ol.OploomError, match="reads 1048576 pixels a point"):
        nn.grid_sample(np.ones((1,) * 22), np.ones((1,) * 21 + (20,)))
