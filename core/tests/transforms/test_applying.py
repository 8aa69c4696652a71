"""A model as a function of its weights."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_nn import layers
from oploom_train import SGD, AdamW, RMSprop, schedules

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


def model(x, training=True, width=4):
    hidden = layers.batch_norm(layers.linear(x, width, name="first"), name="norm")
    return layers.linear(xp.tanh(hidden), 1, name="last")


def loss_of(out, x):
    return xp.mean((out - x[:, :1]) ** 2)


@pytest.mark.parametrize(
    "optimizer",
    [AdamW(0.1, schedule=schedules.cosine(5), max_grad_norm=0.5), SGD(0.1, momentum=0.9), RMSprop(0.01)],
    ids=lambda optimizer: type(optimizer).__name__,
)
@pytest.mark.parametrize("as_program", [False, True])
def test_both_styles_train_to_the_same_bits(optimizer, as_program):
    executor, program = ol.Executor("numpy"), ol.trace(lambda x: optimizer.minimize(loss_of(model(x), x)), x=X)
    applied = ol.trace(lambda x: model(x), x="float32[n,3]") if as_program else model
    weights, rest = ol.init(applied, X)

    @ol.jit(device="numpy")
    def step(weights, rest, state, x):
        def loss(weights):
            out, updates = ol.apply(applied, weights | rest, x)
            return loss_of(out["out"] if as_program else out, x), updates

        gradients, updates = ol.grad(loss, has_aux=True)(weights)
        return *optimizer.step(weights, gradients, state), rest | updates

    state = optimizer.init(weights)
    for _ in range(3):
        executor.run(program, {"x": X})
        weights, state, rest = step(weights, rest, state, X)
    assert sorted(rest) == ["norm.mean", "norm.var"]
    for name, value in (weights | rest).items():
        np.testing.assert_array_equal(value, executor.scope[name], name, strict=True)


@pytest.mark.parametrize("training", [False, np.array(False)])
def test_layers_follow_the_argument_called_training(training, device):
    weights, rest = ol.init(model, X)
    program = ol.trace(model, x=X, training="bool[]")
    out, updates = ol.jit(lambda state, x, flag: ol.apply(model, state, x, flag), device)(weights | rest, X, training)
    np.testing.assert_allclose(out, ol.Executor().run(program, {"x": X})["out"], atol=1e-6)
    np.testing.assert_array_equal(updates["norm.mean"], 0)


def test_an_ensemble_with_draws_and_lengths_that_vary(device):
    def noisy(x):
        return {"y": nn.dropout(layers.linear(x, 50, name="layer"), 0.5)}

    weights = ol.tree.map(lambda x: np.stack([x, 0 * x]), ol.init(noisy, X)[0])
    function = ol.vmap(lambda weights, x: ol.apply(noisy, weights, x)[0]["y"], (0, None), device=device)
    first, second, short = function(weights, X), function(weights, X), function(weights, X[:5])
    assert (first[0] != second[0]).any() and 0.3 < np.mean(first[0] == 0) < 0.7
    assert short.shape == (2, 5, 50) and not short[1].any()


def test_a_program_keeps_what_it_is_not_given():
    program = ol.trace(lambda x: layers.linear(x, 2, name="layer"), x=X)
    outputs, _ = ol.apply(program, {"layer.weight": np.zeros((3, 2), np.float32)}, x=X)
    np.testing.assert_array_equal(outputs["out"][0], program.state["layer.bias"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights, rest: weights, "lacks norm.mean, norm.var"),
        (lambda weights, rest: weights | rest | {"last.bais": X}, "Did you mean 'last.bias'"),
        (lambda weights, rest: weights | rest | {"last.bias": X[0]}, r"is float32\[1\], but it is given float32\[3\]"),
        (lambda weights, rest: X, "state by name"),
    ],
)
def test_mistakes(change, message):
    with pytest.raises(ol.OploomError, match=message):
        ol.apply(model, change(*ol.init(model, X)), X)


@pytest.mark.parametrize("dtype", ["complex64", "bfloat16"])
def test_an_optimizer_steps_other_dtypes_as_pytorch_does(dtype, device):
    torch = pytest.importorskip("torch")
    start = (X[0] + 1j * X[1] if dtype == "complex64" else X[0]).astype(dtype)
    theirs = torch.tensor(start.astype(ol.dtypes.computed_in(start)), requires_grad=True)
    peer, optimizer = torch.optim.AdamW([theirs], 1e-3), AdamW(1e-3)
    step = ol.jit(lambda w, state: optimizer.step(w, ol.grad(lambda w: xp.sum(abs(w - 3)))(w), state), device)
    weight, state = start, optimizer.init(start)
    for _ in range(100):
        peer.zero_grad()
        (theirs - 3).abs().sum().backward()
        peer.step()
        weight, state = step(weight, state)
    assert weight.dtype == dtype
    np.testing.assert_allclose(weight.astype(complex), theirs.detach(), rtol=1e-5 if dtype == "complex64" else 2**-8)


def test_an_optimizers_state_follows_the_names():
    optimizer, weights = AdamW(0.1), {"a": np.ones(2), "b": np.ones(2, "bfloat16"), "c": np.ones(2)}
    gradients = {name: x * x.dtype.type(slope) for (name, x), slope in zip(weights.items(), (1, 2, -3), strict=True)}
    weights, state = optimizer.step(weights, gradients, optimizer.init(weights))
    first, second = (optimizer.step(w, gradients, state)[0] for w in (weights, dict(reversed(weights.items()))))
    np.testing.assert_equal(first, second)
    with pytest.raises(ol.OploomError, match="where its weight needs"):
        optimizer.step(weights, gradients | {"a": np.ones(1)}, state)
