"""Result dtypes and values against NumPy's, in every dtype."""

import functools
import itertools

import numpy as np
import pytest
import scipy.special

import oploom as ol
import oploom_math as xp

pytestmark = pytest.mark.filterwarnings("ignore:An integer array has promoted")

DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
UNARY = """abs acos acosh asin asinh atan atanh bitwise_invert ceil cos cosh exp expm1 floor isfinite isinf isnan log
log10 log1p log2 logical_not negative positive reciprocal round sign signbit sin sinh sqrt square tan tanh trunc"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor maximum minimum
multiply nextafter not_equal pow remainder subtract"""
ALONG_AN_AXIS = (
    "all any argmax argmin count_nonzero cumulative_prod cumulative_sum diff max mean min prod sort std sum var"
)

# Where the Array API leaves the dtype open, and NumPy's answer is of no use.
OWN_WAY = {
    "reciprocal": lambda x: 1 / x,
    "round": lambda x: np.round(x) if x.dtype.kind == "f" else x,
    "positive": lambda x: x,
    "square": lambda x: x * x,
}


def values(dtype):
    """Ordinary values, and the awkward ones."""
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3.5, 7, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype != "bool" else [0, 1]
    return np.concatenate([np.array([0, 1, 2, 3, 7, -1, -2, -7, 5, 64]).astype(dtype), np.array(ends, dtype)])


def numpy_or_none(function, *args, **options):
    with np.errstate(all="ignore"):
        try:
            return function(*args, **options)
        except (TypeError, OverflowError):
            return None


def compare(same, device, calls, *arrays):
    """`calls` maps names to functions of a namespace and the arrays. What NumPy refuses must be refused."""
    expected = {name: numpy_or_none(call, np, *arrays) for name, call in calls.items()}
    known = [name for name in calls if expected[name] is not None]
    got = ol.jit(lambda *xs: {name: calls[name](xp, *xs) for name in known}, device)(*arrays)
    for name in known:
        same(got[name], expected[name], f"{name} of {[str(x.dtype) for x in arrays]}")
    for name in calls.keys() - known:
        with pytest.raises(ol.OploomError):
            calls[name](xp, *arrays)


def call(name, module, *args, **options):
    function = OWN_WAY[name] if module is np and name in OWN_WAY else getattr(module, name)
    return function(*args, **options)


def binary(name, module, a, b):
    if name == "pow" and np.result_type(a.dtype, b.dtype).kind == "i":
        b = b & 3 if b.dtype != bool else b  # NumPy refuses a negative power of an integer
    return getattr(module, name)(a, b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary(same, device, dtype):
    compare(same, device, {name: functools.partial(call, name) for name in UNARY.split()}, values(dtype))


def test_binary_in_every_pair_of_dtypes(same):
    calls = {name: functools.partial(binary, name) for name in BINARY.split()}
    for first, second in itertools.combinations_with_replacement(DTYPES, 2):
        compare(same, "numpy", calls, values(first)[:, None], values(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [*zip(DTYPES, DTYPES, strict=True), ("int8", "uint8"), ("uint64", "int64"), ("float16", "bool")],
)
def test_binary_natively(same, first, second):
    calls = {name: functools.partial(binary, name) for name in BINARY.split()}
    compare(same, "cpu", calls, values(first)[:, None], values(second))


@pytest.mark.parametrize("dtype", DTYPES)
def test_python_scalars_take_the_arrays_dtype(same, dtype):
    calls = {
        f"{name} {scalar}": lambda m, x, name=name, scalar=scalar: getattr(m, name)(scalar, x)
        for name in ["add", "divide", "less", "equal", "maximum", "hypot", "logaddexp", "bitwise_and", "greater"]
        for scalar in (True, 3, 2.5)
    }
    calls |= {
        "where": lambda m, x: [m.where(x > 1, x, 2), m.where(x > 1, 0.5, x), m.where(x > 1, 1, 2.5)],
        "clip": lambda m, x: [m.clip(x, 1, 3), m.clip(x, max=2.5), m.clip(x, min=x[::-1])],
        "too large": lambda m, x: m.add(x, 300),
    }
    compare(same, "numpy", calls, values(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_along_an_axis(same, device, dtype):
    x = values(dtype).reshape(3, 4)
    calls = {name: functools.partial(call, name, axis=-1) for name in ALONG_AN_AXIS.split()}
    calls |= {
        "argsort": lambda m, x: m.argsort(x, stable=True),
        "sum in a dtype": lambda m, x: m.sum(x[0], dtype=m.float32),
        "products": lambda m, x: [x[:1] @ x[0], m.vecdot(x[0], x[0]), m.einsum("i,j", x[0], x[0]), m.tril(x)],
        "norm": lambda m, x: m.linalg.vector_norm(x[0]),
    }
    compare(same, device, calls, x)


def test_a_number_out_of_range_is_refused_even_where_numpy_takes_it():
    for use in (lambda x: xp.less(x, 300), lambda x: xp.clip(x, -1, 3)):
        with pytest.raises(ol.OploomError, match="cast the array to a wider dtype"):
            use(values("uint8"))


def test_casts(same):
    for source in DTYPES:
        x = values(source)[[0, 2, 4, 6, 7]] if source[0] == "f" else values(source)
        compare(same, "numpy", {to: lambda m, x, to=to: m.astype(x, to) for to in DTYPES}, x)


def test_special_functions(same, device):
    x = np.array([[0, -1, 800, 2], [-np.inf, -np.inf, -np.inf, -np.inf], [np.inf, 1, -800, 0], [np.nan, 1, 2, 3]])
    got = ol.jit(lambda x: [xp.erf(x), xp.logistic(x), xp.logsumexp(x, axis=1), xp.logsumexp(x[:, :0], axis=1)], device)
    expected = [scipy.special.erf(x), scipy.special.expit(x), [800, -np.inf, np.inf, np.nan], [-np.inf] * 4]
    same(got(x), list(map(np.array, expected)))


def test_float16_statistics_do_not_overflow(same, device):
    x = np.full(70_000, 300, np.float16) * np.resize(np.float16([1, -1]), 70_000)
    got = ol.jit(lambda x: [xp.mean(abs(x)), xp.std(x), xp.linalg.vector_norm(x[:4])], device)(x)
    same(got, list(np.float16([300, 300, 600])))


def test_powers_have_every_derivative_at_zero(same):
    first = ol.grad(lambda x: xp.sum(x ** np.arange(4.0)), device="numpy")
    second = ol.grad(first, device="numpy")
    same([f(np.array(0.0)) for f in (first, second, ol.grad(second, device="numpy"))], list(np.array([1.0, 2, 6])))
    mixed = ol.grad(ol.grad(xp.pow), 1, device="numpy")
    same(mixed(np.array(4.0), np.array(0.0)), 0.25)


def test_an_integer_array_that_promotes_float32_warns_once(run_python):
    code = """
        import numpy as np, oploom_math as xp
        print([op(np.ones(2, np.float32), np.arange(2)).dtype.name for op in (xp.add, xp.multiply)])
    """
    result = run_python(code=code, PYTHONWARNINGS="always")
    assert result.stdout == "['float64', 'float64']\n"
    assert result.stderr.count("RuntimeWarning: An integer array has promoted float32") == 1
