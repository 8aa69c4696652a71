"""Random programs as Hypothesis examples. A failing one shrinks to a few steps on small arrays.

The rules that grow a program are those of the `cpu` device's own random tests, and the subclasses here add to them.
"""

import math
import runpy
from pathlib import Path
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import oploom as ol
import oploom_math as xp

_base = runpy.run_path(str(Path(__file__).parents[2] / "plugins" / "cpu" / "tests" / "test_random_programs.py"))
Item, Program, item = _base["Item"], _base["Program"], _base["item"]

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
MOST_ELEMENTS = 4000
SHARED_RULES = """unary binary binary where permute reshape slice flip broadcast pad concat windows reduce contract
gather scatter cumulate sort emptied scan loop branch""".split()  # noqa: SIM905


class Stepped(Program):
    """Each step has a seed of its own, so that dropping one changes the others as little as possible."""

    RULES = tuple(SHARED_RULES)

    def step(self, rule, seed):
        self.rng = np.random.default_rng(seed)
        a = self.some()
        made = getattr(self, rule)(a if a.x.ndim else Item(xp.reshape(a.x, (1,)), a.bound))
        self.pool += [self.kept(b) for b in (made if isinstance(made, list) else [made]) if self.admits(b.x)]

    def admits(self, x):
        return 0 < x.size <= MOST_ELEMENTS and x.ndim <= 5

    def kept(self, a):
        return a

    def body(self, results):
        seed, captured = self.rng.integers(1 << 30), self.pool[-2:]

        def function(*args):
            rng = np.random.default_rng(seed)
            inner = type(self)(rng, captured + [self.kept(item(x, math.inf)) for x in args], self.depth + 1)
            rules = [rule for rule in self.RULES if self.depth < 1 or rule not in ("scan", "loop", "branch")]
            for rule in rng.choice(rules, rng.integers(4)):
                inner.step(rule, rng.integers(1 << 30))
            return [inner.like(a).x for a in results], inner.some().x

        return function

    def emptied(self, a):
        """Nothing is cut out, goes through an op, and is added back in."""
        axis = int(self.rng.integers(a.x.ndim))
        nothing = xp.moveaxis(a.x, axis, 0)[:0]
        ways = [
            lambda: xp.sum(nothing, axis=0, dtype=a.x.dtype),
            lambda: xp.tensordot(nothing[(slice(None), *[0] * (a.x.ndim - 1))], nothing, axes=1),
            lambda: xp.pad(xp.sort(nothing, axis=0), [(1, 0)] + [(0, 0)] * (a.x.ndim - 1))[0],
            lambda: xp.scan(lambda c, x: (c * x, x), xp.zeros(nothing.shape[1:], dtype=a.x.dtype), nothing)[0],
            lambda: xp.concat([nothing, xp.zeros((1, *nothing.shape[1:]), dtype=a.x.dtype), nothing])[0],
        ]
        return Item(a.x + xp.expand_dims(self.pick(ways)(), axis=axis), a.bound)


class Exact(Stepped):
    """Every step has one right answer, bit for bit, in any dtype."""

    RULES = (*SHARED_RULES, "cast", "scalar", "scalar", "draw", "selected")
    DTYPES = "?bhiqBHIQeffffdd"

    def scalar(self, a):
        b = self.like(a).x
        functions = [xp.not_equal, xp.less_equal, lambda x, y: xp.ceil(x)]
        if a.x.dtype.kind == "f":
            functions += [xp.floor_divide, xp.remainder, lambda x, y: xp.round(x), lambda x, y: xp.copysign(x, y + 0.5)]
        else:
            functions += [xp.bitwise_and, xp.bitwise_or, xp.bitwise_left_shift, xp.bitwise_right_shift]
            functions += [lambda x, y: ~x, lambda x, y: xp.pow(x, y & 7)]
        return item(self.pick(functions)(a.x, b), math.inf)

    def draw(self, a):
        key = xp.random.key(xp.count_nonzero(a.x))
        return Item(xp.random.integers(a.x.shape, -4, 5, dtype=np.int32, key=key), 4)

    def selected(self, a):
        """A size that depends on the data."""
        return Item(xp.sum(xp.nonzero(a.x)[-1] % 3), 2 * a.x.size)


class WithoutHalves(Exact):
    """ONNX Runtime keeps float16 in float32 between ops, which is more accurate but not the same."""

    DTYPES = Exact.DTYPES.replace("e", "")

    def admits(self, x):
        return super().admits(x) and x.dtype != np.float16


def _inside_unit(x):
    return xp.tanh(x) * 0.9


def _positive(x):
    return xp.cos(x) + 2.5


class Smooth(Stepped):
    """Differentiable steps in float64, kept of moderate size so that finite differences stay accurate."""

    DTYPES = "d"

    def kept(self, a):
        return Item(a.x, 0)  # Nothing here is rounded to make its sums exact.

    def admits(self, x):
        return super().admits(x) and x.dtype == np.float64

    def unary(self, a):
        domains = {
            xp.asinh: [xp.sin, xp.cos, xp.tanh, xp.atan, xp.erf, xp.negative, xp.abs, xp.logistic, xp.exp],
            _inside_unit: [xp.tan, xp.asin, xp.acos, xp.atanh, xp.log1p, xp.expm1, xp.sinh, xp.cosh],
            _positive: [xp.sqrt, xp.log, xp.log2, xp.log10, xp.acosh],
        }
        return Item(self.pick(domains[into := self.pick(list(domains))])(into(a.x)), 0)

    def binary(self, a):
        functions = [xp.add, xp.subtract, xp.maximum, xp.minimum, xp.logaddexp, lambda x, y: x * xp.sin(y)]
        functions += [lambda x, y, f=f: f(x, _positive(y)) for f in (xp.divide, xp.atan2, xp.hypot, xp.copysign)]
        functions += [lambda x, y: _positive(x) ** xp.sin(y)]
        return Item(self.pick(functions)(*self.pick([pair := (a.x, self.shaped(a.x.shape, True).x), pair[::-1]])), 0)

    def where(self, a):
        return Item(xp.where(self.shaped(a.x.shape, True).x > 0.123, a.x, self.shaped(a.x.shape, True).x), 0)

    def reduce(self, a):
        function = self.pick([xp.mean, xp.max, xp.min, xp.logsumexp, lambda x, axis: xp.prod(xp.cos(x), axis=axis)])
        return Item(function(a.x, axis=self.axes(a.x)), 0)

    def cumulate(self, a):
        function = self.pick([xp.cumulative_sum, xp.cumulative_prod])
        return Item(function(xp.sin(a.x), axis=int(self.rng.integers(a.x.ndim))), 0)

    def indices(self, x):
        shape = [self.pick(SIZES[:5]) for _ in range(self.rng.integers(3))]
        return [self.rng.integers(-size, size, shape) for size in x.shape[: self.pick([1, 2])]]


class Case(NamedTuple):
    """Its `repr` is Python, so a failure that Hypothesis prints can be pasted into a test."""

    kind: str
    inputs: list[tuple[list[int], str]]
    steps: list[tuple[str, int]]

    @property
    def arrays(self):
        rng = np.random.default_rng(0)
        draw = rng.standard_normal if self.kind == "Smooth" else lambda shape: rng.integers(-4, 5, shape)
        return [np.asarray(draw(shape)).astype(code) for shape, code in self.inputs]

    def function(self, *xs):
        program = KINDS[self.kind](None, [])
        program.pool = [program.kept(item(x, 4)) for x in xs]
        for rule, seed in self.steps:
            program.step(rule, seed)
        return [a.x for a in program.pool[len(xs) :: 3] + program.pool[-1:]]

    def traced(self):
        """As a program whose first argument is a parameter, and its feed."""
        first, *rest = self.arrays
        feed = {f"x{n}": array for n, array in enumerate(rest)}
        return ol.trace(lambda **xs: self.function(ol.parameter("w", first), *xs.values()), **feed), feed


KINDS = {kind.__name__: kind for kind in (Exact, WithoutHalves, Smooth)}


def cases(kind, most_steps=12):
    shapes = st.lists(st.sampled_from(SIZES), max_size=4).filter(lambda shape: math.prod(shape) <= MOST_ELEMENTS)
    inputs = st.lists(st.tuples(shapes, st.sampled_from(kind.DTYPES)), min_size=1, max_size=3)
    steps = st.lists(st.tuples(st.sampled_from(kind.RULES), st.integers(0, 2**20)), min_size=1, max_size=most_steps)
    return st.builds(Case, st.just(kind.__name__), inputs, steps)
