"""NumPy's rules survive export: every dtype, extreme values, NaN, repeated indices and arrays that turn out empty."""

import functools
import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

from .test_export_ops import Uses, agree

DTYPES = [np.dtype(code) for code in "?bhiqBHIQefd"]
UNARY = """negative abs sign floor ceil rint sqrt exp expm1 log log1p log2 log10 tanh sinh cosh asin acos atan asinh
acosh atanh erf bitwise_invert isnan""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide floor_divide remainder maximum minimum atan2 copysign nextafter equal not_equal
less less_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift""".split()  # noqa: SIM905


def extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [
            0,
            limits.tiny,
            limits.eps,
            0.1,
            1 - limits.epsneg,
            1,
            1 + limits.eps,
            2.5,
            7,
            40,
            1e4,
            limits.max,
            np.inf,
        ]
        return np.array([*sizes, *(-np.float64(size) for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [
        limits.min,
        limits.min + 1,
        -9,
        -4,
        -1,
        0,
        1,
        4,
        9,
        limits.bits - 1,
        limits.bits,
        limits.max - 1,
        limits.max,
    ]
    return np.array([value for value in values if value >= limits.min], dtype)


def check_all(cases, **options):
    uses = Uses()
    added = [uses.add(label, lambda *xs, f=f: ol.tree.flatten(f(*xs))[0], arrays) for label, f, arrays in cases]
    assert any(added)
    agree(uses.program, uses.feed, **options)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scalar_functions_at_extreme_values(dtype):
    x = extremes(dtype)
    cases = [(name, ol.op(f"math.{name}"), [x]) for name in (UNARY if dtype.kind == "f" else UNARY[:7] + UNARY[-2:])]
    cases += [(name, ol.op(f"math.{name}"), [x[:, None], x]) for name in BINARY]
    cases += [("where", xp.where, [x[:, None] > 0, x[:, None], x])]
    cases += [("pow", xp.pow, [x[:, None], x if dtype.kind == "f" else x[x >= 0]])]
    cases += [(f"pow{n}", lambda x, n=n: x**n, [x]) for n in (0, 2, 3, 0.5, 11)]
    cases += [(name, getattr(xp, name), [x[~(abs(x) > 100)]]) for name in ("sin", "cos", "tan") if dtype.kind == "f"]
    check_all(cases, scaled=False)


def test_mixed_dtypes_promote_as_in_numpy():
    pairs = [(extremes(np.dtype(a))[:, None], extremes(np.dtype(b))) for a, b in "qQ Qq bQ bB Ii ?b he fq ?d".split()]  # noqa: SIM905
    functions = [xp.less, xp.less_equal, xp.equal, xp.add, xp.maximum, xp.floor_divide]
    check_all([(f"{f.name}{n}", f, list(pair)) for n, pair in enumerate(pairs) for f in functions], scaled=False)


def test_casts_between_all_dtypes():
    small = np.array([0, 0.5, 1, 2.9, 100])
    check_all(
        (
            f"{a}_{b}",
            lambda x, b=b: xp.astype(x, b),
            [small.astype(a) if a.kind == "f" and b.kind in "iu" else extremes(a)],
        )
        for a, b in itertools.permutations(DTYPES, 2)
    )


@pytest.mark.parametrize("code", "efd")
def test_nextafter_is_exact(code):
    limits, rng = np.finfo(code), np.random.default_rng(0)
    powers = (2.0 ** np.arange(limits.minexp - limits.nmant, limits.maxexp)).astype(code)
    x = np.concatenate([powers, -powers, (powers * rng.uniform(1, 1.99, len(powers))).astype(code)])
    program = ol.trace(lambda x, y, expected: xp.nextafter(x, y) == expected, x=x, y=x, expected=x)
    targets = [np.full_like(x, end) for end in (-np.inf, 0, np.inf)]
    agree(program, *({"x": x, "y": y, "expected": np.nextafter(x, y)} for y in targets))


def along_axes(x):
    """Every primitive that is not elementwise, on a matrix with at least one column."""
    rows, reduce, cumulate = x.shape[0], ol.op("math.reduce"), ol.op("math.cumulate")
    places, window = xp.arange(2 * rows) // 3, {"axes": (1,), "steps": (1,), "dilations": (2,)}
    return {
        **{f"{f}{axis}": reduce(x, function=f, axes=(axis,)) for f in ("sum", "prod") for axis in (0, 1)},
        **{f: reduce(x, function=f, axes=(1,)) for f in ("max", "min")},
        **{f"cumulate_{f}": cumulate(x, function=f, axis=0) for f in ("sum", "prod")},
        **{f"scatter_{m}": xp.scatter(x, [places], xp.concat([x, xp.flip(x)]), mode=m) for m in ("add", "set")},
        "gather": xp.gather(x, [places[:, None], xp.arange(-2, 2)]),
        "scatter_elements": xp.at(x)[places, -1].set(xp.concat([x[:, 0], x[:, 1]])),
        "product": x.T @ x,
        "outer": x @ x.T,
        "pad": ol.op("math.pad")(x, low=(1, 0), high=(0, 2), steps=(2, 3), value=1),
        "slice": x[1::2, ::-1],
        "fold": xp.fold(xp.windows(x, sizes=(2,), **window), lengths=(x.shape[1],), **window),
        "argsort": xp.argsort(x, axis=0),
        "descending": xp.argsort(x, descending=True),
        "top_k": xp.top_k(x, 2)[1],
        "argmax": xp.argmax(x, axis=1),
        "argmin": xp.argmin(x, axis=1),
        "searchsorted": xp.searchsorted(xp.sort(x[:, 0]), x),
        "nonzero": xp.nonzero(x)[1],
        "unique": xp.unique_all(x).counts,
        "sum": xp.sum(x, axis=0),
        "count": xp.count_nonzero(x, axis=-1),
    }


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_structural_primitives_with_extreme_values_and_no_rows(dtype):
    values = (
        np.array([np.nan, np.inf, -np.inf, *[-2, -1, 0, 1, 2] * 4], dtype) if dtype.kind == "f" else extremes(dtype)
    )
    feeds = [{"x": np.random.default_rng(rows).choice(values, (rows, 4))} for rows in (0, 1, 5)]
    agree(ol.trace(along_axes, x=f"{dtype}[rows,4]"), *feeds)


def test_an_axis_that_is_always_empty():
    agree(ol.trace(along_axes, x="float32[0,4]"), {"x": np.zeros((0, 4), np.float32)})


def test_the_mean_of_no_rows_is_nan():
    program = ol.trace(lambda x: [xp.mean(x, axis=0), xp.mean(x, axis=1), xp.var(x)], x="float32[rows,2]")
    agree(program, *({"x": np.ones((rows, 2), np.float32)} for rows in (0, 3)))


def test_the_gradient_of_sizes_that_broadcast_only_when_fed():
    program = ol.trace(
        lambda a, b: ol.grad(lambda a, b: xp.sum(xp.sin(a * b)), (0, 1))(a, b), a="float32[m,2]", b="float32[n,2]"
    )
    draw = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    agree(
        program, *({"a": draw((m, 2)), "b": draw((n, 2))} for m, n in [(3, 3), (1, 3), (3, 1), (1, 1), (1, 0), (0, 0)])
    )


def test_many_updates_of_one_place():
    program = ol.trace(
        lambda x, at, new: [xp.scatter(x, [at], new, mode=mode) for mode in ("add", "set")],
        x="int64[3,2]",
        at="int64[n]",
        new="int64[n,2]",
    )
    rng = np.random.default_rng(0)
    agree(
        program,
        {"x": np.ones((3, 2), int), "at": rng.integers(-3, 3, 50_000), "new": rng.integers(9, size=(50_000, 2))},
    )


def test_singular_matrices_have_a_determinant_and_its_gradient():
    x = np.array([[[1.0, 2, 3], [2, 4, 6], [0, 1, 5]], [[0, 1, 0], [1, 0, 0], [0, 0, 3]], np.zeros((3, 3))])
    agree(
        ol.trace(lambda x: [xp.linalg.det(x), ol.grad(lambda x: xp.sum(xp.linalg.det(x)))(x)], x="float64[b,n,n]"),
        {"x": x},
    )


def test_a_product_with_a_reciprocal_survives_onnx_runtimes_optimizer():
    def model(x, y):
        first, second = 1 / x, 1.0 * xp.cos(y)
        return [second * first, (1.0 * xp.sin(x)) * (1 / y)]

    agree(ol.trace(model, x="float64[3]", y="float64[3]"), {"x": np.array([0, 2, np.inf]), "y": np.array([1.0, 2, 3])})


def test_a_loop_reads_a_value_that_was_cast_there_and_back(tmp_path):
    def model(flag):
        again = xp.astype(xp.astype(flag, np.float32), bool)
        return xp.while_loop(lambda state: state[0] < 2, lambda state: (state[0] + 1, again, flag), (0, flag, again))

    ol.save(ol.trace(model, flag="bool[]"), path := tmp_path / "loop.onnx")
    assert pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"flag": np.array(True)}) == [2, 1, 1]
