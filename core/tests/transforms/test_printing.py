"""`print` inside traced code, and the line that `OPLOOM_CHECK_NAN` names."""

import inspect

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_activations import softmax
from oploom_nn import layers
from oploom_train import fit


@pytest.fixture
def printed(capsys):
    return lambda: capsys.readouterr().out.splitlines()


def test_each_run_prints_in_order(device, printed):
    def function(x):
        ol.print("{text} 100%")
        ol.print(xp.sum(x), {"a": x * 2}, size=x.shape[0], half=0.5)
        return x + 1

    compiled = ol.jit(function, device)
    for n in (1, 2, 2):
        assert compiled(np.arange(n)).tolist() == [1, 2][:n]
        assert printed() == ["{text} 100%", ["0 {'a': [0]} size=1 half=0.5", "1 {'a': [0 2]} size=2 half=0.5"][n - 1]]


def test_loops_and_branches(device, printed):
    def step(total, x):
        ol.print("step")
        return xp.cond(x > 1, lambda: ol.print("large", x) or total + x, lambda: total), None

    def count(i):
        ol.print(i=i)
        return i + 1

    assert ol.jit(lambda xs: xp.while_loop(lambda i: i < 4, count, xp.scan(step, 0, xs)[0]), device)(np.arange(3)) == 4
    assert printed() == ["step", "step", "step", "large 2", "i=2", "i=3"]


def test_composites_and_gradients(device, printed):
    def slope(x, out_grad):
        ol.print("backwards", out_grad)
        return out_grad * 2 * x

    @ol.composite(grad=slope)
    def square(x):
        return x * x

    @ol.composite
    def outer(x):
        ol.print("forwards", x)
        return 3 * square(x)

    assert ol.grad(outer, device=device)(2.0) == 12
    assert printed() == ["forwards 2.0", "backwards 3.0"]
    assert ol.vmap(outer, device=device)(np.arange(2.0)).tolist() == [0, 3]
    assert printed() == ["forwards 0.0", "forwards 1.0"]


def test_the_gradient_of_a_loop_prints_each_step(printed):
    def power(x):
        return xp.sin(xp.scan(lambda y, _: (ol.print(y) or y * x, None), 1.0, length=3)[0])

    np.testing.assert_allclose(ol.grad(power, device="cpu")(2.0), 12 * np.cos(8))
    assert printed() == ["1.0", "2.0", "4.0"]


def test_a_print_does_not_change_training(printed):
    def model(x, loud):
        scores = layers.linear(x, 3, name="layer")
        if loud:
            ol.print("largest", xp.max(scores))
        return softmax(scores)

    data = {"x": np.random.default_rng(0).normal(size=(8, 2)).astype("f"), "y": np.arange(8) % 3}
    quiet, loud = (
        fit(
            ol.trace(lambda x, flag=flag: model(x, flag), x="float32[n,2]"),
            data,
            loss="cross_entropy",
            epochs=2,
            progress=False,
        )
        for flag in (False, True)
    )
    np.testing.assert_array_equal(quiet.program.state["layer.weight"], loud.program.state["layer.weight"])
    assert printed()


@ol.composite
def masked_then_wrong(x):
    safe = xp.where(x > 0, xp.log(x), 0)
    return safe + xp.sqrt(x + 1)  # values


@ol.composite
def norm(x):
    squares = xp.sum(x * x)
    return xp.sqrt(squares)  # gradient


@pytest.mark.parametrize(
    ("function", "mark"), [(lambda x: masked_then_wrong(x - 2), "values"), (ol.grad(lambda x: 0 * norm(x)), "gradient")]
)
def test_check_nan_names_the_line_inside_a_composite(function, mark, monkeypatch):
    monkeypatch.setenv("OPLOOM_CHECK_NAN", "1")
    lines = inspect.getsource(inspect.getmodule(test_loops_and_branches)).splitlines()
    number = 1 + next(n for n, line in enumerate(lines) if line.endswith(f"# {mark}"))
    for masking in (ol.jit(masked_then_wrong), ol.vmap(masked_then_wrong)):
        assert np.isfinite(masking(np.array([-0.5]))).all()
    assert ol.grad(lambda x: xp.logaddexp(x, x))(-np.inf) == 1
    with pytest.raises(ol.OploomError, match=rf"made a NaN(.|\n)*test_printing.py:{number}$"):
        ol.jit(function)(np.zeros(2))
