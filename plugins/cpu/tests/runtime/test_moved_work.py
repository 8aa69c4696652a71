"""Work that the compiler moves: out of loops, after them, into the setup and into slabs.

All values are whole numbers that floats hold exactly, so the comparisons are exact. OPLOOM_TEST_SEEDS chooses other
seeds.
"""

import os

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

SEEDS = range(*map(int, os.environ.get("OPLOOM_TEST_SEEDS", "0:24").split(":")))


def whole(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(
    "column", [lambda h, w: xp.max(h, axis=1, keepdims=True), lambda h, w: h @ w], ids=["max", "product"]
)
def test_a_term_of_one_total_that_is_a_factor_in_another(column, agree):
    def function(xs, w):
        def step(state, x):
            h, squares, total = state
            term = column(h, w)
            return (h + x, squares + term @ term.T + xp.abs(h @ h.T), total + term), None

        return xp.scan(step, (xs[0], xs[0] @ xs[0].T, xs[0] @ w), xs)[0]

    agree(function, whole(5, 3, 4), whole(4, 1))


@pytest.mark.parametrize("rank", [25, 32])
def test_products_with_no_room_for_an_axis_of_steps(rank, agree):
    def function(xs, w):
        def step(total, x):
            x = xp.reshape(x, (*[1] * (rank - 2), 2, 2))
            return total + xp.reshape(x @ w, (2, 2)) + xp.reshape(x @ x, (2, 2)), None

        return xp.scan(step, w, xs)[0]

    agree(function, whole(3, 2, 2), whole(2, 2))


def test_a_total_of_very_many_terms(agree):
    agree(lambda xs: xp.scan(lambda total, x: (sum([x] * 1100, total), None), xs[0], xs)[0], whole(3, 2))


def test_a_loop_that_has_nothing_left_to_do(agree):
    agree(lambda xs, w: xp.scan(lambda flags, x: (flags, (x @ w, x)), xs[0] > 0, xs), whole(5, 3, 4), whole(4, 2))


def test_a_loop_in_slabs_with_a_large_matrix_for_each_example(agree):
    def function(start, matrices):
        return xp.scan(lambda h, _: (xp.sign(h @ matrices), None), start, length=2)[0]

    agree(function, whole(8, 4, 750, dtype="float64"), whole(8, 750, 750, dtype="float64"))


def test_a_matrix_that_all_slabs_of_a_loop_share_is_packed_once():
    def function(w, start, xs):
        return [xp.scan(lambda h, x: (xp.tanh(h @ w.T + x), None), start, xs)[0]]

    block, _ = ol.trace_block(function, [ol.Spec(shape, "float32") for shape in [(64, 64), (32, 64), (50, 32, 64)]])
    before, inside = ol.get_device("cpu").explain(block).split("slabs, each:")
    assert ("pack [" in before, "pack [" in inside) == (True, False)


@pytest.mark.parametrize("loop", ["scan", "while", "cond"])
def test_an_invariant_that_would_fail_stays_in_code_that_does_not_run(loop, agree):
    def function(x, index):
        def step(h):
            return h + xp.take(x, index)

        if loop == "scan":
            return xp.scan(lambda h, _: (step(h), None), x, length=0)[0]
        if loop == "while":
            return xp.while_loop(lambda h: h[0] > 9, step, x)
        return xp.scan(lambda h, _: (xp.cond(h[0] > 9, step, xp.negative, h), None), x, length=3)[0]

    agree(function, whole(3), np.array([0, 1, 7]))


class Loops:
    """Loops and branches inside each other, over matrices whose sides are all one of two sizes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.length, self.rows, self.columns = self.pick(0, 1, 2, 3, 3, 4), self.pick(2, 4, 6), self.pick(1, 4, 9)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def arguments(self):
        rows, columns = self.rows, self.columns
        shapes = [(self.length, rows, columns), (rows, columns), (columns, columns), (rows, columns)]
        return [self.rng.integers(-2, 3, shape).astype(float) for shape in shapes]

    def program(self, xs, *matrices):
        pool = [*matrices, xp.asarray(np.arange(self.columns**2.0).reshape(self.columns, -1) % 3)]
        return self.scanned(xs, pool, depth=0)

    def like(self, x, pool):
        return self.pick(*[v for v in pool if v.shape == x.shape] or [x])

    def value(self, xs, pool, depth):
        x = self.pick(*pool, *pool[-3:] * 2)
        if depth < 2 and self.rng.random() < 0.12:
            return xp.clip(self.pick(self.repeated, self.branched, self.nested)(x, xs, pool, depth + 1), -3, 3)
        factor = self.pick(*[v for v in [*pool, *(v.T for v in pool)] if v.shape[0] == x.shape[1]])
        return self.pick(
            lambda: x @ factor,
            lambda: xp.clip(x @ factor, -3, 3),
            lambda: x + self.like(x, pool),
            lambda: x - xp.max(x, axis=1, keepdims=True),
            lambda: self.pick(xp.sum, xp.max)(x, axis=self.pick(0, 1), keepdims=True),
            lambda: self.pick(x.T, xp.reshape(x, x.shape[::-1]), xp.flip(x, axis=self.pick(0, 1))),
        )()

    def grown(self, xs, pool, depth):
        pool = list(pool)
        for _ in range(self.pick(1, 2, 4) if depth else self.pick(1, 3, 5)):
            pool.append(self.value(xs, pool, depth))
        return pool

    def changed(self, x, xs, pool, depth):
        return xp.clip(self.like(x, self.grown(xs, [*pool, x], depth)[len(pool) :]) - self.like(x, pool), -3, 3)

    def repeated(self, x, xs, pool, depth):
        count = self.pick(0, 2)
        return xp.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, self.changed(s[1], xs, pool, depth)), (0, x))[
            1
        ]

    def branched(self, x, xs, pool, depth):
        return xp.cond(xp.sum(x) > 0, lambda v: self.changed(v, xs, pool, depth), xp.negative, x)

    def nested(self, x, xs, pool, depth):
        return self.scanned(xs, [*pool, x], depth)[0][0][0]

    def scanned(self, xs, pool, depth):
        states = [self.pick(*pool, pool[0], pool[0]) for _ in range(self.pick(1, 1, 2))]
        totals = [self.pick(*pool, pool[0][:1], pool[0][:, :1]) for _ in range(self.pick(0, 1, 3))]

        def step(carry, slices):
            values = self.grown(xs, [*pool, *slices, *carry[0]], depth)
            recent = values[len(pool) :]
            states = [
                self.pick(self.like(h, [*pool, *slices, *carry[0]]), *[xp.clip(self.like(h, recent) - h, -3, 3)] * 3)
                for h in carry[0]
            ]
            totals = [sum([self.term(t, values) for _ in range(self.pick(0, 1, 1, 2))], t) for t in carry[1]]
            return (states, totals), [self.pick(*values, *recent, *totals) for _ in range(self.pick(0, 1, 3))]

        return xp.scan(step, (states, totals), [xs] * self.pick(1, 2), reverse=self.pick(False, True))

    def term(self, total, pool):
        views = [*pool, *(v.T for v in pool)]
        pairs = [
            (a, b)
            for a in views
            for b in views
            if (*a.shape, b.shape[1]) == (total.shape[0], b.shape[0], total.shape[1])
        ]
        if pairs and self.pick(False, True):
            return xp.matmul(*self.pick(*pairs))
        fitting = [v for v in views if v.shape == total.shape]
        return self.pick(*fitting) if fitting else total * 0


def random_loops(seed):
    def function(*args):
        loops = Loops(seed)
        return loops.program(*args)

    return function, Loops(seed).arguments()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops(seed, agree, low_limits):
    low_limits(seed)
    function, args = random_loops(seed)
    agree(function, *args)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_loops_over_constants(seed, low_limits):
    low_limits(seed)
    function, (xs, *matrices) = random_loops(seed)

    def model(xs):
        results = function(xs, *(ol.parameter(f"w{i}", matrix) for i, matrix in enumerate(matrices)))
        return {f"out{i}": result for i, result in enumerate(ol.tree.flatten(results)[0])}

    program, executors = ol.trace(model, xs=xs), [ol.Executor(device) for device in ("cpu", "numpy")]
    for fed in (xs, -xs):
        np.testing.assert_equal(*(dict(executor.run(program, {"xs": fed})) for executor in executors))
