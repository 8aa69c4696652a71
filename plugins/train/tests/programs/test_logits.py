"""A loss that wants logits gets them, however a model computes its probabilities."""

import numpy as np
import pytest
from scipy import special

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import hard_sigmoid, log_softmax, logsigmoid, relu, sigmoid, softmax, softplus
from oploom_train import SGD, fit

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(12, 4)).astype("f"), RNG.normal(size=(4, 3)).astype("f")
LABELS, FLAGS = np.arange(12) % 3, (RNG.random((12, 3)) < 0.5).astype("f")


def total(x):
    return xp.sum(x, axis=1, keepdims=True)


def shifted(z):
    return xp.exp(z - xp.reshape(xp.maximum(-np.inf, xp.max(z, axis=1)), (-1, 1)))


SOFTMAX = {
    "no shift": lambda z: xp.exp(z) / total(xp.exp(z)),
    "shift": lambda z: shifted(z) / xp.reshape(xp.sum(shifted(z), axis=1), (-1, 1)),
    "reciprocal": lambda z: shifted(z) * xp.reciprocal(total(shifted(z))),
    "power": lambda z: total(shifted(z)) ** -1 * shifted(z),
    "of log_softmax": lambda z: xp.exp(log_softmax(z)),
    "of logsumexp": lambda z: xp.exp(z - xp.logsumexp(z, axis=1, keepdims=True)),
    "clipped": lambda z: xp.clip(softmax(z), 1e-7, 1 - 1e-7),
    "cast": lambda z: xp.astype(softmax(xp.astype(z, np.float64)), np.float32),
    "mean of two": lambda z: (softmax(z) + softmax(z + 1)) / 2,
    "mean along an axis": lambda z: xp.mean(softmax(xp.stack([z, z], axis=2), axis=1), axis=2),
}
SIGMOID = {
    "quotient": lambda z: 1 / (1 + xp.exp(-z)),
    "other quotient": lambda z: xp.exp(z) / (1 + xp.exp(z)),
    "tanh": lambda z: 0.5 * xp.tanh(z / 2) + 0.5,
    "of softplus": lambda z: xp.exp(-softplus(-z)),
    "one less": lambda z: 1 - sigmoid(-z),
    "of two classes": lambda z: softmax(xp.stack([0 * z, z], axis=-1))[..., 1],
    "clipped": lambda z: xp.clip(xp.logistic(z), 1e-7, 1 - 1e-7),
    "weighted mean": lambda z: 0.25 * sigmoid(z) + 0.75 * sigmoid(z),
    "mean along an axis": lambda z: xp.mean(sigmoid(xp.stack([z, z])), axis=0),
}


def model(finish):
    return ol.trace(lambda x: finish(x @ ol.parameter("w", W)), x="float32[n,4]")


def step(program, loss, target, x=X, device="numpy"):
    """The loss and the gradient."""
    result = fit(program, {"x": x, "y": target}, loss=loss, optimizer=SGD(1.0), epochs=1, device=device)
    return result.history[0]["loss"], W - result.program.state["w"]


def entropy(z, x=X):
    gradient = x.T @ (special.softmax(z, axis=1) - np.eye(3)[LABELS]) / 12
    return -special.log_softmax(z, axis=1)[np.arange(12), LABELS].mean(), gradient


def binary(z, x=X):
    return np.logaddexp(0, np.where(FLAGS, -z, z)).mean(), x.T @ (special.expit(z) - FLAGS) / 36


def check(found, wanted):
    assert found[0] == pytest.approx(wanted[0], rel=1e-5)
    np.testing.assert_allclose(found[1], wanted[1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", SOFTMAX)
def test_every_spelling_of_softmax(name):
    x = X * 50  # Many probabilities round to 0.
    check(step(model(SOFTMAX[name]), "cross_entropy", LABELS, x), entropy(x @ W, x))


@pytest.mark.parametrize("name", SIGMOID)
def test_every_spelling_of_sigmoid(name):
    x = X * 50
    check(step(model(SIGMOID[name]), "binary_cross_entropy", FLAGS, x), binary(x @ W, x))


def test_probabilities_with_no_one_set_of_logits(device):
    z = X @ W
    mixture = model(lambda z: xp.mean(softmax(xp.stack([z, -2 * z])), axis=0))
    p = (special.softmax(z, axis=1) + special.softmax(-2 * z, axis=1)) / 2
    assert step(mixture, "cross_entropy", LABELS, device=device)[0] == pytest.approx(entropy(np.log(p))[0], rel=1e-5)
    p = np.clip(special.expit(z), 0.2, 0.8)
    found = step(model(lambda z: xp.clip(sigmoid(z), 0.2, 0.8)), "binary_cross_entropy", FLAGS, device=device)
    assert found[0] == pytest.approx(binary(special.logit(p))[0], rel=1e-5)
    found = step(model(hard_sigmoid), "binary_cross_entropy", FLAGS, X / 4, device=device)
    assert found[0] == pytest.approx(binary(special.logit(z / 24 + 0.5))[0], rel=1e-5)


def test_a_mask_that_the_first_examples_do_not_use_is_kept():
    def masked(x, mask):
        grown = xp.exp(x @ ol.parameter("w", W)) * mask
        return grown / total(grown)

    mask = np.ones((12, 3), "f")
    mask[np.arange(6, 12), (LABELS[6:] + 1) % 3] = 0
    result = fit(masked, {"x": X, "mask": mask, "y": LABELS}, loss="cross_entropy", epochs=1, device="numpy")
    assert result.history[0]["loss"] == pytest.approx(entropy(np.where(mask, X @ W, -np.inf))[0], rel=1e-5)


@pytest.mark.parametrize(
    ("finish", "expected"),
    [
        (relu, lambda z: np.maximum(z, 0)),
        (xp.tanh, np.tanh),
        (log_softmax, lambda z: z),
        (lambda z: 5 * sigmoid(z), lambda z: 5 * special.expit(z)),
        (lambda z: softmax(z) * ol.parameter("scale", np.float32(1)), lambda z: special.softmax(z, axis=1)),
        (lambda z: z + 0.5, lambda z: z),
        (lambda z: xp.exp(-(z**2)), lambda z: np.exp(-(z**2))),
        (sigmoid, special.expit),
    ],
)
def test_scores_that_only_happen_to_lie_between_0_and_1_are_logits(finish, expected):
    found = step(model(finish), "cross_entropy", LABELS, X / 20)
    assert found[0] == pytest.approx(entropy(expected(X @ W / 20))[0], rel=1e-5)


def test_a_selection_or_a_wide_clip_of_a_softmax_is_probabilities():
    found = step(model(lambda z: softmax(xp.concat([z, -z], axis=1))[:, :3]), "cross_entropy", LABELS)
    check(found, entropy(X @ W))
    found = step(model(lambda z: xp.clip(softmax(z), 0.1, 0.9)), "cross_entropy", LABELS)
    assert found[0] == pytest.approx(entropy(np.log(special.softmax(X @ W, axis=1).clip(0.1, 0.9)))[0], rel=1e-5)


@pytest.mark.parametrize(
    "head",
    [
        lambda x, w: xp.cond(xp.sum(x) > -1e9, lambda: softmax(x @ w), lambda: softmax(-x @ w)),
        lambda x, w: xp.scan(lambda carry, row: (carry, softmax(row @ w)), 0.0, xp.stack([-x, x]))[1][-1],
    ],
)
def test_a_softmax_in_a_branch_or_a_loop_with_weights(head):
    program = ol.trace(lambda x: head(x, ol.parameter("w", W)), x="float32[n,4]")
    check(step(program, "cross_entropy", LABELS), entropy(X @ W))


@pytest.mark.parametrize(
    "head",
    [
        lambda training, z, activation: xp.where(training, z, activation(z)),
        lambda training, z, activation: xp.where(training, activation(z), z),
        lambda training, z, activation: xp.cond(training, lambda: z, lambda: activation(z)),
    ],
)
@pytest.mark.parametrize(
    ("activation", "loss", "target", "wanted"),
    [(softmax, "cross_entropy", LABELS, entropy), (sigmoid, "binary_cross_entropy", FLAGS, binary)],
)
def test_a_head_that_gives_probabilities_in_one_mode_alone(head, activation, loss, target, wanted):
    def whole(x, training):
        return head(training, x @ ol.parameter("w", W), activation)

    data = {"x": X, "y": target}
    program, (row,) = fit(whole, data, loss=loss, optimizer=SGD(1.0), epochs=1, validation=data, device="numpy")
    check((row["loss"], W - program.state["w"]), wanted(X @ W))
    assert row["val_loss"] == pytest.approx(wanted(X @ program.state["w"])[0], rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "wanted"),
    [
        (lambda p, y: (p - y) ** 2 * softmax(p), lambda p, y: (p - y) ** 2 * special.softmax(p, axis=1)),
        (lambda p, y: (p - y) ** 2 * (1 + xp.exp(p)), lambda p, y: (p - y) ** 2 * (1 + np.exp(p))),
        (lambda p, y: softplus(p) - y * xp.log(p), lambda p, y: np.logaddexp(0, p) - y * np.log(p)),
        (
            lambda p, y: nn.binary_cross_entropy_with_logits(p, y) - xp.sum(p * y) / xp.sum(p + y),
            lambda p, y: -np.log(np.where(y, p, 1 - p)) - np.sum(p * y) / np.sum(p + y),
        ),
        (lambda p, y: -y * log_softmax(p / 0.07), lambda p, y: -y * special.log_softmax(p / 0.07, axis=1)),
    ],
)
def test_the_rest_of_a_loss_function_keeps_the_probabilities(loss, wanted):
    found = step(model(sigmoid), loss, FLAGS)
    assert found[0] == pytest.approx(wanted(special.expit(X @ W), FLAGS).mean(), rel=1e-5)


@ol.composite
def doubled_entropy(z, labels):
    return nn.cross_entropy(z, labels) + nn.cross_entropy(z, labels)


def picked(z, labels):
    return xp.take_along_axis(z, labels[:, None])[:, 0]


@pytest.mark.parametrize(
    "loss",
    [
        nn.cross_entropy,
        lambda z, labels: -picked(log_softmax(z), labels),
        lambda z, labels: xp.logsumexp(z, axis=1) - picked(z, labels),
        lambda z, labels: xp.log(xp.sum(xp.exp(z), axis=1)) - picked(z, labels),
        lambda z, labels: -picked(z - xp.logsumexp(z, axis=1, keepdims=True), labels),
        lambda z, labels: doubled_entropy(z, labels) / 2,
        lambda p, labels: -xp.log(picked(p, labels)),  # This one wants the probabilities.
    ],
)
def test_a_loss_function_gets_what_it_wants(loss):
    check(step(model(SOFTMAX["shift"]), loss, LABELS), entropy(X @ W))


@pytest.mark.parametrize(
    "loss",
    [
        nn.binary_cross_entropy_with_logits,
        lambda p, y: -y * logsigmoid(p) - (1 - y) * xp.log(1 - p),
        lambda p, y: -xp.log(xp.where(y > 0, p, 1 - p)),
    ],
)
def test_a_binary_loss_function_gets_what_it_wants(loss):
    check(step(model(SIGMOID["tanh"]), loss, FLAGS), binary(X @ W))


@pytest.mark.parametrize("temperature", [None, 2.0])
def test_a_models_own_loss_on_a_called_programs_probabilities(temperature, device):
    inner = model(SOFTMAX["shift"])

    def whole(x, y):
        out = inner(x)["out"]
        return {"loss": nn.cross_entropy(out / temperature if temperature else out, y)}

    loss, gradient = entropy(X @ W / (temperature or 1))
    check(step(whole, None, LABELS, device=device), (loss, gradient / (temperature or 1)))

    program, executor = ol.trace(whole, x="float32[n,4]", y="int64[n]"), ol.Executor(device)
    with program.edit():
        SGD(1.0).minimize(program.var("loss"))
    found = executor.run(program, {"x": X, "y": LABELS})["loss"]
    check((found, W - executor.scope["w"]), (loss, gradient / (temperature or 1)))
