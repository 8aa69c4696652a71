import numpy as np
import pytest
import scipy.stats

import oploom as ol
import oploom_math as xp
from oploom_math import random

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    ol.seed(0)
    yield
    ol.seed(0)


def all_differ(*arrays):
    values = np.concatenate([np.ravel(array) for array in arrays])
    return len(np.unique(values)) == len(values)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_continuous_distributions(dtype):
    uniform, normal = (
        random.uniform(COUNT, low=-1, high=3, dtype=dtype),
        random.normal(COUNT, mean=2, std=0.5, dtype=dtype),
    )
    assert uniform.dtype == normal.dtype == dtype
    assert -1 <= uniform.min() < uniform.max() < 3
    assert scipy.stats.kstest(uniform.astype(float), "uniform", (-1, 4)).pvalue > 1e-3
    assert scipy.stats.kstest(normal.astype(float), scipy.stats.norm(2, 0.5).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 4 / COUNT**0.5


def test_uniform_over_a_range_wider_than_the_dtype():
    values = random.uniform(COUNT, low=-60_000, high=60_000, dtype=np.float16).astype(float)
    assert scipy.stats.kstest(values, "uniform", (-60_000, 120_000)).pvalue > 1e-3


def test_discrete_distributions():
    values, counts = np.unique(random.integers(COUNT, low=-3, high=4, dtype=np.int8), return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert scipy.stats.chisquare(counts).pvalue > 1e-3
    shares = random.bernoulli((COUNT, 3), p=np.array([0, 0.3, 1])).mean(0)
    assert shares[0] == 0 and abs(shares[1] - 0.3) < 0.015 and shares[2] == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.uint64])
def test_integers_over_a_dtypes_whole_range(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    values = random.integers(COUNT, low=low, high=high, dtype=dtype)
    assert values.dtype == dtype
    assert abs(np.mean(values >= (low + high) // 2) - 0.5) < 0.02


def test_the_devices_draw_the_same():
    def draws(seed):
        key = random.key(seed)
        exact = [
            random.bits(37, key=key),
            random.uniform((3, 11), key=key),
            random.integers(37, low=-5, high=9, key=key),
        ]
        return [*exact, random.bernoulli(37, p=0.3), random.uniform(37, dtype=np.float64)], random.normal(37, key=key)

    results = []
    for device in ("numpy", "cpu"):
        ol.seed(5)
        results.append(ol.jit(draws, device)(np.int64(7)))
    np.testing.assert_equal(results[0][0], results[1][0])
    np.testing.assert_allclose(results[0][1], results[1][1], atol=2e-6)


def test_a_draw_depends_only_on_the_key_and_the_index():
    key = random.key(1)
    np.testing.assert_array_equal(random.bits((2, 3), key=key).ravel(), random.bits(9, key=key)[:6])
    assert all_differ(*(random.bits(9, key=k) for k in (key, random.key(2), random.fold_in(key, 0))))


def test_keyless_draws_differ_in_each_place_call_and_iteration(device):
    def draws():
        def outer(carry, _):
            return carry, xp.scan(lambda c, _: (c, random.bits(2)), 0, length=2)[1]

        def fill(state):
            return state[0] + 1, xp.at(state[1])[state[0]].set(random.bits())

        looped = xp.while_loop(lambda state: state[0] < 3, fill, (0, np.zeros(3, np.uint64)))[1]
        return random.bits(2), random.bits(2), xp.scan(outer, 0, length=3)[1], looped

    compiled = ol.jit(draws, device)
    first = compiled()
    assert all_differ(*first, *compiled(), random.bits(2), random.bits(2))
    ol.seed(0)
    np.testing.assert_equal(compiled(), first)
    ol.seed(1)
    assert all_differ(*first, *compiled())


def test_a_program_draws_anew_each_run_and_repeats_when_reloaded(device, reloaded):
    program = ol.trace(lambda x: random.bits(x.shape), x="float32[n]")
    runs = []
    for copy in (program, reloaded(program)):
        executor = ol.Executor(device)
        runs.append([executor.run(copy, {"x": np.zeros(4, np.float32)})["out"] for _ in range(2)])
    assert all_differ(*runs[0])
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize("max_steps", [None, 5])
def test_a_gradient_sees_the_draws_of_the_forward_pass(max_steps):
    def noisy(x):
        x = xp.scan(lambda x, _: (x * random.uniform(dtype=np.float64), None), x, length=2)[0]
        step = lambda s: (s[0] + 1, s[1] * random.normal(dtype=np.float64))  # noqa: E731
        return xp.while_loop(lambda s: s[0] < 3, step, (0, x), max_steps=max_steps)[1]

    np.testing.assert_allclose(*ol.value_and_grad(noisy, device="numpy")(np.array(1.0)), rtol=1e-13)


def test_draws_are_differentiable_in_their_parameters(same):
    key, one = random.key(3), np.float32(1)
    grads = ol.grad(lambda m, s: xp.sum(random.normal(5, mean=m, std=s, key=key)), (0, 1), "numpy")(one, one)
    same(grads, [np.float32(5), random.normal(5, key=key).sum()])


BAD = {
    "integer uniform": lambda: random.uniform(2, dtype=np.int32),
    "unknown dtype": lambda: random.normal(2, dtype="float7"),
    "a seed for a key": lambda: random.normal(2, key=1),
    "negative shape": lambda: random.normal(-1),
    "reversed range": lambda: random.uniform(2, low=1.0, high=0.0),
    "negative spread": lambda: random.normal(2, mean=0.0, std=-1.0),
    "empty range": lambda: random.integers(2, low=3, high=3),
    "empty range of NumPy's integers": lambda: random.integers(2, low=np.int64(3), high=np.int64(1)),
    "wide range": lambda: random.integers(2, low=0, high=300, dtype=np.uint8),
    "probability": lambda: random.bernoulli(2, p=1.5),
    "parameters of another shape": lambda: random.normal(2, mean=np.zeros((3, 2))),
    "key": lambda: random.bits(2, key=0.5),
    "seed": lambda: ol.seed(-1),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    with pytest.raises(ol.OploomError):
        BAD[name]()


def test_draws_that_an_edit_adds_differ_from_those_before():
    inner = ol.trace(lambda: random.bits(3))
    for program, draw in [
        (ol.trace(inner), lambda: inner()["out"]),
        (inner.prune(updates=False), lambda: random.bits(3)),
    ]:
        with program.edit():
            program.outputs["added"] = draw().name
        assert all_differ(*ol.Executor("numpy").run(program).values())


def test_draws_can_be_made_to_follow_from_a_key(device):
    @ol.composite
    def noise(key):
        with ol.draws_from(key):
            steps = xp.scan(lambda c, _: (c, xp.random.uniform(())), 0, length=3)[1]
            return xp.concat([xp.random.uniform(3), xp.random.uniform(3), steps])

    drawn = ol.jit(noise, device)
    assert len({*drawn(np.int64(1)), *drawn(np.int64(2))}) == 18
    np.testing.assert_array_equal(drawn(np.int64(1)), noise(np.int64(1)))


def test_a_gradient_function_needs_a_key_to_draw():
    """It would otherwise draw once, when it is traced."""
    noisy = ol.composite(name="noisy", grad=lambda out_grad: out_grad * xp.random.uniform(()))(lambda x: x)
    with pytest.raises(ol.OploomError, match="needs a key"):
        ol.grad(noisy)(np.float32(1))
