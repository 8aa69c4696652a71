import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_train import SGD, Adam, AdamW, RMSprop, schedules

START = {"a": np.array([1.0, -2, 3]), "b": np.array(0.5)}


def loss_of(p, sum):
    return sum((p["a"] * p["b"] - 1) ** 4)


def training(optimizer, **options):
    def step():
        optimizer.minimize(
            loss_of({name: ol.parameter(name, value) for name, value in START.items()}, xp.sum), **options
        )

    return ol.trace(step)


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (SGD(0.01, weight_decay=0.1), "SGD", {"weight_decay": 0.1}),
        (SGD(0.01, momentum=0.8), "SGD", {"momentum": 0.8}),
        (SGD(0.01, momentum=0.8, nesterov=True, max_grad_norm=2), "SGD", {"momentum": 0.8, "nesterov": True}),
        (Adam(0.01, beta1=0.7, weight_decay=0.1), "Adam", {"betas": (0.7, 0.999), "weight_decay": 0.1}),
        (AdamW(0.01), "AdamW", {}),
        (RMSprop(0.01, alpha=0.9), "RMSprop", {"alpha": 0.9}),
    ],
)
def test_optimizers_follow_pytorch(ours, name, options, device):
    torch = pytest.importorskip("torch")
    tensors = {key: torch.tensor(value, requires_grad=True) for key, value in START.items()}
    theirs = getattr(torch.optim, name)(tensors.values(), lr=0.01, **options)
    program, executor = training(ours), ol.Executor(device)
    for _ in range(10):
        executor.run(program)
        theirs.zero_grad()
        loss_of(tensors, torch.sum).backward()
        norm = torch.nn.utils.get_total_norm([tensor.grad for tensor in tensors.values()])
        for tensor in tensors.values():  # clip_grad_norm_ would add 1e-6 to the norm
            tensor.grad *= min(1, (ours.max_grad_norm or np.inf) / norm)
        theirs.step()
    for key, tensor in tensors.items():
        np.testing.assert_allclose(executor.scope[key], tensor.detach(), rtol=1e-12)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (schedules.step(2, factor=0.5), [1, 1, 0.5, 0.5, 0.25]),
        (schedules.cosine(2, final=0.2), [1, 0.6, 0.2, 0.2]),
        (schedules.warmup(4), [0.25, 0.5, 0.75, 1, 1]),
        (schedules.warmup(2, schedules.cosine(2)), [0.5, 1, 1, 0.5, 0]),
    ],
)
def test_the_rate_changes_with_no_new_plan(schedule, factors, device):
    class Counting(ol.Device):
        def compile(self, block, donate=None):
            plans.append(block)
            return ol.get_device(device).compile(block, donate)

    program = ol.trace(lambda: SGD(1.0, schedule=schedule).minimize(-ol.parameter("w", 0.0)))
    plans, executor, positions = [], ol.Executor(Counting("counting")), [0.0]
    for rate in range(1, len(factors) + 1):
        executor.scope["optimizer.learning_rate"] = float(rate)
        executor.run(program)
        positions.append(float(executor.scope["w"]))
    np.testing.assert_allclose(np.diff(positions) / np.arange(1, len(factors) + 1), factors, atol=1e-12)
    assert len(plans) == 1


def test_frozen_parameters_get_no_update_and_no_state():
    program = training(Adam(), freeze="a*")
    assert set(program.updates) == {"b", *(f"optimizer.{name}" for name in ("owner", "step", "mean.b", "square.b"))}
    with pytest.raises(ol.OploomError, match="nothing to train"):
        training(Adam(), freeze=["a", "b"])


@pytest.mark.parametrize("make", [lambda: Adam(-1), lambda: Adam(beta1=1), lambda: SGD(max_grad_norm=0)])
def test_bad_settings_are_refused(make):
    with pytest.raises(ol.OploomError):
        training(make())


def test_a_failed_minimize_leaves_the_program_as_it_was():
    program = ol.trace(lambda x: {"loss": x * ol.parameter("w", 2.0)}, x="float64[]")
    before = str(program)
    with pytest.raises(ol.OploomError, match="beta1"), program.edit():
        Adam(beta1=2.0).minimize(program.var("loss"))
    assert (str(program), list(program.state)) == (before, ["w"])
    with program.edit():
        SGD(0.5).minimize(program.var("loss"))
    executor = ol.Executor()
    executor.run(program, {"x": 3.0})
    assert executor.scope["w"] == 0.5


def test_steps_too_small_for_float16_add_up(device):
    program = ol.trace(lambda: SGD(1e-4).minimize(xp.sum(ol.parameter("w", np.ones(3, np.float16)))))
    executor = ol.Executor(device)
    for _ in range(100):
        executor.run(program)
    assert executor.scope["w"].tolist() == [np.float16(0.99)] * 3


def test_two_optimizers_keep_their_own_steps_or_are_refused():
    def descending(*parameters, named=False):
        def step():
            loss = sum(ol.parameter(name, 0.0) for name in parameters)
            for name in parameters:
                others = [other for other in parameters if other != name]
                Adam(0.1).minimize(loss, freeze=others, **{"name": f"for_{name}"} if named else {})

        return ol.trace(step)

    executor = ol.Executor("numpy")
    for parameters in ("a", "b", "cd"):
        executor.run(descending(*parameters, named=True))
    assert [executor.scope[name] for name in "abcd"] == pytest.approx([-0.1] * 4)
    executor.run(descending("e"))
    with pytest.raises(ol.OploomError, match=r"'optimizer.owner' from another program.* another name"):
        executor.run(descending("f"))
    with pytest.raises(ol.OploomError, match="give the second another name="):
        descending("g", "h")
