"""Random programs as Hypothesis examples. A failing one shrinks to a few steps on small arrays."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import oploom as ol
import oploom_math as xp
from tests.stress.layouts import read_only, unaligned

from .programs import Exact, Item, Smooth, converted, item

KINDS = {kind.__name__: kind for kind in (Exact, Smooth)}
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 65]
LARGE = [[70001], [301, 257], [3, 20000], [9000, 5], [37, 1030], [900, 48], [6, 130, 70], [24, 5, 33, 16]]
_MOST_ELEMENTS = 4000

_LAYOUTS = [
    lambda array: array,
    lambda array: array.copy("F"),
    lambda array: np.stack([array, array], axis=-1)[..., 1],
    lambda array: np.flip(np.flip(array).copy())[...] if array.ndim else array,
    lambda array: read_only(unaligned(array)),
]


class Case(NamedTuple):
    """Its `repr` is Python, so a failure that Hypothesis prints can be pasted into a test.

    The first of the `inputs` is a parameter. The input `rows` has a symbolic size, which is each of `lengths` in turn.
    A smooth program has its gradients as outputs, up to `order`. `seed` decides the data and much else.
    """

    kind: str
    inputs: list[tuple[list[int], str]]
    steps: list[tuple[str, int]]
    lengths: tuple[int, int] = (3, 0)
    updates: bool = False
    order: int = 0
    seed: int = 0

    def arrays(self, run):
        """The parameter's first value, and the feed of the first or second run, in any strides."""
        rng, fixed = np.random.default_rng([self.seed, run]), np.random.default_rng(self.seed)
        draw = rng.standard_normal if self.kind == "Smooth" else lambda shape: rng.integers(-4, 5, shape)
        rows = [self.lengths[run], fixed.choice(SIZES[:10])], fixed.choice(list(KINDS[self.kind].ROW_DTYPES))
        rows, first, *rest = (np.asarray(draw(shape)).astype(code) for shape, code in [rows, *self.inputs])
        feed = {"rows": rows} | {f"x{n}": array for n, array in enumerate(rest)}
        return first, {name: _LAYOUTS[rng.integers(len(_LAYOUTS))](array) for name, array in feed.items()}

    def traced(self, symbolic=True):
        first, feed = self.arrays(0)
        specs = feed | ({"rows": ol.Spec(("n", feed["rows"].shape[1]), feed["rows"].dtype)} if symbolic else {})
        return ol.trace(lambda rows, **xs: self._outputs(ol.parameter("w", first), rows, xs), **specs)

    def _outputs(self, w, rows, xs):
        pool = [item(x, 4) for x in (w, *xs.values())]
        program = KINDS[self.kind](pool, rows, max(_MOST_ELEMENTS, *(2 * a.x.size for a in pool)))
        for rule, seed in self.steps:
            program.step(rule, [self.seed, seed])
        values = [a.x for a in program.pool[len(pool) :: 3] + program.pool[-1:]] + program.extra
        outputs = {f"out{n}": x for n, x in enumerate(values)}
        outputs |= {f"rounded{n}_{name}": x for n, (name, x) in enumerate(program.rounded)}
        variables = {"w": w, "rows": rows, **xs}
        for order in range(1, self.order + 1):  # Each loss is a function of the gradients of the one before.
            outputs[f"loss{order}"] = loss = sum(xp.sum(xp.asinh(x + 0.5)) for x in values)
            found = ol.append_backward(loss, list(variables.values()))
            values = [found[x.name] if x.name in found else xp.zeros_like(x) for x in variables.values()]
            outputs |= {f"loss{order}_by_{name}": x for name, x in zip(variables, values, strict=True)}
        if self.updates:
            ol.update(w, converted(program.kept(Item(program.small(program.shaped(w.shape).x), 4)), w.dtype).x)
        return outputs


def cases(kind):
    """Most are short, which finds as much for the time. One in eight is long, and one shape in fifty is large."""
    small = st.lists(st.sampled_from(SIZES), max_size=5).map(_cut_down)
    shapes = st.integers(0, 49).flatmap(lambda turn: st.sampled_from(LARGE) if turn == 37 else small)
    step = st.tuples(st.sampled_from(kind.RULES), st.integers(0, 2**20))
    counts = [(1, 2), (2, 3), (4, 8)] if kind is Smooth else [(1, 4), (3, 5), (7, 16)]
    steps = [st.lists(step, min_size=least, max_size=most) for least, most in counts]
    return st.builds(
        Case,
        st.just(kind.__name__),
        st.lists(st.tuples(shapes, st.sampled_from(kind.DTYPES)), min_size=1, max_size=3),
        st.sampled_from([0, 0, 0, 0, 1, 1, 1, 2]).flatmap(steps.__getitem__),
        st.tuples(*[st.sampled_from([0, *SIZES])] * 2),
        st.sampled_from([False, False, False, True]),
        st.sampled_from([1, 1, 1, 1, 2] if kind is Smooth else [0]),
        st.integers(0, 2**32),
    )


def _cut_down(shape):
    return shape if math.prod(shape) <= _MOST_ELEMENTS else _cut_down(shape[:-1])
