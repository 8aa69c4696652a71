import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oploom as ol
from oploom import dims

n, m = dims.Symbol("n"), dims.Symbol("m")

STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "halve": lambda a, b: a // 2 + b % 3,
    "divide": lambda a, b: a // (b * b + 1),
    "third": lambda a, b: (a + 1) // 3 - b // -2,
    "max": dims.maximum,
    "min": dims.minimum,
}
expressions = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(list(STEPS)), inner, inner),
    max_leaves=6,
)


def evaluate(expression, values):
    if isinstance(expression, tuple):
        return STEPS[expression[0]](evaluate(expression[1], values), evaluate(expression[2], values))
    return values.get(expression, expression)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(expressions, st.integers(0, 9), st.integers(0, 9))
def test_symbolic_arithmetic_agrees_with_integers_and_survives_printing(expression, a, b):
    symbolic = evaluate(expression, {"n": n, "m": m})
    if isinstance(symbolic, dims.Symbol):
        (parsed,) = ol.Spec.of(f"int8[{symbolic}]").shape
        assert dims.same(parsed, symbolic)
        symbolic = parsed.substitute({"n": a, "m": b})
    assert symbolic == evaluate(expression, {"n": a, "m": b})


def test_equal_expressions_have_one_form():
    assert (n + 1) * (n - 1) == n * n - 1
    assert 6 * n * m // (2 * m) == 3 * n
    assert n - n == 0


def test_sizes_stay_short():
    assert (n * m + 2 * m) * (n + 1) // (n + 2) == m * n + m
    assert ((n - 1) // 2 + 1) // 2 == (n + 1) // 4
    assert np.int64(6) // n == 6 // n
    assert dims.maximum(n // 2, 0) == n // 2
    assert dims.minimum(n + m, n) == n
    assert dims.maximum(dims.maximum(n, m), n) == dims.maximum(m, n)
    assert dims.broadcast_shapes([dims.minimum(n, 512)], [n], [m], [n]) == dims.broadcast_shapes([m], [n])


@pytest.mark.parametrize("branch", [bool, int, range, lambda d: d == 1, lambda d: d > 0, lambda d: d != m])
def test_python_cannot_branch_on_a_symbol(branch):
    with pytest.raises(ol.OploomError, match="dimension 'n'"):
        branch(n)


def test_two_symbols_broadcast_to_whichever_is_not_one():
    (size,) = dims.broadcast_shapes([n], [m])
    assert [size.substitute({"n": a, "m": b}) for a, b in [(1, 4), (4, 1), (0, 1)]] == [4, 4, 0]


@pytest.mark.parametrize("text", ["float32", "float32[-1]", "datetime64[2]", "float32[n**2]", "float32[print(1)]"])
def test_bad_specs_are_refused(text):
    with pytest.raises(ol.OploomError):
        ol.Spec.of(text)
