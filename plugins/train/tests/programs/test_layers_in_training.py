"""What trains and what is held still, layers' modes, and float16."""

import functools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import softmax
from oploom_nn import layers
from oploom_recurrent import recurrent
from oploom_train import SGD, Adam, fit

RNG = np.random.default_rng(0)
X, W = RNG.normal(5, 2, (33, 4)).astype("f"), RNG.normal(size=(4, 1)).astype("f")
DATA = {"x": X, "y": X[:, :1]}


def trained(model, data=DATA, **options):
    return fit(model, data, **{"loss": "mse", "epochs": 1, "device": "numpy", "shuffle": False} | options)


def moved(before, after):
    return [name for name, value in before.state.items() if (after[name] != value).any()]


def normalised(x, training):
    return layers.batch_norm(x, name="bn", training=training) @ ol.parameter("w", W)


@pytest.mark.parametrize("freeze", ["bn.*", ["bn.weight", "bn.bias"]])
def test_a_frozen_batch_norm_uses_its_running_statistics_and_keeps_them(freeze, device):
    def step(x, y):
        SGD(0.01).minimize(nn.mse_loss(normalised(x, True), y), freeze=freeze)

    executor = ol.Executor(device)
    executor.run(ol.trace(step, **DATA), DATA)
    result = trained(normalised, freeze=freeze, optimizer=SGD(0.01), batch_size=33, device=device)
    x = X / np.sqrt(1 + 1e-5)
    for state in (executor.scope, result.program.state):
        assert (state["bn.mean"].tolist(), state["bn.var"].tolist()) == ([0] * 4, [1] * 4)
        np.testing.assert_allclose(state["w"], W - 0.02 * x.T @ (x @ W - X[:, :1]) / 33, rtol=1e-5)
    assert "bn.mean" in result.program.updates


def test_statistics_and_weights_can_each_be_frozen_alone():
    program = ol.trace(normalised, x="float32[n,4]", training="bool[]")
    assert moved(program, trained(program, freeze="bn.mean").program.state) == ["bn.weight", "bn.bias", "w"]
    adapted = trained(program, freeze="bn.*", unfreeze=["bn.mean", "bn.var"])
    assert moved(program, adapted.program.state) == ["bn.mean", "bn.var", "w"]


def test_any_frozen_state_is_held():
    def model(x):
        ol.update(mean := ol.parameter("centre.mean", np.float32(0), trainable=False), xp.mean(x))
        return (x - mean) @ ol.parameter("w", W)

    assert trained(model, freeze="centre.*").program.state["centre.mean"] == 0

    def step(x, y, frozen):
        loss = nn.mse_loss(model(x), y)
        for number, freeze in enumerate(frozen):
            SGD(0.01).minimize(loss * ol.parameter("v", np.float32(1)), freeze=freeze, name=f"sgd{number}")

    both = (["centre.*", "w"], ["centre.*", "v"])
    for frozen, wanted in [(["centre.*"], 0), (both, 0), ((both[0], "v"), X.mean()), (("v", both[0]), X.mean())]:
        executor = ol.Executor("numpy")
        executor.run(ol.trace(functools.partial(step, frozen=frozen), **DATA), DATA)
        assert executor.scope["centre.mean"] == pytest.approx(wanted)


@pytest.mark.parametrize(
    "around",
    [
        lambda layer, x: xp.cond(xp.sum(x) > 0, lambda: layer(x), lambda: x),
        lambda layer, x: xp.scan(lambda carry, _: (layer(carry), None), x, length=1)[0],
    ],
)
def test_a_frozen_batch_norm_in_a_branch_or_a_loop_uses_its_running_statistics(around):
    def model(x, training):
        mean, var = (ol.parameter(f"bn.{name}", np.ones(4, "f"), trainable=False) for name in ("mean", "var"))
        weight = ol.parameter("bn.weight", np.ones(4, "f"))
        return around(lambda x: nn.batch_norm(x, mean, var, weight, None, training)[0], x) @ ol.parameter("w", W)

    (row,) = trained(model, freeze="bn.weight", optimizer=SGD(0)).history
    assert row["loss"] == pytest.approx(np.mean(((X - 1) @ W - X[:, :1]) ** 2), rel=1e-4)


@pytest.mark.parametrize("order", [("bn.*", "w"), ("w", "bn.*")])
def test_a_layer_that_another_optimizer_trains_is_not_frozen(order):
    def step(x, y, frozen):
        loss = nn.mse_loss(normalised(x, True), y)
        for number, freeze in enumerate(frozen):
            SGD(0.01).minimize(loss, freeze=freeze, name=f"sgd{number}")

    two, one = ol.Executor("numpy"), ol.Executor("numpy")
    two.run(ol.trace(lambda x, y: step(x, y, order), **DATA), DATA)
    one.run(ol.trace(lambda x, y: step(x, y, [()]), **DATA), DATA)
    for name in ("bn.mean", "bn.weight", "w"):
        np.testing.assert_allclose(two.scope[name], one.scope[name], rtol=1e-6)


def with_tables(x):
    std, shift = (ol.parameter(name, np.full(4, 2, "f"), trainable=False) for name in ("in.std", "in.shift"))
    ol.parameter("unused", np.ones(7, "f"))
    x = layers.batch_norm(x / std, name="bn") + shift + xp.round(ol.parameter("rounded", np.ones(4, "f")))
    return layers.linear(x, 1, name="head")


@pytest.mark.parametrize(
    ("options", "moving", "counts"),
    [
        ({}, "bn. head.", (13, 0, 8)),
        ({"freeze": "bn.*", "unfreeze": "in.std"}, "in.std head.", (9, 8, 4)),
        ({"freeze": ["in.std", "bn.*"], "unfreeze": "in.*"}, "in.shift head.", (9, 8, 4)),
        ({"freeze": "[ibh]*", "unfreeze": "head.*"}, "head.", (5, 8, 8)),
    ],
)
def test_what_is_said_to_train_is_what_moves(options, moving, counts, capsys):
    program = ol.trace(with_tables, x="float32[n,4]")
    result = trained(program, progress=True, **options).program
    assert moved(program, result.state) == [name for name in program.state if name.startswith(tuple(moving.split()))]
    assert result.parameters == program.parameters
    said = capsys.readouterr().err.splitlines()
    assert said[0].startswith("{} values train, {} are frozen, and {} are left alone as fixed tables".format(*counts))
    assert said[1] == "11 more get no gradient, so they stay as they are: unused, rounded"
    assert said[2] == "the loss is mse on 'out', and the target is 'y'"


def test_patterns_that_cannot_be_followed_are_refused():
    with pytest.raises(ol.OploomError, match=r"cannot unfreeze 'std', as no fixed table .*: in\.std, in\.shift$"):
        trained(with_tables, unfreeze="std")
    with pytest.raises(ol.OploomError, match=r"'in\.std' is both frozen and unfrozen"):
        trained(with_tables, unfreeze="in.std", freeze="in.std")


@pytest.mark.parametrize("optimizer", [SGD(0.01), Adam()])
def test_a_checkpoint_that_trained_what_is_now_a_table_says_how_to_resume(optimizer, tmp_path, monkeypatch):
    from oploom_train._checkpoints import _identity

    def model(trainable):
        return lambda x: x / ol.parameter("std", np.full(4, 2, "f"), trainable=trainable) @ ol.parameter("w", W)

    options, settings = {"checkpoint": tmp_path / "run.ckpt", "resume": True}, _identity._settings
    with monkeypatch.context() as patch:  # The first release had no such setting.
        patch.setattr(_identity, "_settings", lambda o: {k: v for k, v in settings(o).items() if "unfrozen" not in k})
        trained(model(True), optimizer=optimizer, **options)
    with pytest.raises(ol.OploomError, match="resumes with --unfreeze std"):
        trained(model(False), optimizer=optimizer, epochs=2, **options)
    resumed = trained(model(False), optimizer=optimizer, epochs=2, unfreeze="std", **options).program
    assert not moved(resumed, trained(model(True), optimizer=optimizer, epochs=2).program.state)
    with pytest.raises(ol.OploomError, match="what is unfrozen is std in the checkpoint and nothing now"):
        trained(model(False), optimizer=optimizer, epochs=3, **options)


@ol.composite
def dropping(x, key):
    return nn.dropout(x, key=key)


def in_a_loop(x):
    return recurrent(lambda row, total: (nn.dropout(row), total), x[None], x)[0][0]


def attention(x):
    return (nn.dropout(softmax(xp.ones((x.shape[0], 1, 1), dtype=x.dtype))) @ x[:, None])[:, 0]


DROPPING = {
    "plain": nn.dropout,
    "attention": attention,
    "loop": in_a_loop,
    "branch": lambda x: xp.cond(xp.sum(x) > 0, lambda: nn.dropout(x), lambda: x),
    "composite": lambda x: dropping(x, xp.random.key()),
    "called": lambda x: ol.trace(nn.dropout, x="float32[n,4]")(x)["out"],
    "called loop": lambda x: ol.trace(in_a_loop, x="float32[n,4]")(x)["out"],
}


@pytest.mark.parametrize("has_mode", [False, True])
@pytest.mark.parametrize("name", DROPPING)
def test_dropout_is_on_in_the_steps_and_nowhere_else(name, has_mode, tmp_path):
    def model(x):
        return DROPPING[name](x) @ ol.parameter("w", W)

    data = {"x": X, "y": X @ W}
    program, (row,) = trained(
        (lambda x, training: model(x)) if has_mode else model, data, optimizer=SGD(0), validation=data
    )
    assert row["loss"] > 1 and row["val_loss"] < 1e-10
    np.testing.assert_allclose(ol.Executor("numpy").run(program, {"x": X})["out"], X @ W, atol=1e-5)
    runtime = pytest.importorskip("onnxruntime")
    ol.save(program, tmp_path / "m.onnx")
    np.testing.assert_allclose(runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})[0], X @ W, atol=1e-5)


@pytest.mark.parametrize("layer", [nn.dropout, in_a_loop])
def test_outside_fit_dropout_follows_the_mode_if_there_is_one(layer, device):
    executor = ol.Executor(device)
    assert (executor.run(ol.trace(layer, x=X), {"x": X})["out"] == 0).any()
    program = ol.trace(lambda x, training: layer(x), x=X, training="bool[]")
    assert (executor.run(program, {"x": X, "training": True})["out"] == 0).any()
    np.testing.assert_array_equal(executor.run(program, {"x": X})["out"], X)


def test_a_constant_mode_keeps_dropout_on_and_lets_batch_norm_evaluate():
    executor = ol.Executor("numpy")
    program = trained(lambda x: normalised(x, True)).program
    mean, var, weight, bias, w = program.state.values()
    expected = ((X - mean) / np.sqrt(var + 1e-5) * weight + bias) @ w
    assert (mean > 0).all()
    for _ in range(2):
        np.testing.assert_allclose(executor.run(program, {"x": X})["out"], expected, atol=1e-5)

    def sampled(x):
        return nn.dropout(x, training=True) @ ol.parameter("v", W)

    for model in (sampled, lambda x, training: sampled(x), lambda x: sampled(nn.dropout(x, 0.0))):
        program, executor = trained(model).program, ol.Executor("numpy")
        assert (executor.run(program, {"x": X})["out"] != executor.run(program, {"x": X})["out"]).any()


@pytest.mark.parametrize(
    ("size", "accumulate", "ends"),
    [
        (32, 1, [17]),
        (16, 2, [16, 25]),
        (32, 2, [17]),
        (31, 1, [17]),
        (14, 2, [14, 24]),
        (14, 3, [14, 24]),
        (22, 1, [22]),
    ],
)
def test_a_last_few_examples_are_not_left_alone(size, accumulate, ends, device):
    state = trained(normalised, epochs=3, batch_size=size, accumulate=accumulate, device=device).program.state
    var = np.ones(4)
    for batch in np.split(X, ends) * 3:
        var += 0.1 * (batch.var(0, ddof=1) - var)
    np.testing.assert_allclose(state["bn.var"], var, rtol=1e-5)


def test_one_example_alone_is_not_normalised_by_itself(device):
    executor, program = ol.Executor(device), ol.trace(normalised, x="float32[n,4]", training="bool[]")
    np.testing.assert_allclose(executor.run(program, {"x": X[:1], "training": True})["out"], X[:1] @ W, rtol=1e-4)
    assert not moved(program, executor.scope)
    with pytest.raises(ol.OploomError, match="batch norm needs two or more examples"):
        trained(normalised, batch_size=1)


def convolutions(x):
    for name, value in [("a", 0.5), ("b", 1 / 64)]:
        x = nn.conv(x, ol.parameter(name, np.full((1, 1, 1, 1), value, x.dtype)))
    return x


def looping(x):
    a, b = (ol.parameter(name, np.array(value, x.dtype)) for name, value in [("a", 0.5), ("b", 1 / 64)])
    return xp.scan(lambda h, _: (xp.tanh(h * a), None), x, length=2)[0] * b


def widened_by_hand(x):
    a, b = (xp.astype(ol.parameter(name, np.array(2.0**-14, x.dtype)), np.float32) for name in "ab")
    return xp.astype(xp.astype(x, np.float32) * a * b * 64, x.dtype)


@pytest.mark.parametrize("model", [convolutions, looping, widened_by_hand])
def test_a_float16_model_takes_the_step_of_a_float32_one(model, device):
    def steps(dtype):
        data = {"x": np.ones((4, 1, 256, 256), dtype), "y": np.full((4, 1, 256, 256), 1 / 8, dtype)}
        program, executor = ol.trace(model, x=ol.Spec(("n", 1, 256, 256), dtype)), ol.Executor(device)
        executor.run(ol.trace(lambda x, y: Adam(0.01).minimize(xp.mean((model(x) - y) ** 2)), **data), data)
        options = {"optimizer": Adam(0.01), "device": device, "batch_size": 2, "accumulate": 2}
        return executor.scope, trained(program, data, **options).program.state, program.state

    (loop, fitted, start), (wanted, *_) = steps(np.float16), steps(np.float32)
    np.testing.assert_allclose(loop["optimizer.mean.a"], wanted["optimizer.mean.a"], rtol=1e-5)
    for name in "ab":
        assert loop[name] == fitted[name] == wanted[name].astype(np.float16)
        assert loop[name] == pytest.approx(start[name] + 0.01, abs=1e-3)
