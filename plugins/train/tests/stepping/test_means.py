"""However the examples are cut into batches, a loss and its metrics are those of the whole."""

import json

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import softmax
from oploom_train import SGD, fit

torch = pytest.importorskip("torch")
F = torch.nn.functional
RNG = np.random.default_rng(0)
W, CLASS_WEIGHTS = RNG.normal(size=(4, 3)).astype("f"), np.float32([0.2, 1, 5])
X, Y = RNG.normal(size=(7, 5, 4)).astype("f"), RNG.normal(size=(7, 5, 3)).astype("f")
LABELS = RNG.integers(0, 3, (7, 5))
LABELS[0, 1:] = LABELS[2:4] = LABELS[5, :2] = -100  # The second batch of two has nothing to count.
DATA = {"x": X, "y": Y, "labels": LABELS, "mask": (LABELS >= 0).astype("f")}


@ol.composite
def masked_mean(x, mask):
    return xp.sum(x * mask) / xp.sum(mask)


def torch_entropy(v, **options):
    return F.cross_entropy(v.out.movedim(-1, 1), v.labels, **options)


class Values:
    def __init__(self, w, x, y, labels, mask):
        self.w, self.out, self.y, self.labels, self.mask = w, x @ w, y, labels, mask
        self.error = (self.out[..., 0] - y[..., 0]) ** 2


def masked(v):
    return (v.error * v.mask).sum() / v.mask.sum()


# Each loss in oploom, and in PyTorch.
LOSSES = {
    "smoothed": (
        lambda v: nn.cross_entropy(v.out, v.labels, label_smoothing=0.1),
        lambda v: torch_entropy(v, label_smoothing=0.1),
    ),
    "class weights": (
        lambda v: nn.cross_entropy(v.out, v.labels, CLASS_WEIGHTS),
        lambda v: torch_entropy(v, weight=torch.tensor(CLASS_WEIGHTS)),
    ),
    "sum": (lambda v: nn.cross_entropy(v.out, v.labels, reduction="sum"), lambda v: torch_entropy(v, reduction="sum")),
    "masked": (lambda v: xp.sum(v.error * v.mask) / xp.sum(v.mask), masked),
    "clamped count": (lambda v: xp.sum(v.error * v.mask) / xp.maximum(xp.sum(v.mask), 1), masked),
    "ratio of means": (lambda v: xp.mean(v.error * v.mask) / xp.mean(v.mask), masked),
    "normalised weights": (lambda v: xp.sum(v.error * (v.mask / xp.sum(v.mask))), masked),
    "divided where counted": (lambda v: xp.sum(xp.where(v.mask > 0, v.error / xp.sum(v.mask), 0)), masked),
    "weights where counted": (lambda v: xp.sum(v.error * xp.where(v.mask == 0, 0, 1 / xp.sum(v.mask))), masked),
    "picked": (lambda v: xp.mean(v.error[v.mask > 0]), masked),
    "axis by axis": (lambda v: xp.sum(xp.sum(v.error * v.mask, axis=0)) / xp.count_nonzero(v.mask), masked),
    "product": (lambda v: xp.reshape(v.error, (-1,)) @ xp.reshape(v.mask, (-1,)) / xp.sum(v.mask), masked),
    "composite": (lambda v: masked_mean(v.error, v.mask), masked),
    "several terms": (
        lambda v: nn.cross_entropy(v.out, v.labels) + 0.5 * nn.mse_loss(v.out, v.y) + 0.1 * xp.sum(v.w**2),
        lambda v: torch_entropy(v) + 0.5 * F.mse_loss(v.out, v.y) + 0.1 * (v.w**2).sum(),
    ),
    "root": (lambda v: xp.sqrt(xp.mean(v.error)), lambda v: v.error.mean().sqrt()),
    "ratio for each class": (
        lambda v: xp.mean(xp.sum(v.out * v.y, axis=(0, 1)) / xp.sum(v.out**2 + v.y**2, axis=(0, 1))),
        lambda v: ((v.out * v.y).sum((0, 1)) / (v.out**2 + v.y**2).sum((0, 1))).mean(),
    ),
    "one less than the count": (lambda v: xp.sum(v.error) / (v.error.shape[0] - 1), lambda v: v.error.sum() / 6),
}


def model_of(loss):
    def model(x, y, labels, mask):
        return {"loss": loss(Values(ol.parameter("w", W), x, y, labels, mask))}

    return model


def in_torch(loss, data=DATA):
    w = torch.tensor(W, requires_grad=True)
    value = loss(Values(w, **{name: torch.tensor(array) for name, array in data.items()}))
    value.backward()
    return value.item(), w.grad.numpy()


def one_epoch(model, data=DATA, **options):
    return fit(model, data, **{"optimizer": SGD(1.0), "epochs": 1, "shuffle": False, "device": "numpy"} | options)


@pytest.mark.parametrize("name", LOSSES)
def test_accumulating_gives_the_step_and_the_losses_of_one_batch(name):
    model, (loss, gradient) = model_of(LOSSES[name][0]), in_torch(LOSSES[name][1])
    for size, accumulate in [(7, 1), (2, 4)]:
        program, (row,) = one_epoch(model, batch_size=size, accumulate=accumulate)
        np.testing.assert_allclose(W - program.state["w"], gradient, rtol=1e-4, atol=1e-6)
        assert row["loss"] == pytest.approx(loss, rel=1e-5)
    if name != "root" and "less" not in name:  # Those have no value for some batches alone.
        (row,) = one_epoch(model, batch_size=2, optimizer=SGD(0), validation=DATA).history
        assert (row["loss"], row["val_loss"]) == pytest.approx((loss, loss), rel=1e-5)


def test_a_loss_function_with_label_smoothing_accumulates(device):
    result = one_epoch(
        lambda x: x @ ol.parameter("w", W),
        {"x": X, "labels": LABELS},
        loss=lambda out, labels: nn.cross_entropy(out, labels, label_smoothing=0.1),
        batch_size=1,
        accumulate=7,
        device=device,
    )
    np.testing.assert_allclose(W - result.program.state["w"], in_torch(LOSSES["smoothed"][1])[1], atol=1e-6)


def test_finding_the_counts_takes_no_run_of_the_model():
    runs = []

    @ol.kernel("x[...] -> out[...]", grad=ol.EmptyGradOpMaker)
    def noted(x):
        runs.append(len(x))
        return x

    model = model_of(lambda v: LOSSES["several terms"][0](v) + LOSSES["masked"][0](v))
    one_epoch(lambda x, y, labels, mask: model(noted(x), y, labels, mask), batch_size=2, accumulate=4)
    assert runs == [2, 2, 2, 1]


def test_a_loss_that_needs_a_first_look_sees_the_same_draws_twice():
    def model(x, training):
        out = nn.dropout(x, training=training) @ ol.parameter("w", W)
        return {"loss": xp.sqrt(xp.mean(out**2))}

    # Scaling the weights scales this loss, so the gradient times the weights is the loss.
    program, (row,) = one_epoch(model, {"x": X}, batch_size=2, accumulate=4)
    assert np.sum((W - program.state["w"]) * W) == pytest.approx(row["loss"], rel=1e-5)
    assert program.state["random.step"] == 4


def test_a_term_with_no_exact_total_is_averaged_and_leaves_the_others_exact():
    model = model_of(lambda v: LOSSES["masked"][0](v) + 2 * xp.max(v.error))
    parts = [{name: array[rows] for name, array in DATA.items()} for rows in (slice(4), slice(4, 7))]
    worst = sum(in_torch(lambda v: v.error.max(), part)[1] * len(part["x"]) / 7 for part in parts)
    trained = one_epoch(model, batch_size=4, accumulate=2).program
    np.testing.assert_allclose(W - trained.state["w"], in_torch(masked)[1] + 2 * worst, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "of_a_batch"),
    [
        (
            lambda v: xp.sum(v.error * softmax(v.y[..., 1], axis=0)),
            lambda v: (v.error * v.y[..., 1].softmax(0)).sum(),
        ),
        (
            lambda v: xp.sum(v.error / xp.sum(v.y[..., 1] ** 2, axis=0)),
            lambda v: (v.error / (v.y[..., 1] ** 2).sum(0)).sum(),
        ),
    ],
)
def test_a_sum_that_each_batch_normalises_is_averaged(loss, of_a_batch):
    data = {name: array[:6] for name, array in DATA.items()}
    halves = [in_torch(of_a_batch, {name: array[at : at + 3] for name, array in data.items()}) for at in (0, 3)]
    program, (row,) = one_epoch(model_of(loss), data, batch_size=3, accumulate=2)
    np.testing.assert_allclose(W - program.state["w"], (halves[0][1] + halves[1][1]) / 2, rtol=1e-4, atol=1e-6)
    assert row["loss"] == pytest.approx((halves[0][0] + halves[1][0]) / 2, rel=1e-5)


def test_a_sum_stays_one_after_batch_norm():
    def model(x):
        return {"loss": xp.sum(nn.layers.batch_norm(x, name="norm") ** 2)}

    (row,) = one_epoch(model, {"x": X}, batch_size=4, optimizer=SGD(0)).history
    assert row["loss"] == pytest.approx(X.size, rel=1e-4)


def test_an_infinite_ratio_is_not_taken_for_an_empty_mean():
    model, data = model_of(lambda v: xp.sum(v.error) / xp.sum(v.y**2)), DATA | {"y": 0 * Y}
    for accumulate in (1, 2):
        with pytest.raises(ol.OploomError, match="the loss became inf"):
            one_epoch(model, data, accumulate=accumulate)


def test_errors_and_terms_of_any_shape_are_metrics_and_predictions_are_not():
    def model(x, y):
        out = x @ ol.parameter("w", W)
        first, size = out[:, 0, 0], xp.sum(out**2, axis=(1, 2))
        loss = xp.mean((first - y[:, 0, 0]) ** 2 + 0.1 * size)
        return {"loss": loss, "out": out, "first": first, "mae": abs(out - y), "size": size}

    (row,) = one_epoch(model, {"x": X, "y": Y}, batch_size=4, optimizer=SGD(0)).history
    assert list(row) == ["epoch", "loss", "mae", "size", "seconds"]
    assert (row["mae"], row["size"]) == pytest.approx((abs(X @ W - Y).mean(), np.sum((X @ W) ** 2) / 7), rel=1e-5)


def test_a_written_gradient_is_kept():
    @ol.composite(grad=lambda x, out_grad: -out_grad * xp.ones_like(x) / x.size)
    def reversed_mean(x):
        return xp.mean(x)

    trained = one_epoch(model_of(lambda v: reversed_mean(v.error)), batch_size=4, accumulate=2).program
    np.testing.assert_allclose(trained.state["w"] - W, in_torch(lambda v: v.error.mean())[1], rtol=1e-4, atol=1e-6)


def test_a_fixed_batch_size_counts_its_labels_too():
    data = {name: array[:6] for name, array in DATA.items()}
    for name in ("class weights", "masked", "several terms"):
        program = ol.trace(model_of(LOSSES[name][0]), **{name: array[:2] for name, array in data.items()})
        trained = one_epoch(program, data, accumulate=3).program
        np.testing.assert_allclose(W - trained.state["w"], in_torch(LOSSES[name][1], data)[1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["class weights", "masked", "normalised weights", "picked", "ratio of means"])
def test_a_batch_with_nothing_to_count_adds_no_gradient(name, device):
    model, data = model_of(LOSSES[name][0]), {name: array[:4] for name, array in DATA.items()}
    loss, gradient = in_torch(LOSSES[name][1], data)
    program, (row,) = one_epoch(model, data, batch_size=2, device=device)
    np.testing.assert_allclose(W - program.state["w"], gradient, rtol=1e-4, atol=1e-6)
    assert row["loss"] == pytest.approx(loss, rel=1e-5)

    empty, executor = {name: array[2:] for name, array in data.items()}, ol.Executor(device)
    executor.run(ol.trace(lambda **feed: SGD(1.0).minimize(model(**feed)["loss"]), **empty), empty)
    np.testing.assert_array_equal(executor.scope["w"], W)


def test_data_with_nothing_to_count_is_refused():
    with pytest.raises(ol.OploomError, match="every label in the training data is ignored"):
        one_epoch(model_of(LOSSES["masked"][0]), DATA | {"mask": np.zeros((7, 5))})


def test_every_metric_reaches_the_history_the_log_the_progress_and_the_plot(cli, tmp_path, capsys):
    (tmp_path / "net.py").write_text(
        "import numpy as np, oploom as ol, oploom_math as xp\n"
        "def model(x, y, mask):\n"
        "    out = (x @ ol.parameter('w', np.ones(4, 'f')))\n"
        "    error = abs(out - y[..., 0])\n"
        "    mae, worst = xp.sum(error * mask) / xp.sum(mask), xp.max(error, axis=1)\n"
        "    return {'out': out, 'loss': xp.mean(error**2), 'mae': mae, 'worst': worst}\n"
    )
    error = abs(X.sum(-1) - Y[..., 0])
    expected = {"loss": np.mean(error**2), "mae": error[LABELS >= 0].mean(), "worst": error.max(1).mean()}
    model = ol.inputs.open_model(f"{tmp_path / 'net.py'}:model")
    (row,) = one_epoch(model, optimizer=SGD(0), batch_size=2, validation=DATA, progress=True).history
    assert list(row) == ["epoch", *expected, *(f"val_{name}" for name in expected), "seconds"]
    assert list(row.values())[1:-1] == pytest.approx([*expected.values()] * 2, rel=1e-5)
    assert f"mae {expected['mae']:.4f}" in capsys.readouterr().err

    pytest.importorskip("matplotlib")
    np.savez(tmp_path / "data.npz", **DATA)
    command = "train net.py:model data.npz --lr 0 --epochs 1 --device numpy --log log.jsonl --plot plot.svg"
    assert f"mae {expected['mae']:.4g}" in cli(*command.split())
    assert json.loads((tmp_path / "log.jsonl").read_text())["mae"] == pytest.approx(expected["mae"], rel=1e-5)
    assert "mae" in (tmp_path / "plot.svg").read_text()


def test_a_scalar_output_is_a_metric_beside_a_chosen_loss():
    def model(x):
        out = x @ ol.parameter("w", W)
        return {"out": out, "size": xp.mean(abs(out))}

    (row,) = one_epoch(model, {"x": X, "y": Y}, loss="mse", optimizer=SGD(0), batch_size=2).history
    assert row["size"] == pytest.approx(abs(X @ W).mean(), rel=1e-5)
    with pytest.raises(ol.OploomError, match="'epoch' is a metric"):
        one_epoch(lambda x: {"loss": model(x)["size"], "epoch": xp.sum(x)}, {"x": X})
