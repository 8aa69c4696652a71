"""`jit` and `grad` on arguments whose shapes vary."""

import math
import numbers

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

LENGTHS = [20, 21, 33, 64, 4, 5, 1, 0, 65, 20]


def data(*shape):
    return np.random.default_rng(shape).integers(1, 9, shape).astype("float32")


class Counted:
    """Counts its traces where `jit` does not look."""

    def __init__(self, function):
        self.function, self.traces = function, iter(range(10**6))

    def __call__(self, *args):
        next(self.traces)
        return self.function(*args)


def test_a_function_is_traced_once_more_for_all_lengths():
    function = Counted(lambda x, y, w: xp.mean((x * y) @ w, axis=0) / x.shape[0])
    compiled, w = ol.jit(function, "cpu"), data(8, 3)
    for n in range(12, 100):
        x = data(n, 8)
        np.testing.assert_allclose(compiled(x, x, w), (x * x @ w).mean(0) / n, rtol=1e-5)
    assert next(function.traces) == 2


def test_an_index_can_be_drawn_at_any_length():
    function = Counted(lambda x: x[xp.random.integers((50,), low=0, high=x.shape[0])])
    compiled = ol.jit(function, "cpu")
    assert all(compiled(np.arange(n)).max() < n for n in range(12, 30))
    assert next(function.traces) == 2


def test_axes_that_varied_together_may_part():
    compiled = ol.grad(lambda x, y: xp.sum(x[:, None] * y), device="cpu")
    for n, m in [(13, 13), (14, 14), (15, 15), (15, 16), (17, 1), (20, 20)]:
        np.testing.assert_array_equal(compiled(data(n), data(m)), np.full(n, data(m).sum()))


NEEDS_A_NUMBER = {
    "range": lambda x, n: sum((x[i] for i in range(min(n, 3))), xp.zeros((), dtype="float32")),
    "a branch": lambda x, n: x * 2 if n > 30 else x * 3,
    "parity": lambda x, n: x + 1 if n % 2 else x - 1,
    "equality": lambda x, n: x * (n == 33),
    "a float's equality": lambda x, n: x * (n == 33.0),
    "a set": lambda x, n: x * (n in {33, 64}),
    "a dict": lambda x, n: x * {64: 5}.get(n, 1),
    "a dict of shapes": lambda x, n: x * {(64,): 5}.get(x.shape, 1),
    "its type": lambda x, n: x * isinstance(n, int) * isinstance(n, numbers.Integral),
    "its exact type": lambda x, n: x * (type(n) is int),
    "text": lambda x, n: x * len(f"{n}") * len(str(x.shape)),
    "a repeated list": lambda x, n: x * len([0] * n),
    "math": lambda x, n: x * math.isqrt(n) / math.sqrt(n + 1),
    "numpy": lambda x, n: x * np.arange(n, dtype="float32") * np.float32(np.sqrt(n)),
    "numpy's dtype": lambda x, n: x * np.prod(x.shape),
    "a method": lambda x, n: x * n.bit_length(),
    "a NumPy mask": lambda x, n: x * np.sum((np.arange(70) == n) * np.arange(70, dtype="float32")),
    "NumPy's numbers": lambda x, n: x * (n in np.array([21, 64])) + (n != np.float32(33)),
    "NumPy's conversion": lambda x, n: x / np.float32(np.sqrt(np.float64(n + 1))),
    "NumPy's dtype inside": lambda x, n: xp.astype(xp.astype(x, "uint8") * np.prod(x.shape), "float32"),
    "powers": lambda x, n: x * (n + 1) ** -2 * ((n * 1000) ** 5 / 1e23),
    "a quotient's type": lambda x, n: x * isinstance(n / 2, float) * isinstance(n**2, int) * len(f"{n / 3}"),
    "bits": lambda x, n: x * (n & 3) * (1 << n % 5) * hasattr(n, "bit_length") * divmod(n, 7)[1] * abs(n - 30),
    "an empty range": lambda x, n: xp.arange(n - 25),
    "a slice from the end": lambda x, n: x[n - 25 :],
    "an index from the end": lambda x, n: x[n - 25] if n > 12 else x,
    "a returned bool": lambda x, n: (x, n > 30),
}


@pytest.mark.parametrize("use", NEEDS_A_NUMBER)
def test_a_function_that_needs_a_size_as_a_number_gets_it(use):
    using = NEEDS_A_NUMBER[use]

    def function(x):
        return using(x, x.shape[0])

    compiled = ol.jit(function, "cpu")
    for n in LENGTHS:
        expected, actual = (ol.tree.flatten(f(data(n))) for f in (ol.jit(function, "numpy"), compiled))
        assert actual[1] == expected[1]
        for got, wanted in zip(actual[0], expected[0], strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)


def test_a_size_that_does_not_fit_is_refused_with_its_numbers_and_spoils_no_other():
    compiled = ol.jit(lambda x: xp.reshape(x, (-1, 4)), "cpu")
    for n in (16, 20, 22, 24, 23, 28):
        if n % 4:
            with pytest.raises(ol.OploomError, match=rf"cannot reshape float32\[{n}\]"):
                compiled(data(n))
        else:
            np.testing.assert_array_equal(compiled(data(n)), data(n).reshape(-1, 4))


def test_a_closed_over_value_is_followed_at_every_length():
    settings = {"gain": 1.0}
    compiled = ol.jit(lambda x: x * settings["gain"], "cpu")
    for gain, n in enumerate(LENGTHS * 2):
        settings["gain"] = float(gain // 2)
        np.testing.assert_array_equal(compiled(data(n)), data(n) * (gain // 2))


def test_debugging_names_the_line_that_fixed_a_size(monkeypatch, capsys):
    monkeypatch.setenv("OPLOOM_DEBUG", "1")
    compiled = ol.jit(lambda x: x * int(x.shape[0]), "cpu")
    compiled(data(20)), compiled(data(21))
    assert f"size0 = 21, size0 needed as a number at {__file__}:" in capsys.readouterr().err


def test_a_function_that_keeps_a_size_between_calls_is_right():
    class Rotary:
        length, seen, table, scale = 0, 0, None, None

        def __call__(self, x):
            if (n := x.shape[0]) != self.seen:
                self.seen = n
                self.scale = 1 / math.sqrt(self.seen + 1)
            if n > self.length:
                self.length = n
                self.table = np.arange(n, dtype="float32")
            return x * self.table[:n] * self.scale + xp.sum(xp.ones(self.length, dtype="float32"))

    native, reference = (ol.jit(Rotary(), device) for device in ("cpu", "numpy"))
    for n in [20, 21, 33, 25, 64, 4]:
        np.testing.assert_allclose(native(data(n)), reference(data(n)), rtol=1e-6)


def test_a_symbol_that_was_kept_stands_for_the_size_that_it_had():
    seen = []
    compiled = ol.jit(lambda x: seen.append(x.shape[0]) or x * seen[min(len(seen) - 1, 1)], "cpu")
    assert [compiled(np.ones(n))[0] for n in (20, 21, 300, 301)] == [20, 21, 21, 21]
    assert (seen[1] == 21, int(seen[1]), f"{seen[1]}", seen[1] / 2) == (True, 21, "21", 10.5)


def test_an_op_that_swallows_every_exception_is_right():
    @ol.composite
    def scaled(x):
        try:
            return x * int(x.shape[0])
        except BaseException:
            return x

    program, executor = ol.trace(lambda x: scaled(x), x="float64[n]"), ol.Executor("cpu")
    assert [executor.run(program, {"x": np.ones(n)})["out"][0] for n in (4, 5, 6)] == [4, 5, 6]


@pytest.mark.parametrize(
    "draw", [lambda n: xp.random.integers((3,), low=0, high=n - 25), lambda n: xp.random.bernoulli((3,), p=25 / n)]
)
def test_a_draw_s_parameters_are_checked_at_every_size(draw):
    compiled = ol.jit(lambda x: draw(x.shape[0]), "cpu")
    compiled(data(40)), compiled(data(41))
    with pytest.raises(ol.OploomError, match=r"is empty|from 0 to 1"):
        compiled(data(20))
