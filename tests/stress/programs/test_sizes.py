"""Random programs in which any axis may be symbolic, each at many sizes and inside guard zones.

Values are small whole numbers, so sums are exact in any order, and `cpu` must give just what `numpy` does.
"""

import json
import math
import string

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom._runtime import _cases
from plugins.cpu.tests import guards, variants
from tests.stress.amount import COUNT, FULL, SEED

NAMES = "abc"
CLASSES = [
    [0],
    [1],
    [2, 3, 4, 5, 7, 8, 9, 11],
    [12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 97, 127, 128, 129, 191],
    [192, 193, 255, 256, 257, 399, 400, 401, 511, 512, 513, 769, 1021, 2048, 2049, 3071],
    [3072, 3073, 4096, 10007],
]
FIXED = [1, 2, 3, 4, 5, 8, 16, 17, 48, 64]
DTYPES = ["float32"] * 4 + ["float64"] * 2 + ["int32", "int64", "int8", "uint16", "float16"]
_MOST_ELEMENTS = 300_000

pytestmark = pytest.mark.filterwarnings("ignore:.* has been compiled")


class Grower:
    """Adds ops to a pool of variables. No choice depends on the value of a symbol."""

    def __init__(self, rng, pool, depth=0):
        self.rng, self.pool, self.depth = rng, list(pool), depth

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def grow(self, steps):
        for _ in range(steps):
            x = self.pool[-1] if self.rng.random() < 0.7 else self.pick(self.pool)
            x = x if x.ndim else x[None]
            rule = self.pick(self.RULES[: -4 if self.depth else None])
            y = getattr(self, rule)(x, int(self.rng.integers(x.ndim)))
            if y.ndim <= 5 and sum(isinstance(size, dims.Symbol) for size in y.shape) <= 3:
                self.pool.append(y)
        return self.pool[-1]

    def small(self, x):
        return x % 5 if self.rng.random() < 0.3 else xp.minimum(xp.abs(x), 4)

    def wide(self, x):
        return xp.astype(x, "float32") if x.dtype == np.float16 else x

    def shaped(self, shape, dtype):
        """Something of that shape, from the pool if a variable there has one or more of its axes."""
        y, flat = self.pick(self.pool), xp.zeros((), dtype=dtype)
        places = {}
        for axis, size in enumerate(y.shape):
            free = [p for p, wanted in enumerate(shape) if dims.same(wanted, size) and p not in places.values()]
            places |= {axis: self.pick(free)} if free else {}
        if rest := tuple(axis for axis in range(y.ndim) if axis not in places):
            y = self.small(xp.sum(self.wide(y), axis=rest))
        y = xp.permute_dims(y, np.argsort(list(places.values())).tolist())
        y = xp.reshape(y, [size if place in places.values() else 1 for place, size in enumerate(shape)])
        for place, size in enumerate(shape):
            if place not in places.values() and self.rng.random() < 0.7:
                flat = flat + xp.astype(xp.arange(size) % 3, dtype)[(..., *[None] * (len(shape) - place - 1))]
        return xp.broadcast_to(self.small(xp.astype(y, dtype) + flat), shape)

    def binary(self, x, _):
        other = self.shaped(x.shape, x.dtype)
        return self.small(
            self.pick([xp.add, xp.multiply, xp.maximum, lambda a, b: xp.where(a < b, a + 1, b)])(x, other)
        )

    def sized(self, x, axis):
        return self.small(x + xp.astype(xp.asarray(x.shape[axis] * 2 + 1) % 3, x.dtype))

    def cast(self, x, _):
        return xp.astype(x > 1 if self.rng.random() < 0.3 else x, self.pick(DTYPES))

    def permute(self, x, _):
        return xp.permute_dims(x, self.rng.permutation(x.ndim).tolist())

    def merge(self, x, axis):
        return xp.reshape(x, (*x.shape[:axis], dims.size(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))

    def regroup(self, x, _):
        return xp.reshape(x, [x.shape[axis] for axis in self.rng.permutation(x.ndim)])

    def split(self, x, axis):
        parts = self.pick([2, 3, 4])
        x = self._along(x, axis, slice(x.shape[axis] // parts * parts))
        sizes = [parts, x.shape[axis] // parts][:: self.pick([1, -1])]
        return xp.reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))

    def _along(self, x, axis, item):
        return x[(*[slice(None)] * axis, item)]

    def slice(self, x, axis):
        size = x.shape[axis]
        cuts = [np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-1], np.s_[-3:], np.s_[1::3], np.s_[:20], np.s_[size // 2 :]]
        return self._along(x, axis, self.pick([*cuts, np.s_[size - 1 :], np.s_[::-2]]))

    def pad(self, x, axis):
        widths = [self.pick([(0, 0), (1, 1), (0, 2)]) for _ in x.shape]
        widths[axis] = self.pick([(1, 1), (2, 0), (0, -x.shape[axis] % 4)])
        return xp.pad(x, widths)

    def concat(self, x, axis):
        size = self.pick([1, 3, x.shape[axis], self.pick(self.pick(self.pool).shape or [2])])
        other = self.shaped((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
        return xp.concat([x, other][:: self.pick([1, -1])], axis=axis)

    def windows(self, x, axis):
        axes = tuple({axis, x.ndim - 1})
        padded = xp.pad(x, [(1, 2) if a in axes else (0, 0) for a in range(x.ndim)])
        attrs = {"sizes": (self.pick([2, 3]),) * len(axes), "steps": (self.pick([1, 2]),) * len(axes)}
        y = ol.op("math.windows")(padded, axes=axes, dilations=(1,) * len(axes), **attrs)
        taps = tuple(range(x.ndim, y.ndim))
        if self.rng.random() < 0.5:
            filters = self.shaped((*y.shape[x.ndim :], self.pick([3, 16, 17])), x.dtype)
            return self.small(xp.tensordot(y, filters, axes=len(taps)))
        return self.small(self.pick([xp.max, xp.sum])(y, axis=taps))

    def reduce(self, x, axis):
        axes = tuple({axis, int(self.rng.integers(x.ndim))})
        y = self.small(self.pick([xp.sum, xp.sum, xp.max])(self.wide(x), axis=axes, keepdims=True))
        return self.pick([y, xp.squeeze(y, axes), self.small(x * xp.astype(y, x.dtype))])

    def contract(self, x, axis):
        x, labels = self.wide(x), string.ascii_lowercase[: x.ndim]
        shared = [a for a in range(x.ndim) if a == axis or self.rng.random() < 0.3]
        width = self.pick([*FIXED, *self.pick(self.pool).shape, *x.shape])
        theirs = self.rng.permutation([*(labels[a] for a in shared), "z"]).tolist()
        other = self.shaped([width if c == "z" else x.shape[labels.index(c)] for c in theirs], x.dtype)
        if not any(isinstance(size, dims.Symbol) for size in other.shape) and not self.depth:
            other = ol.parameter(f"w{self.rng.integers(2**60)}", self.rng.integers(3, size=other.shape).astype(x.dtype))
        out = [c for a, c in enumerate(labels) if a != axis and (a not in shared or self.rng.random() < 0.7)] + ["z"]
        out = out if self.rng.random() < 0.6 else self.rng.permutation(out).tolist()
        y = xp.einsum(f"{labels},{''.join(theirs)}->{''.join(out)}", x, other)
        return self.small(y if self.rng.random() < 0.5 else y + self.shaped(y.shape, y.dtype))

    def _indices(self, size):
        shape = [self.pick([2, size, *self.pick(self.pool).shape])]
        return (xp.astype(self.shaped(shape, "float32"), "int64") * 7 + xp.arange(shape[0])) % size - self.pick(
            [0, size]
        )

    def gather(self, x, axis):
        return xp.take(x, self._indices(x.shape[axis]), axis=axis)

    def scatter(self, x, _):
        x, indices = self.wide(x), self._indices(x.shape[0])
        updates = self.shaped((*indices.shape, *x.shape[1:]), x.dtype)
        return self.small(ol.op("math.scatter")(x, [indices], updates, mode=self.pick(["add", "set"])))

    def lines(self, x, axis):
        return self.small(self.pick([xp.cumulative_sum, xp.sort])(self.wide(x), axis=axis))

    def _body(self, x, *others):
        """A function that keeps the spec of its first argument, and is the same in every trace."""
        seed = self.rng.integers(2**60)

        def body(*args):
            inner = Grower(np.random.default_rng(seed), [*others, *args[::-1]], self.depth + 1)
            inner.pool = [inner.grow(2)]
            return (args[0] + inner.shaped(x.shape, x.dtype)) % 5

        return body

    def gradient(self, x, _):
        x, seed = xp.astype(x, "float64"), self.rng.integers(2**60)

        def linear(x):
            inner = Grower(np.random.default_rng(seed), [x], 1)
            inner.RULES = ("permute", "merge", "regroup", "slice", "pad", "gather", "split") + ("",) * 4
            y = inner.grow(2)
            padded = xp.pad(y[None], [(1, 1)] + [(0, 0)] * (y.ndim - 1) + [(1, 2)] * bool(y.ndim))
            attrs = {"sizes": (3,), "steps": (inner.pick([1, 2, 3]),), "dilations": (1,)}
            return xp.sum(ol.op("math.windows")(padded, axes=(y.ndim,), **attrs) ** 2)

        return self.small(ol.grad(linear)(x))

    def scan(self, x, _):
        start = self.shaped(x.shape[1:], x.dtype)
        body = self._body(start, self.pick(self.pool))
        last, every = xp.scan(lambda h, row: (body(h, row),) * 2, start, x, reverse=self.pick([False, True]))
        return self.pick([last, every])

    def branch(self, x, axis):
        body = self._body(x, self.pick(self.pool))
        if self.rng.random() < 0.5:
            return xp.cond(xp.asarray(x.shape[axis]) % 2 == 0, body, lambda x: x, x)
        return xp.while_loop(lambda s: s[0] < x.shape[axis] % 3, lambda s: (s[0] + 1, body(s[1])), (0, x))[1]

    def select(self, x, _):
        return x[self.shaped(x.shape[:1], "int32") > 0]

    RULES = (
        *"binary binary sized cast permute permute merge regroup split slice slice pad concat windows".split(),  # noqa: SIM905
        *"reduce reduce contract contract contract gather scatter lines gradient gradient scan branch select".split(),  # noqa: SIM905
    )


def random_program(rng):
    specs = {}
    for position in range(rng.integers(1, 4)):
        axes = [*NAMES, *NAMES, *map(int, rng.choice(FIXED, 4))]
        specs[f"x{position}"] = ol.Spec(
            [axes[i] for i in rng.integers(10, size=rng.integers(1, 4))], rng.choice(DTYPES)
        )

    def outputs(**inputs):
        grower = Grower(rng, inputs.values())
        grower.grow(rng.choice([2, 3, 5, 9]))
        return {f"out{n}": x for n, x in enumerate([*grower.pool[len(inputs) + 1 :: 3], grower.pool[-1]])}

    return ol.trace(outputs, **specs)


def sizes_to_try(rng, program):
    """Several from each of a few classes. Some are equal to another axis, and none makes an array too large."""
    shapes = {var.spec for var in program.block.vars.values()}
    for weights in ([0, 0, 5, 6, 0, 0], [0, 0, 3, 4, 4, 1], [2, 3, 3, 4, 1, 0]):
        classes = rng.choice(len(CLASSES), len(NAMES), p=np.divide(weights, sum(weights)))
        for turn in range(5):
            sizes = {name: int(rng.choice(CLASSES[kind])) for name, kind in zip(NAMES, classes, strict=True)}
            if turn == 4:
                sizes = {name: sizes[NAMES[list(classes).index(k)]] for name, k in zip(NAMES, classes, strict=True)}
            bounds = dict.fromkeys(program.block.symbols(), max(sizes.values())) | sizes
            if all(math.prod(abs(n) or 1 for n in spec.substitute(bounds).shape) <= _MOST_ELEMENTS for spec in shapes):
                yield sizes


def outcome(executor, program, feed):
    try:
        return executor.run(program, feed)
    except ol.OploomError:
        return None


@pytest.mark.parametrize("number", range(COUNT if FULL else COUNT // 2))
def test_a_general_plan_agrees_with_numpy_at_many_sizes(number, monkeypatch, tmp_path_factory):
    rng = np.random.default_rng([SEED, number])
    try:
        program = random_program(rng)
    except ol.OploomError as error:
        assert "empty axis" in str(error) or "depend" in str(error) or "which no" in str(error), error
        pytest.skip("the random ops do not fit together")
    guards.put_up_guards(monkeypatch)
    if rng.random() < 0.25:
        variants.resize_vectors(monkeypatch, list(variants.VECTORS.values())[rng.integers(1, 4)])
    if rng.random() < 0.5:
        variants.lower_limits(monkeypatch, number)

    def only_refusals_fall_back(assumptions, general, made=_cases._made):
        def noted(assumptions):
            try:
                return general(assumptions)
            except Exception as error:
                failures.append(error)
                raise

        return made(assumptions, noted)

    monkeypatch.setattr(_cases, "_made", only_refusals_fall_back)
    reference, native, agreed = ol.Executor("numpy"), ol.Executor("cpu"), 0
    for sizes in sizes_to_try(rng, program):
        feed = {k: rng.integers(5, size=s.substitute(sizes).shape).astype(s.dtype) for k, s in program.inputs.items()}
        failures = []
        with np.errstate(all="ignore"):
            expected, actual = outcome(reference, program, feed), outcome(native, program, feed)
        if expected is None and actual is not None:  # A bad index goes unnoticed if nothing needs what it finds.
            with monkeypatch.context() as fixed:
                fixed.setattr(type(native.device), "takes_sizes", False)
                expected = outcome(ol.Executor("cpu"), program, feed)
        assert (expected is None) == (actual is None), f"{sizes}\n{program}"
        if expected and failures:
            raise failures[0]
        for name, value in (expected or {}).items():
            np.testing.assert_array_equal(actual[name], value, f"{name} at {sizes}\n{program}", strict=True)
        agreed += bool(expected)
    with (tmp_path_factory.getbasetemp() / "sizes.jsonl").open("a") as log:
        print(json.dumps({"ops": len(program.block.ops), "sizes": agreed}), file=log)
