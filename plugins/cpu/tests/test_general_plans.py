"""One plan for many sizes."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import relu, softmax
from oploom_compiler._base import _progress
from oploom_cpu import _variants
from oploom_cpu._runtime import _setup


def weight(name, *shape):
    return ol.parameter(name, np.random.default_rng(shape).normal(0, 0.2, shape).astype("float32"))


def attention(x):
    batch, length, _ = x.shape
    q, k, v = (xp.permute_dims(xp.reshape(x @ weight(n, 64, 64), (batch, length, 4, 16)), (0, 2, 1, 3)) for n in "qkv")
    causal = xp.arange(length)[:, None] >= xp.arange(length)
    mixed = softmax(xp.where(causal, q @ k.mT, -1e9)) @ v
    return nn.layer_norm(x + xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape))


def convolutions(x):
    x = nn.max_pool(relu(nn.conv(x, weight("first", 16, 3, 3, 3), padding=1)), size=3, stride=2, ceil_mode=True)
    x = nn.conv(x, weight("depthwise", 16, 1, 3, 3), padding=1, groups=16)
    return xp.mean(nn.conv(x, weight("last", 24, 16, 3, 3), padding="same", stride=2), axis=(2, 3))


def pyramid(x):
    """It fits only heights and widths that 4 divides."""
    coarse = nn.avg_pool(nn.avg_pool(x, size=2), size=2)
    return x + xp.repeat(xp.repeat(coarse, 4, axis=2), 4, axis=3)


def recurrence(x):
    w = weight("w", 32, 32)
    return xp.scan(lambda h, row: (xp.tanh(h @ w + row),) * 2, xp.zeros(x.shape[1:], dtype="float32"), x)[1]


def selection(x):
    return xp.sum(softmax(x[x[:, 0] > 0] @ weight("w", 32, 20)), axis=0)


MODELS = {
    attention: ("b,n,64", [(2, 33, 64), (3, 12, 64), (11, 64, 64), (4, 191, 64), (4, 16, 64)]),
    convolutions: ("b,3,h,w", [(2, 3, 33, 40), (3, 3, 64, 17), (5, 3, 16, 16), (2, 3, 127, 128), (3, 3, 50, 51)]),
    pyramid: ("2,3,h,w", [(2, 3, 32, 40), (2, 3, 12, 188), (2, 3, 64, 64)]),
    recurrence: ("t,b,32", [(13, 32, 32), (32, 12, 32), (150, 131, 32), (64, 64, 32)]),
    selection: ("n,32", [(100, 32), (150, 32), (191, 32), (77, 32)]),
}


def traced(model, *, gradients=True):
    program = ol.trace(model, x=f"float32[{MODELS[model][0]}]")
    if gradients:
        with program.edit():
            loss = xp.sum(xp.sin(program.var("out")))
        found = ol.append_backward(loss, ["x", *program.parameters])
        program.outputs |= {f"for {name}": var.name for name, var in found.items()}
    return program


def feed(shape):
    return {"x": np.random.default_rng(shape).normal(size=shape).astype("float32")}


@pytest.fixture
def schedules(monkeypatch):
    made, schedule = [], _variants.schedule_primitives
    monkeypatch.setattr(_variants, "schedule_primitives", lambda *args: made.append(1) or schedule(*args))
    return made


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_a_new_size_in_a_class_is_right_and_runs_no_pass(model, schedules, guard_zones):
    program, native, counts = traced(model), ol.Executor("cpu"), set()
    for shape in MODELS[model][1]:
        actual = native.run(program, feed(shape))
        for name, expected in ol.Executor("numpy").run(program, feed(shape)).items():
            np.testing.assert_allclose(actual[name], expected, 0, 2e-4 * abs(expected).max(), err_msg=name, strict=True)
        counts.add(len(schedules))
    assert len(counts) == 1


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_bits_do_not_depend_on_the_sizes_that_came_before(model):
    program, shapes, rising, falling = traced(model), MODELS[model][1], ol.Executor("cpu"), ol.Executor("cpu")
    backwards = [falling.run(program, feed(shape)) for shape in reversed(shapes)]
    np.testing.assert_equal([rising.run(program, feed(shape)) for shape in shapes], backwards[::-1])


def test_bits_do_not_depend_on_the_thread_count(run_python):
    code = f"""
        import hashlib, sys
        sys.path.insert(0, {str(Path(__file__).parents[3])!r})
        from plugins.cpu.tests.test_general_plans import MODELS, feed, ol, traced
        for model, (_, shapes) in MODELS.items():
            results = ol.Executor("cpu").run(traced(model), feed(shapes[-2]))
            print(hashlib.sha256(b"".join(value.tobytes() for value in results.values())).hexdigest())
    """
    assert len({run_python(code=code, OPLOOM_NUM_THREADS=count).stdout for count in "15"}) == 1


def test_a_size_that_does_not_fit_is_refused_after_one_that_does():
    program, executor = traced(pyramid, gradients=False), ol.Executor("cpu")
    executor.run(program, feed((2, 3, 32, 32)))
    with pytest.raises(ol.OploomError, match="34 and 32 do not broadcast"):
        executor.run(program, feed((2, 3, 34, 32)))


def test_weights_are_packed_once_for_every_class():
    program = ol.trace(lambda x: x @ weight("w", 200, 300).T, x="float32[n,300]")
    gc.collect()
    executor, before = ol.Executor("cpu"), set(_setup._known)
    for n in (2, 7, 12, 100, 500, 4000):
        executor.run(program, feed((n, 300)))
    assert len(set(_setup._known) - before) == 1


def test_an_op_with_only_a_kernel_gets_each_size():
    doubled = ol.kernel("x[n] -> out[2*n]", name="doubled")(lambda x: np.repeat(x, 2))
    program, executor = ol.trace(lambda x: doubled(x + 1)[1:] * 2, x="float32[n]"), ol.Executor("cpu")
    for n in (13, 14, 100, 13):
        x = feed((n,))["x"]
        np.testing.assert_array_equal(executor.run(program, {"x": x})["out"], np.repeat(x + 1, 2)[1:] * 2)


@pytest.fixture
def fresh_disk(plans_on_disk, monkeypatch, tmp_path):
    monkeypatch.setenv("OPLOOM_CACHE_DIR", str(tmp_path))
    plans_on_disk()


@pytest.mark.parametrize("model", [attention, convolutions, recurrence], ids=lambda model: model.__name__)
def test_a_plan_from_the_disk_runs_no_pass_and_gives_the_same_bits(model, fresh_disk, schedules, guard_zones):
    (first, second, *_), made = MODELS[model][1], ol.Executor("cpu")
    made.run(traced(model), feed(first))
    schedules.clear()
    program = traced(model)
    actual = ol.Executor("cpu").run(program, feed(second))
    assert not schedules
    np.testing.assert_equal(actual, made.run(program, feed(second)))


def test_a_plan_from_the_disk_takes_the_weights_and_constants_at_hand(fresh_disk, schedules):
    def run(first, second, table):
        def model(x):
            return attention(x) @ ol.parameter("a", first) + x @ ol.parameter("b", second) + table

        program = ol.trace(model, x="float32[2,n,64]")
        return [ol.Executor(device).run(program, feed((2, 20, 64)))["out"] for device in ("cpu", "numpy")]

    one, other, table = (feed((n, 300))["x"][:64] for n in (64, 65, 1))
    for arrays, passes in [((one, one, table), 1), ((one, other, table), 1), ((one, other, table + 1), 2)]:
        np.testing.assert_allclose(*run(*arrays), atol=1e-3)
        assert len(schedules) == passes


def test_a_long_compilation_shows_on_a_terminal_and_is_erased(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "__stderr__", sys.stderr)
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda is_terminal=is_terminal: is_terminal)
        ol.jit(lambda x: x + 1, "cpu")(np.ones(3))
        shown = capsys.readouterr().err
        assert ("oploom is compiling" in shown) == is_terminal
    assert shown.endswith(" " * 40 + "\r")


def test_a_plugin_s_op_that_was_written_for_numbers_gets_them():
    scope = {"__name__": "oploom_outsider._ops"}
    exec("def gained(x): return x * {20: 2.0}.get(x.shape[0], 1.0) * isinstance(x.shape[0], int)", scope)
    op = ol.composite(shape=lambda x: x, name="gained")(lambda x: scope["gained"](x))
    program, executor = ol.trace(lambda x: op(x), x="float64[n]"), ol.Executor("cpu")
    assert [executor.run(program, {"x": np.ones(n)})["out"][0] for n in (19, 20, 21)] == [1, 2, 1]


def test_a_narrow_range_of_sizes_has_one_plan(schedules):
    program, executor = ol.trace(lambda x: x[100:128] * 2, x="float32[n]"), ol.Executor("cpu")
    for n in range(102, 127):
        np.testing.assert_array_equal(executor.run(program, feed((n,)))["out"], feed((n,))["x"][100:] * 2)
    assert len(schedules) == 1
