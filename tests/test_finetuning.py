"""What fine-tuning needs of any program, whichever format it came from."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
import real_models
from oploom_activations import sigmoid, softmax
from oploom_nn import layers
from oploom_train import SGD, Adam, fit

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(16, 4)).astype(np.float32), RNG.normal(size=(4, 3)).astype(np.float32)


def model(finish=lambda logits: logits, name="x", weight=W):
    return ol.trace(lambda **x: finish(x[name] @ ol.parameter("w", weight)), **{name: "float32[n,4]"})


def run(program, **feed):
    return ol.Executor("numpy").run(program, feed)["out"]


def first_loss(program, data, loss):
    return fit(program, data, loss=loss, optimizer=SGD(0), epochs=1, device="numpy").history[0]["loss"]


def test_a_head_is_trained_on_a_frozen_model():
    backbone = model(name="input.1")

    def whole(x):
        return layers.linear(backbone(x)["out"], 2, name="head")

    data = {"x": X, "labels": (X @ W[:, 0] > 0).astype(int)}
    options = {"optimizer": Adam(0.2), "epochs": 40, "device": "numpy"}
    result = fit(whole, data, loss="cross_entropy", freeze=backbone.parameters, **options)
    assert result.program.parameters == ["w", "head.weight", "head.bias"]
    assert result.history[-1]["accuracy"] == 1
    np.testing.assert_array_equal(result.program.state["w"], W)


def test_two_calls_share_weights_and_have_their_own_sizes(device):
    inner = model(lambda y: xp.reshape(y, (y.shape[0] * 3,)))
    outer = ol.trace(lambda a, b: xp.concat([inner(a)["out"], inner(x=b)["out"]]), a="float32[m,4]", b="float32[2,n]")
    assert (outer.parameters, str(outer.var("out").spec)) == (["w"], "float32[3*m + 6]")
    found = ol.Executor(device).run(outer, {"a": X[:5], "b": X[5:7]})["out"]
    np.testing.assert_allclose(found, (X[:7] @ W).ravel(), atol=1e-6)


def test_two_calls_find_their_own_data_dependent_sizes():
    inner = model(lambda y: y[y > 0])
    outer = ol.trace(lambda x: xp.concat([inner(x)["out"], inner(x[:3])["out"]]), x="float32[n,4]")
    y = np.concatenate([X, X[:3]]) @ W
    np.testing.assert_allclose(run(outer, x=X), y[y > 0], atol=1e-6)


def test_models_with_the_same_names_are_kept_apart_by_a_prefix():
    first, second = model(), model(weight=2 * W)
    with pytest.raises(ol.OploomError, match=r"'w' is already declared with another value.*prefixed"):
        ol.trace(lambda x: first(x)["out"] + second(x)["out"], x=X)
    both = ol.trace(lambda x: first(x)["out"] + second.prefixed("second.")(x)["out"], x=X)
    assert both.parameters == ["w", "second.w"]
    np.testing.assert_allclose(run(both, x=X), 3 * X @ W, atol=1e-5)


def test_updates_and_draws_carry_on_in_the_outer_program():
    def counting(x, training):
        ol.update(count := ol.parameter("count", np.int64(5)), count + 1)
        return nn.dropout(x, 0.5, training=training)

    def dropping(x, training):
        return nn.dropout(x, 0.5, training=training)

    first, again = (ol.trace(f, x="float32[n]", training="bool[]") for f in (counting, dropping))
    calls = [(first.prefixed("a."), True), (again, True), (again, True), (again,)]
    outer = ol.trace(lambda x: xp.stack([program(x, *mode)["out"] for program, *mode in calls]), x="float32[200]")
    executor = ol.Executor("numpy")
    runs = np.array([executor.run(outer, {"x": np.ones(200, np.float32)})["out"] for _ in range(2)])
    assert len(np.unique(runs[:, :3].reshape(6, -1), axis=0)) == 6
    assert (runs[:, 3] == 1).all()
    assert executor.scope["a.count"] == 7


def test_under_grad_the_weights_are_constants():
    inner = model()
    np.testing.assert_allclose(ol.grad(lambda x: xp.sum(inner(x)["out"]))(X), np.tile(W.sum(1), (16, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda inner, x: inner(), r"lacks the program's input 'x' \(float32\[n,4\]\)"),
        (lambda inner, x: inner(x, x), "each of its inputs once"),
        (lambda inner, x: inner(xx=x), "Did you mean 'x'"),
        (lambda inner, x: inner(x.T), r"is float32\[n,4\], but it is called with float32\[4,16\]"),
        (lambda inner, x: inner(x > 0), "called with bool"),
    ],
)
def test_a_wrong_call_is_refused(call, message):
    inner = model()
    with pytest.raises(ol.OploomError, match=message):
        ol.trace(lambda x: call(inner, x), x=X)


def test_a_call_on_arrays_says_how_to_run_it():
    with pytest.raises(ol.OploomError, match="use an Executor"):
        model()(X)


@pytest.mark.parametrize(
    "finish",
    [
        softmax,
        lambda y: softmax(y.T, axis=0).T,
        lambda y: xp.reshape(softmax(y[:, None]), y.shape),
        lambda y: {"label": xp.argmax(y, axis=1), "probabilities": softmax(y)},
    ],
)
def test_a_final_softmax_is_not_applied_twice(finish):
    labels = np.arange(16) % 3
    expected = -log_softmax(X @ W * 50, axis=1)[np.arange(16), labels].mean()  # some probabilities round to 0
    assert first_loss(model(finish), {"x": X * 50, "y": labels}, "cross_entropy") == pytest.approx(expected, rel=1e-5)


def test_a_final_sigmoid_is_skipped_only_by_the_loss_that_applies_one():
    targets, p = (X[:, :3] > 0).astype(np.float32), expit(X @ W)
    expected = -np.log(np.where(targets, p, 1 - p)).mean()
    assert first_loss(model(sigmoid), {"x": X, "y": targets}, "binary_cross_entropy") == pytest.approx(expected, 1e-5)
    assert first_loss(model(sigmoid), {"x": X, "y": targets}, "mse") == pytest.approx(((p - targets) ** 2).mean(), 1e-5)


@pytest.mark.parametrize("spec", ["float32[n,4,h,w]", "float32[n,4,2,5]"])
def test_classes_may_be_on_the_channel_axis(spec):
    x, labels = np.random.default_rng(1).normal(size=(6, 4, 2, 5)), np.arange(60).reshape(6, 2, 5) % 3
    program = ol.trace(lambda x: softmax(nn.conv(x, ol.parameter("w", W.T[..., None, None])), axis=1), x=spec)
    expected = -np.take_along_axis(log_softmax(np.moveaxis(x, 1, -1) @ W, axis=-1), labels[..., None], -1).mean()
    assert first_loss(program, {"x": x, "y": labels}, "cross_entropy") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("image", "finish"),
    [
        ((2, 5), lambda y: y),
        ((3, 3), lambda y: softmax(y, axis=1)),  # the shapes alone would fit classes on the last axis too
        ((3, 3), lambda y: xp.moveaxis(softmax(xp.moveaxis(y, 1, -1)), -1, 1)),
    ],
)
@pytest.mark.parametrize(
    ("loss", "form"),
    [("cross_entropy", "labels"), ("cross_entropy", "channel"), ("cross_entropy", "one-hot"), ("kl", "one-hot")],
)
def test_every_form_of_a_target_finds_the_channel_axis(image, finish, loss, form):
    rng = np.random.default_rng(1)
    x, labels = rng.normal(size=(6, 4, *image)).astype("f"), rng.integers(3, size=(6, *image))
    spec = ol.Spec(("n", *x.shape[1:]), "float32")
    program = ol.trace(lambda x: finish(nn.conv(x, ol.parameter("w", W.T[..., None, None]))), x=spec)
    target = {"labels": labels, "channel": labels[:, None], "one-hot": np.moveaxis(np.eye(3)[labels], -1, 1)}[form]
    surprise = -np.take_along_axis(log_softmax(np.moveaxis(x, 1, -1) @ W, axis=-1), labels[..., None], -1)
    expected = surprise.sum() / 6 if loss == "kl" else surprise.mean()
    assert first_loss(program, {"x": x, "y": target}, loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 1, 1), (1, 1, 3), (3, 1)])
def test_the_unit_axes_that_a_global_pool_leaves_are_dropped(shape):
    program, labels = model(lambda y: xp.reshape(softmax(y), (y.shape[0], *shape))), np.arange(16) % 3
    expected = -log_softmax(X @ W, axis=1)[np.arange(16), labels].mean()
    for target in (labels, labels[:, None], np.eye(3)[labels]):
        assert first_loss(program, {"x": X, "y": target}, "cross_entropy") == pytest.approx(expected, rel=1e-5)


def test_one_score_for_each_position_is_not_taken_for_classes():
    with pytest.raises(ol.OploomError, match="for one score use binary_cross_entropy"):
        first_loss(model(lambda y: y[..., None]), {"x": X, "y": np.ones((16, 3), int)}, "cross_entropy")


def test_weights_under_other_names_are_not_silently_left_out_of_a_file(tmp_path):
    with pytest.raises(ol.OploomError, match=r"'teacher\.w' is not. Choose from: w"):
        ol.save(model(), tmp_path / "m.oploom", model().prefixed("teacher.").state)


@pytest.mark.parametrize(
    ("name", "key"), [("input.1", "input.1"), ("input.1", "input_1"), ("x:0", "x"), ("onnx::Gemm_0", "images")]
)
def test_an_input_whose_name_is_no_keyword(cli, tmp_path, name, key):
    ol.save(model(name=name), tmp_path / "model.oploom")
    np.savez(tmp_path / "data.npz", **{key: X, "y": X @ W})
    assert "loss 0\n" in cli("train", "model.oploom", "data.npz", "--loss", "mse", "--lr", "0", "--device", "numpy")
    np.savez(tmp_path / "data.npz", **{key: X})
    assert cli("run", "model.oploom", "data.npz").startswith("out: float32[16,3]")


def test_an_array_that_could_fill_two_inputs_fills_neither():
    inputs = {"a.1": "float32[n,4]", "a:1": "float32[n,4]"}
    program = ol.trace(lambda **x: (x["a.1"] - x["a:1"]) @ ol.parameter("w", W), **inputs)
    with pytest.raises(ol.OploomError, match=r"lacks the array 'a\.1', 'a:1'"):
        first_loss(program, {"a_1": X, "y": X @ W}, "mse")


def test_the_command_keeps_the_dynamic_axis_of_a_file_that_a_function_calls(cli, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    inputs = {"x": "float32[n,t,4]", "mask": "float32[n,t]"}
    ol.save(ol.trace(lambda x, mask: x @ ol.parameter("w", W) * mask[..., None], **inputs), tmp_path / "inner.onnx")
    (tmp_path / "net.py").write_text(
        "import oploom as ol, oploom_math as xp, oploom_nn as nn\n"
        "def model(x, mask):\n"
        f"    features = ol.load({str(tmp_path / 'inner.onnx')!r})(x, mask)['out']\n"
        "    return nn.layers.linear(xp.mean(features, axis=1), 2, name='head')\n"
    )
    np.savez(tmp_path / "data.npz", x=X.reshape(4, 4, 4), mask=np.ones((4, 4)), y=[0, 1, 1, 0])
    cli("train", "net.py:model", "data.npz", "--loss", "cross_entropy", "--device", "numpy", "-o", "t.onnx")
    state, x = ol.load(tmp_path / "t.onnx").state, X.reshape(2, 8, 4)
    (found,) = runtime.InferenceSession(tmp_path / "t.onnx").run(None, {"x": x, "mask": np.ones((2, 8), "f")})
    np.testing.assert_allclose(found, (x @ state["w"]).mean(1) @ state["head.weight"] + state["head.bias"], atol=1e-5)


@ol.composite(shape=lambda x: ol.Spec(x.shape[:3], x.dtype))
def unrolled_sum(x):
    return sum(x[..., column] for column in range(x.shape[3]))


def convolved(x):
    return layers.conv(x, 2, 3, padding=1, name="conv")


@pytest.mark.parametrize(
    ("features", "free"),
    [
        (lambda x: xp.mean(convolved(x), axis=(2, 3)), [False, True, True]),
        (lambda x: nn.adaptive_avg_pool(nn.max_pool(convolved(x), size=2), size=1)[..., 0, 0], [False, True, True]),
        (lambda x: xp.reshape(convolved(x), (x.shape[0], -1)), [False, False, False]),
        (lambda x: xp.mean(x @ ol.parameter("w", W), axis=(1, 2)), [True, True, False]),
        (lambda x: xp.mean(x + np.arange(x.shape[2], dtype="f")[:, None], axis=(2, 3)), [False, False, True]),
        (lambda x: xp.mean(nn.adaptive_avg_pool(x, size=3), axis=(2, 3)), [False, True, True]),
        (lambda x: xp.mean(unrolled_sum(x), axis=2), [False, True, False]),
        (lambda x: xp.mean(nn.resize(x, scale=1.5, mode="linear"), axis=(2, 3)), [False, True, True]),
    ],
)
def test_an_axis_stays_free_wherever_the_function_allows(features, free, tmp_path):
    def function(x):
        return layers.linear(features(x), 1, name="head")

    data = {"x": X.reshape(2, 2, 4, 4), "y": X[:2, :1]}
    program = fit(function, data, loss="mse", optimizer=SGD(0), epochs=1, device="numpy").program
    assert [not isinstance(size, int) for size in program.inputs["x"].shape[1:]] == free
    x = RNG.normal(size=(3, *np.where(free, [3, 6, 10], [2, 4, 4]))).astype("f")
    wanted = run(ol.trace(function, x=x), x=x)
    np.testing.assert_allclose(run(program, x=x), wanted, atol=1e-6)
    ol.save(program, tmp_path / "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    np.testing.assert_allclose(session.run(None, {"x": x})[0], wanted, atol=1e-5)


def test_validation_data_may_have_another_length():
    data, other = ({"x": X.reshape(-1, length, 4), "y": X.reshape(-1, length, 4)[..., :3]} for length in (2, 8))
    options = {"loss": "mse", "optimizer": SGD(0), "epochs": 1, "device": "numpy"}
    (row,) = fit(lambda x: x @ ol.parameter("w", W), data, validation=other, **options).history
    assert (row["loss"], row["val_loss"]) == pytest.approx([np.mean((X @ W - X[:, :3]) ** 2)] * 2, rel=1e-5)


@pytest.mark.models
def test_magika_is_tuned_from_the_shell_with_the_right_loss(cli, tmp_path):
    session = pytest.importorskip("onnxruntime").InferenceSession
    path, texts = (
        real_models.path("magika.onnx"),
        [Path(module.__file__).read_bytes() for module in (np, pytest, xp, nn)],
    )
    feed = {"bytes": np.array([list(text[:1024] + text[-1024:]) for text in texts], np.int32)}
    (before,) = session(path).run(None, feed)
    rows, labels = np.arange(4), np.argsort(before)[:, -2]  # its second guesses
    np.savez(tmp_path / "data.npz", labels=labels, **feed)
    options = ["--loss", "cross_entropy", "--epochs", "3", "--log", "log.jsonl", "-o", "tuned.onnx"]
    cli("train", str(path), "data.npz", *options)
    first = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])["loss"]
    assert first == pytest.approx(-np.log(before[rows, labels]).mean(), rel=1e-4)
    assert -np.log(session(tmp_path / "tuned.onnx").run(None, feed)[0][rows, labels]).mean() < first / 2
