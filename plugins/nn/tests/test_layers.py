import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_nn import layers

X = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)

# Each layer, the op that it stands for, and the shapes of its weight and bias.
LAYERS = {
    "linear": (lambda x, **o: layers.linear(x, 3, **o), nn.linear, [(6, 3), (3,)]),
    "unbiased": (lambda x, **o: layers.linear(x, 3, bias=False, **o), nn.linear, [(6, 3)]),
    "conv": (
        lambda x, **o: layers.conv(x, 6, 3, groups=2, padding="same", **o),
        lambda *a: nn.conv(*a, groups=2, padding=1),
        [(6, 2, 3), (6,)],
    ),
    "conv_transpose": (
        lambda x, **o: layers.conv_transpose(x, 6, 3, groups=2, stride=2, **o),
        lambda *a: nn.conv_transpose(*a, groups=2, stride=2),
        [(4, 3, 3), (6,)],
    ),
    "embedding": (
        lambda x, **o: layers.embedding(xp.argmax(x, axis=1), 4, 5, **o),
        lambda x, w: w[x.argmax(1)],
        [(4, 5)],
    ),
    "layer_norm": (layers.layer_norm, nn.layer_norm, [(6,), (6,)]),
    "rms_norm": (layers.rms_norm, nn.rms_norm, [(6,)]),
    "group_norm": (lambda x, **o: layers.group_norm(x, 2, **o), lambda *a: nn.group_norm(*a, groups=2), [(4,), (4,)]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_declares_its_parameters_and_applies_its_op(name):
    layer, op, shapes = LAYERS[name]
    program = ol.trace(lambda x: [layer(x, name="a"), layer(x, name="a")], x="float32[batch,4,6]")
    assert program.parameters == ["a.weight", "a.bias"][: len(shapes)]
    assert [(value.shape, value.dtype) for value in program.state.values()] == [(s, np.float32) for s in shapes]
    for got in ol.Executor("numpy").run(program, {"x": X}).values():
        np.testing.assert_array_equal(got, op(X, *program.state.values()), strict=True)


def test_initial_values_depend_on_the_name_and_the_seed_alone():
    def weight(name, seed=0):
        ol.seed(seed)
        return ol.trace(lambda x: layers.linear(x, 50, name=name), x="float64[n,100]").state[f"{name}.weight"]

    np.testing.assert_array_equal(weight("a"), weight("a"))
    assert np.all(weight("a") != weight("b")) and np.all(weight("a") != weight("a", 1))
    assert 0.099 < abs(weight("a")).max() <= 0.1


def test_batch_norm_updates_its_statistics_only_in_training(device):
    def model(x, training):
        return layers.batch_norm(x, name="n", training=training, momentum=1.0, eps=0.0)

    program, executor = ol.trace(model, x="float32[batch,4,width]", training="bool[]"), ol.Executor(device)
    assert program.parameters == ["n.weight", "n.bias"]
    np.testing.assert_array_equal(executor.run(program, {"x": X, "training": False})["out"], X)
    executor.run(program, {"x": X, "training": True})
    expected = (X - X.mean((0, 2), keepdims=True)) / X.std((0, 2), ddof=1, keepdims=True)
    for _ in range(2):
        np.testing.assert_allclose(executor.run(program, {"x": X, "training": False})["out"], expected, atol=1e-5)


BAD = {
    "symbolic features": lambda x: layers.linear(xp.moveaxis(x, 0, -1), 3, name="a"),
    "no features": lambda x: layers.linear(x, 0, name="a"),
    "fractional features": lambda x: layers.linear(x, 2.5, name="a"),
    "one name for two shapes": lambda x: [layers.linear(x, n, name="a") for n in (2, 3)],
    "no groups": lambda x: layers.conv(x, 4, 3, groups=0, name="a"),
    "uneven groups": lambda x: layers.conv_transpose(x, 3, 3, groups=2, bias=False, name="a"),
    "window of another rank": lambda x: layers.conv(x, 4, (3, 3), name="a"),
    "negative count": lambda x: layers.embedding(xp.argmax(x), -1, 3, name="a"),
    "an array": lambda x: layers.layer_norm(X, name="a"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    with pytest.raises(ol.OploomError):
        ol.trace(BAD[name], x="float32[batch,4,6]")
