"""`remat` changes what is kept for a gradient, and nothing else."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_train import SGD, fit

DEVICES = ["numpy", "cpu"]


def plain(function):
    return function


def stack(wrap, x, weights):
    for weight in weights:
        x = wrap(lambda x, weight=weight: x + xp.tanh(xp.sin(x @ weight) @ weight.T))(x)
    return xp.sum(x * x)


def nested(wrap, x, weights):
    return wrap(lambda x: stack(wrap, xp.cos(x), weights))(x) + stack(wrap, x, weights[:1])


def scanned(wrap, x, weights):
    step = wrap(lambda x, weight: (x + xp.tanh(xp.sin(x @ weight) @ weight.T), None))
    return xp.sum(xp.scan(step, x, xp.stack(weights))[0] ** 2)


def selecting(wrap, x, weights):
    return wrap(lambda x: xp.sum(xp.sin(x[x > 0]) ** 2 * ol.stop_gradient(xp.sum(x @ weights[0]))))(x)


def gradient(model, wrap, order, device="cpu"):
    first = ol.grad(lambda x, weights: model(wrap, x, weights), 0, device)
    return first if order == 1 else ol.grad(lambda x, weights: xp.sum(first(x, weights) ** 2), 0, device)


def arena(block):
    return int(ol.get_device("cpu").explain(block).split()[2].replace(",", ""))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("model", [stack, nested, scanned, selecting])
def test_derivatives_are_the_same(model, order, device):
    rng = np.random.default_rng(0)
    args = rng.normal(size=(4, 3)), list(rng.normal(size=(3, 3, 5)))
    np.testing.assert_allclose(*(gradient(model, wrap, order, device)(*args) for wrap in (ol.remat, plain)), 1e-10)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("model", [stack, scanned])
def test_it_saves_memory(model, order):
    specs = [ol.Spec((256, 8), "float32")] + [ol.Spec((8, 256), "float32")] * 24
    ours, usual = (
        arena(ol.trace_block(lambda x, *weights, wrap=wrap: [gradient(model, wrap, order)(x, list(weights))], specs)[0])
        for wrap in (ol.remat, plain)
    )
    assert ours < usual / 3


def layers(wrap, count=2, width=16):
    def layer(x, name):
        hidden = nn.dropout(
            xp.tanh(x @ ol.parameter(name, lambda rng: rng.normal(size=(4, width)))), 0.5, training=True
        )
        ol.update(ol.parameter(f"{name}.seen", 0.0, trainable=False), xp.mean(hidden))
        return x + hidden[:, :4] * xp.mean(hidden)

    def model(x):
        for number in range(count):
            x = wrap(layer)(x, f"w{number}")
        return {"loss": xp.mean(x**2)}

    return model


@pytest.mark.parametrize("device", DEVICES)
def test_draws_and_updates_are_the_same(device):
    found = []
    for wrap, option in [(plain, False), (ol.remat, False), (plain, True)]:
        ol.seed(3)
        data = {"x": np.random.default_rng(0).normal(size=(8, 4))}
        found.append(
            fit(layers(wrap, 6), data, optimizer=SGD(0.01), epochs=2, remat=option, device=device).program.state
        )
    for state in found[1:]:
        for name, value in found[0].items():
            np.testing.assert_allclose(state[name], value, 1e-9)


def test_it_survives_saving(tmp_path):
    sizes = []
    for wrap in (ol.remat, plain):
        ol.save(ol.trace(layers(wrap, 24, 512), x="float64[256,4]"), tmp_path / "model.oploom")
        program = ol.load(tmp_path / "model.oploom")
        sizes.append(arena(program.block.prune(var.name for var in ol.append_backward(program.var("loss")).values())))
    assert sizes[0] < sizes[1] / 3


def test_outside_a_trace_it_is_the_function():
    np.testing.assert_array_equal(ol.remat(lambda x, *, by: {"y": x * by})(np.arange(3), by=2)["y"], [0, 2, 4])
    with pytest.raises(ol.OploomError, match="expected a function"):
        ol.remat(3)
