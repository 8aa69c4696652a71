"""Loops and branches in each other, against the same thing unrolled in Python."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

X, W, V = np.array([0.3, -0.8]), np.array([0.9, 0.4]), np.array([1.0, -2.0])


def scanned(inner, x, w):
    last, ys = xp.scan(lambda h, k: (inner(h, w * k), h * w), x, np.array([1.0, 0.5]), reverse=True)
    return last + ys[0]


def looped(inner, x, w, max_steps=None):
    return xp.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, inner(s[1], w)), (0, x), max_steps=max_steps)[1]


def branched(inner, x, w):
    # The branch that is not taken would give NaN, in the gradient too.
    return xp.cond(w[0] > 0, lambda x: inner(x, w), lambda x: xp.sqrt(-w) * x, x)


WRAPPERS = {
    "scan": (scanned, lambda inner, x, w: inner(inner(x, w * 0.5), w) + inner(x, w * 0.5) * w),
    "while": (looped, lambda inner, x, w: inner(inner(x, w), w)),
    "bounded": (lambda *args: looped(*args, max_steps=3), lambda inner, x, w: inner(inner(x, w), w)),
    "cond": (branched, lambda inner, x, w: inner(x, w)),
}
NATIVE = [("scan", "while"), ("bounded", "cond"), ("cond", "scan")]


def nested(outer, inner, unrolled=False):
    first, second = (WRAPPERS[name][unrolled] for name in (outer, inner))
    return lambda x, w: xp.sum(first(lambda x, w: second(lambda x, w: xp.sin(x * w + x), x, w), x, w) ** 2)


def derivatives(f):
    def results(x, w):
        value, slope = ol.jvp(f, (0, 1))(x, w, (V, -V))
        return value, slope, *ol.grad(f, (0, 1))(x, w), *ol.hvp(f, (0, 1))(x, w, (V, -V))

    return results


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)))
def test_nested_and_differentiated_twice(same, outer, inner):
    same(*(ol.jit(derivatives(nested(outer, inner, unrolled)), "numpy")(X, W) for unrolled in (False, True)))


@pytest.mark.parametrize(("outer", "inner"), NATIVE)
def test_cloned_pruned_and_reloaded(same, device, reloaded, outer, inner):
    program = ol.trace(derivatives(nested(outer, inner)), x="float64[n]", w="float64[n]")
    copy = reloaded(program.clone().prune(["out0", "out5"]))
    copy.verify()
    assert len(copy.block.ops) < len(program.block.ops)
    expected = ol.jit(derivatives(nested(outer, inner, True)), "numpy")(X, W)
    same(list(ol.Executor(device).run(copy, {"x": X, "w": W}).values()), [expected[0], expected[5]])


def test_trips_and_branches_follow_the_data(same, device):
    def grown(x, max_steps=None):
        x = xp.while_loop(lambda x: x < 10, lambda x: x * x, x, max_steps=max_steps)
        return xp.cond(x > 50, lambda: -x, lambda: x)

    both = ol.jit(lambda x: [ol.value_and_grad(lambda x, n=n: grown(x, n))(x) for n in (None, 1)], device)
    for x, expected in [(2.0, [16, 32, 4, 4]), (3.0, [-81, -108, 9, 6]), (11.0, [11, 1, 11, 1])]:
        same(both(np.array(x)), list(np.array(expected, float)))


def test_scan_over_a_symbolic_length_with_nested_values(same, device):
    def model(xs):
        def loss(xs):
            step = lambda c, x: ({"n": c["n"] + 1, "p": c["p"] * x}, (c["n"], None))  # noqa: E731
            return xp.scan(step, {"n": 0, "p": 1.0}, xs)[0]["p"]

        return ol.value_and_grad(loss)(xs)

    program, executor = ol.trace(model, xs="float64[t]"), ol.Executor(device)
    same(list(executor.run(program, {"xs": np.array([2.0, 0, 3])}).values()), [0.0, np.array([0.0, 6, 0])])
    same(list(executor.run(program, {"xs": np.zeros(0)}).values()), [1.0, np.zeros(0)])


def test_eagerly(same):
    same(xp.scan(lambda c, x: (c + x, c), 0, np.arange(4)), [6, np.array([0, 0, 1, 3])])
    same([xp.while_loop(lambda x: x < 5, lambda x: x * 2, 1), xp.cond(False, lambda: 1.5, lambda: 2)], [8, 2.0])


BAD = {
    "no length": lambda x: xp.scan(lambda c, _: (c, None), x),
    "negative length": lambda x: xp.scan(lambda c, _: (c, None), x, length=-1),
    "unequal lengths": lambda x: xp.scan(lambda c, _: (c, None), x, (x, x[1:])),
    "no pair": lambda x: xp.scan(lambda c, _: c, x, x),
    "carry changes shape": lambda x: xp.scan(lambda c, _: (c[1:], None), x, x),
    "carry changes nesting": lambda x: xp.while_loop(lambda c: c[0] > 1, lambda c: (c, c), x),
    "carry changes dtype": lambda x: xp.while_loop(lambda c: c < 1, lambda c: c + 0.5, 0),
    "a fraction for an integer": lambda x: xp.cond(x[0] < 0, lambda: 1, lambda: 2.5),
    "a number out of range": lambda x: xp.cond(x[0] < 0, lambda: np.uint8(1), lambda: 300),
    "many conditions": lambda x: xp.while_loop(lambda c: c > 1, lambda c: c, x),
    "negative bound": lambda x: xp.while_loop(lambda c: c[0] > 1, lambda c: c, x, max_steps=-1),
    "a float as a bounded condition": lambda x: xp.while_loop(lambda c: c[0], lambda c: c, x, max_steps=1),
    "unlike branches": lambda x: xp.cond(x[0] > 0, lambda: x, lambda: x[0]),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    with pytest.raises(ol.OploomError):
        ol.jit(BAD[name], "numpy")(X)


@pytest.mark.parametrize("steps", [0, 1, 15, 16, 17, 140, 1000])
def test_the_gradient_of_an_unbounded_loop_runs_each_step_a_few_times(steps):
    calls = []

    @ol.kernel("x[...] -> out[...]", grad=lambda x, out_grad: out_grad * (1 + xp.cos(x) / 100))
    def nudged(x):
        calls.append(None)
        return x + np.sin(x) / 100

    def loop(x, count):
        return xp.while_loop(lambda state: state[0] < count, lambda state: (state[0] + 1, nudged(state[1])), (0, x))[1]

    x, slope = 0.5, 1.0
    for _ in range(steps):
        x, slope = x + np.sin(x) / 100, slope * (1 + np.cos(x) / 100)
    np.testing.assert_allclose(ol.grad(loop)(np.array(0.5), np.array(steps)), slope, 1e-10)
    assert len(calls) <= 5 * steps
