"""Faults that other frameworks have shipped, each with its right value. Only final outputs are fetched."""

import os

import numpy as np
import pytest
from numpy import inf, nan

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import relu, softplus
from oploom_recurrent import lstm


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, actual.dtype), rtol=1e-6, strict=True)


GRADIENTS = {
    "NaN in the unselected branch": (lambda x: xp.where(x > 0, xp.sqrt(x), 0), [-4, 9], [nan, 1 / 6]),
    "masked inner argument": (lambda x: xp.where(x > 0, xp.sqrt(xp.where(x > 0, x, 1)), 0), [-4, 9], [0, 1 / 6]),
    "norm at zero": (lambda x: xp.linalg.vector_norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "masked row": (lambda x: xp.logsumexp(x, axis=-1)[1], [[-inf, -inf], [0, np.log(3)]], [[0, 0], [0.25, 0.75]]),
    "ties in max": (xp.max, [7, 2, 7], [0.5, 0, 0.5]),
    "ties in maximum": (lambda x: xp.maximum(x, x), 3, 1),
    "duplicate indices": (lambda x: xp.take(x, [2, 0, 2]) * np.array([1.0, 2, 4]), [10, 20, 30], [2, 0, 5]),
    "softplus at zero": (softplus, 0, 0.5),
    "logit of zero": (lambda x: nn.binary_cross_entropy_with_logits(x, 1.0), 0, -0.5),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradient(case, device):
    function, x, expected = GRADIENTS[case]
    assert_close(ol.grad(lambda x: xp.sum(function(x)), device=device)(np.array(x, float)), expected)


VALUES = {
    "masked row": (lambda x: xp.logsumexp(x, axis=-1), [[-inf, -inf], [0, np.log(3)]], [-inf, np.log(4)]),
    "transposed input": (lambda x: x + 1, np.array([[1, 2, 3], [4, 5, 6]]).T, [[2, 5], [3, 6], [4, 7]]),
    "reversed input": (lambda x: x + 1, np.array([1, 2, 3])[::-1], [4, 3, 2]),
    "floor division": (lambda a: a // np.array([4, -4]), [-9, 9], [-3, -3]),
    "remainder": (lambda a: a % np.array([4, -4]), [-9, 9], [3, -3]),
    "negative index": (lambda i: xp.take(np.array([4, 5, 6]), i), [-1, -3], [6, 4]),
    "rounding a feed": (xp.round, [6.5, 7.5, -8.5], [6, 8, -8]),
    "rounding a constant": (lambda x: x + xp.round(np.array([6.5, 7.5, -8.5])), 0.0, [6, 8, -8]),
    "NaN test": (lambda x: xp.where(xp.isnan(x), -1, x), [nan, 2], [-1, 2]),
    "relu of NaN": (relu, [nan, -1], [nan, 0]),
    "max with NaN": (lambda x: xp.max(x, axis=1), [[nan, 3], [3, nan]], [nan, nan]),
    "times zero": (lambda x: x * 0, [inf, nan, 2], [nan, nan, 0]),
    "log of exp": (lambda x: xp.log(xp.exp(x)), np.float32(200), inf),
}


@pytest.mark.parametrize("case", VALUES)
def test_value(case, device):
    function, x, expected = VALUES[case]
    assert_close(ol.jit(function, device)(np.asarray(x)), expected)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_an_error(index, device):
    with pytest.raises(ol.OploomError, match=f"index {index} is out of range"):
        ol.jit(xp.take, device)(np.array([4, 5, 6]), np.array([index]))


def test_a_broadcast_known_only_at_run_time_is_summed(device):
    def gradients(a, b):
        return ol.grad(lambda a, b: xp.sum(a * b), (0, 1))(a, b)

    feed, unknown = {"a": [2], "b": [1, 3, 5]}, ol.Spec([None])
    results = ol.Executor(device).run(ol.trace(gradients, a=unknown, b=unknown), feed)
    assert_close(results["out0"], [9])
    assert_close(results["out1"], [2, 2, 2])
    with pytest.raises(ol.OploomError, match="n is 1 in 'a'"):
        ol.Executor(device).run(ol.trace(gradients, a="float32[n]", b="float32[n]"), feed)


def test_a_second_pass_has_names_of_its_own(device):
    def model(x):
        y = x**3
        g = ol.append_backward(y, [x])["x"]
        return {"g": g, "dz": ol.append_backward(g * y, [x])["x"]}

    assert ol.Executor(device).run(ol.trace(model, x="float32[]"), {"x": 2}) == {"g": 12, "dz": 240}


@pytest.mark.parametrize(("stopped", "expected"), [(False, 39), (True, 3)])
def test_one_target_feeds_another(stopped, expected, device):
    def model(x):
        a = 3 * x
        b = a * a
        b.block.vars[b.name].stop_gradient = stopped
        return ol.append_backward([a, b], [x], seeds=[1, 1])

    assert ol.Executor(device).run(ol.trace(model, x="float32[]"), {"x": 2}) == {"x": expected}


def test_a_loop_uses_each_iterations_values(device):
    def loop(s, w):
        return xp.scan(lambda s, _: (s * w + 1, None), s, length=3)[0]

    assert ol.value_and_grad(loop, (0, 1), device)(1.0, 2.0) == (15, (8, 17))


def test_a_mean_loss_leaves_out_ignored_labels(device):
    loss, grad = ol.value_and_grad(nn.cross_entropy, device=device)(np.zeros((4, 3)), np.array([0, -100, 2, -100]))
    assert_close(loss, np.log(3))
    assert_close(grad, np.array([[-2, 1, 1], [0, 0, 0], [1, 1, -2], [0, 0, 0]]) / 6)


def test_empty_inputs_give_zeros_after_a_dirty_run(device):
    compiled = ol.jit(lambda a, b: (a @ b + 0, xp.sum(a, axis=1)), device)
    compiled(np.full((2, 4), 7.0), np.full((4, 3), 7.0))
    product, total = compiled(np.ones((2, 0)), np.ones((0, 3)))
    assert_close(product, np.zeros((2, 3)))
    assert_close(total, [0, 0])


@pytest.mark.skipif(not os.environ.get("OPLOOM_TEST_HUGE"), reason="needs 2 GiB a tensor; set OPLOOM_TEST_HUGE=1")
def test_indices_past_32_bits():
    x = np.zeros(2**31 + 8, np.int8)
    x[-1] = 5
    last, best = ol.jit(lambda x: ((x + 1)[-1], xp.argmax(x + 1)), "cpu")(x)
    assert (last, best) == (6, 2147483655)


def test_a_reverse_lstm_starts_at_the_sequences_end(device):
    def run(x):
        outputs, h, _ = lstm(x, np.array([[0.0, 0, 1, 0]]), np.zeros((1, 4)), lengths=np.array([2]), reverse=True)
        return xp.sum(outputs), (outputs[:, 0, 0], h[0, 0])

    grad, (outputs, h) = ol.grad(run, device=device, has_aux=True)(np.array([1.0, 2, 9]).reshape(3, 1, 1))
    np.testing.assert_allclose(outputs, [0.276191, 0.223927, 0], atol=1e-6)
    assert (h, grad[2, 0, 0]) == (outputs[0], 0)


@pytest.mark.parametrize("as_program", [False, True])
def test_draws_are_neither_merged_nor_folded(as_program, device):
    def difference():
        return xp.random.normal(1000) - xp.random.normal(1000)

    ol.seed(0)
    program, executor = ol.trace(difference), ol.Executor(device)
    run = (lambda: executor.run(program)["out"]) if as_program else ol.jit(difference, device)
    first, second = run(), run()
    assert 1.7 < first.var() < 2.3
    assert (first != second).all()


def test_dropout_has_one_mask_forward_and_backward(device):
    def dropped(x):
        y = nn.dropout(x.T, 0.5)
        return xp.sum(y), y

    grad, y = ol.grad(dropped, device=device, has_aux=True)(np.ones((8, 64)))
    assert set(y.flat) == {0, 2}
    np.testing.assert_array_equal(grad, y.T)


def test_buffer_reuse_spares_fed_and_fetched_values(device):
    program, executor = ol.trace(lambda x: (a := x + 1, a * a, a, x), x="float64[2]"), ol.Executor(device)
    x = np.array([1.0, 2])
    first = executor.run(program, {"x": x})
    executor.run(program, {"x": np.array([5.0, 6])})
    first["out2"][:] = first["out3"][:] = 0
    assert (first["out0"].tolist(), first["out1"].tolist(), x.tolist()) == ([2, 3], [4, 9], [1, 2])


@pytest.mark.parametrize("size", [4, 1_000_000])
def test_an_update_in_place_reads_only_old_values(size, device):
    expected = np.arange(1.0, size + 1)

    def model():
        s, t = ol.parameter("s", expected), ol.parameter("t", -expected)
        ol.update(s, s + 10 * s[::-1])
        ol.update(t, s)

    program, executor = ol.trace(model), ol.Executor(device)
    for _ in range(3):
        executor.run(program)
        before, expected = expected, expected + 10 * expected[::-1]
    np.testing.assert_array_equal([executor.scope["s"], executor.scope["t"]], [expected, before])
