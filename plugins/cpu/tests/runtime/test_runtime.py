"""Calls to NumPy kernels, failures, threads and fork."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp


@ol.kernel("x[n] -> low[n], high[n]")
def bounds_so_far(x):
    if np.any(x > 1000):
        raise ValueError("too large to bear")
    return np.minimum.accumulate(x), np.maximum.accumulate(x)


def spread(x):
    low, high = bounds_so_far(x[::-1] * 2)
    return high - low + x


def spread_in_a_loop(x):
    return xp.scan(lambda c, _: (spread(c), bounds_so_far(c)[1]), x, length=3)


@pytest.mark.parametrize("function", [spread, spread_in_a_loop])
def test_a_numpy_kernel_inside_a_plan(function, agree):
    for size in (0, 1, 7):
        agree(function, np.arange(size, dtype="float32") % 3, donate=[0])


@pytest.mark.parametrize("function", [spread, spread_in_a_loop])
def test_a_kernel_that_raises_stops_the_run_and_spares_donated_arguments(function):
    step = ol.jit(lambda state, x: (state + 1, function(x)), "cpu", donate=0)
    state = np.zeros(5)
    with pytest.raises(ol.OploomError, match="too large to bear"):
        step(state, np.array([0, 600.0 if function is spread else 200.0]))
    assert not state.any()
    assert step(state, np.zeros(2))[0].tolist() == [1] * 5


def test_an_interrupt_passes_through_native_code():
    @ol.kernel("x[n] -> out[n]")
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ol.jit(lambda x: interrupted(x + 1), "cpu")(np.ones(3))


def test_a_size_that_depends_on_the_data(agree):
    agree(lambda x: xp.sum(xp.unique_values(x * 2) + 1), np.array([3.0, 1, 3, 2]))


INDEXED = {
    "gather": lambda x, i: x[i],
    "gather of one column": lambda x, i: xp.sum(x[i, 0]),
    "scatter": lambda x, i: xp.scatter(x, [i], xp.ones((i.size, 3)), mode="set"),
    "scatter that adds": lambda x, i: xp.scatter(x[:, 0], [i], xp.ones(i.size), mode="add"),
    "in a loop": lambda x, i: xp.scan(lambda c, j: (c + x[j], None), x[0], i)[0],
    "in a branch": lambda x, i: xp.cond(x[0, 0] > 0, lambda: xp.sum(x[i]), lambda: x[0, 0]),
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("count", [1, 19, 100_001])
def test_an_index_out_of_range_is_an_error(name, count):
    step, x = ol.jit(lambda x, i: (x + 1, INDEXED[name](x, i)), "cpu", donate=0), np.ones((5, 3))
    for position, bad in [(0, 5), (-1, -6), (count // 2, 2**62), (-1, -(2**63))]:
        indices = np.full(count, -5)
        indices[position] = bad
        with pytest.raises(ol.OploomError, match=f"index {bad} is out of range for an axis of size 5"):
            step(x, indices)
        assert (x == 1).all()
    assert (step(x, np.full(count, 4))[0] == 2).all()


@pytest.mark.parametrize(
    ("dtype", "bad"), [("int8", -128), ("uint8", 255), ("uint32", 2**32 - 1), ("uint64", 2**64 - 1)]
)
def test_an_index_of_another_dtype_does_not_wrap_into_range(dtype, bad):
    with pytest.raises(ol.OploomError, match="out of range"):
        ol.jit(lambda x, i: xp.gather(x, [i]), "cpu")(np.ones(5), np.array([0, bad], dtype))


def test_no_index_is_in_range_of_an_empty_axis():
    with pytest.raises(ol.OploomError, match="out of range"):
        ol.jit(lambda x, i: xp.gather(x, [i]), "cpu")(np.ones((0, 2)), np.array([0]))


def test_a_bad_index_in_code_that_does_not_run_is_no_error(agree):
    def function(x):
        bad = lambda: xp.gather(xp.asarray(np.ones(3)), [np.array(7)])  # noqa: E731
        looped = xp.while_loop(lambda s: s > 5, lambda s: s + bad(), x[0])
        guarded, _ = xp.scan(lambda c, v: (xp.cond(v > 5, bad, lambda: c + v), None), x[0], x)
        return looped, guarded, xp.scan(lambda c, v: (c + bad(), None), x[0], x[:0])[0]

    agree(function, np.ones(3))


def test_python_threads_share_one_function():
    def function(x):
        return xp.sum(x @ x.T, axis=0) + spread(x[:, 0]) + xp.sum(x)

    compiled = ol.jit(function, "cpu")
    inputs = [np.random.default_rng(i).integers(-3, 4, (150 + i % 2, 900)).astype(float) for i in range(6)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs * 20))
    for result, expected in zip(results, list(map(ol.jit(function, "numpy"), inputs)) * 20, strict=True):
        np.testing.assert_array_equal(result, expected)


PRELUDE = """
import hashlib, os, signal, warnings
import numpy as np, oploom as ol, oploom_math as xp

def function(x, i):
    y = xp.tanh(x.T @ x / 100)
    patches = xp.windows(x, axes=(1,), sizes=(3,), steps=(1,), dilations=(1,))
    folded = xp.fold(patches, axes=(1,), lengths=(301,), steps=(1,), dilations=(1,))
    sums = xp.sum(xp.exp(x)), xp.sum(x, axis=0), xp.sum(x, axis=1), xp.cumulative_sum(x, axis=1)
    return y, folded, *sums, xp.scatter(y, [i], x, mode="add"), xp.argsort(x)

rng = np.random.default_rng(0)
args, compiled = (rng.normal(size=(2003, 301)).astype("float32"), rng.integers(0, 9, 2003)), ol.jit(function, "cpu")

def digest():
    return hashlib.sha256(b"".join(result.tobytes() for result in compiled(*args))).hexdigest()
"""


def run(script, threads):
    env = {**os.environ, "OPLOOM_NUM_THREADS": str(threads)}
    return subprocess.run([sys.executable, "-c", PRELUDE + script], env=env, capture_output=True, text=True, timeout=90)


def test_the_thread_count_changes_no_bit():
    runs = [run("for _ in range(3): print(digest())", threads) for threads in (1, 2, 5)]
    assert [(done.returncode, done.stderr) for done in runs] == [(0, "")] * 3
    digests = [line for done in runs for line in done.stdout.split()]
    assert digests == digests[:1] * 9


def test_a_bad_thread_count_is_reported():
    assert "OPLOOM_NUM_THREADS must be a whole number" in run("digest()", 0).stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_the_pool_has_started():
    script = """
warnings.simplefilter("ignore", DeprecationWarning)
before = digest()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(0 if digest() == before and ol.jit(xp.sum, "cpu")(np.ones(10**6)) == 10**6 else 1)
print(os.waitpid(child, 0)[1], digest() == before)
"""
    done = run(script, 3)
    assert done.stdout.split() == ["0", "True"], done.stderr
