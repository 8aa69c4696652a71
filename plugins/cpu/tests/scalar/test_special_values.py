"""Every scalar primitive, in every dtype, on the values at which implementations differ."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_cpu._scalar import _exponential, _trigonometric
from oploom_cpu._scalar._functions import FUNCTIONS

DTYPES = [np.dtype(code).name for code in "?bhiqBHIQefd"]
FLOATS = DTYPES[-3:]
INEXACT = sorted(_exponential.FUNCTIONS | _trigonometric.FUNCTIONS)
# NumPy's choice between 0.0 and -0.0 in these depends on the processor.
EITHER_ZERO = ["maximum", "minimum"]
EXACT = sorted(FUNCTIONS.keys() - {*INEXACT, *EITHER_ZERO, "where", "random_bits"})


def specials(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1 - info.epsneg, 1, 1.5, 2, 2.5, 3, 7, 100]
        sizes = np.array([*sizes, 1000, 2.0**info.nmant + 1, info.max / 2, info.max, np.inf, np.nan], dtype)
        return np.concatenate([sizes, -sizes])
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 100, info.max - 1, info.max]
    return np.array(numbers + [-n for n in numbers[1:]] * (dtype.kind == "i") + [info.min], dtype)


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(specials(first), specials(second))]


def applied(names, dtype):
    """A function that applies each of the primitives that takes this dtype."""

    def one(name, x, y):
        op = ol.op(f"math.{name}")
        return op(*(x, y)[: len(op.inputs)])

    def defined(name):
        try:
            ol.trace_block(lambda x: [one(name, x, x)], [ol.Spec([1], dtype)])
        except ol.OploomError:
            return False
        return True

    names = list(filter(defined, names))
    return lambda x, y: {name: one(name, x, y) for name in names}


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_functions(dtype, agree):
    agree(applied(EXACT, dtype), *pairs(dtype, dtype), signed_zeros=True)
    agree(applied(EITHER_ZERO, dtype), *pairs(dtype, dtype))
    agree(lambda x, y: xp.where(x < y, x, y), *pairs(dtype, dtype), signed_zeros=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementary_functions(dtype):
    names = [name for name in INEXACT if name != "pow" or dtype in FLOATS]
    function, args = applied(names, dtype), pairs(dtype, dtype)
    with np.errstate(all="ignore"):
        expected, actual = (ol.jit(function, device)(*args) for device in ("numpy", "cpu"))
    for name, wanted in expected.items():
        info, zero = np.finfo(wanted.dtype), wanted == 0
        got, wide = actual[name].astype(float), wanted.astype(float)
        np.testing.assert_allclose(got, wide, 4 * float(info.eps), float(info.smallest_subnormal), err_msg=name)
        np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype, agree):
    def in_range(x, target):
        if dtype not in FLOATS or np.dtype(target).kind not in "iu":
            return x
        wide, info = x.astype(float), np.iinfo(target)
        return x[(wide > info.min - 1) & (wide < info.max)]

    args = [in_range(specials(dtype), target) for target in DTYPES]
    agree(lambda *xs: list(map(xp.astype, xs, DTYPES)), *args, signed_zeros=True)


def test_float64_is_rounded_to_float16_once(agree):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    agree(lambda x: xp.astype(x, "float16"), np.concatenate([x, -x]), signed_zeros=True)


@pytest.mark.filterwarnings("ignore:An integer array has promoted")
@pytest.mark.parametrize(
    "dtypes", ["int64 uint64", "int8 uint8", "uint32 int32", "int64 float32", "bool float16", "uint64 float64"]
)
def test_mixed_dtypes(dtypes, agree):
    agree(lambda x, y: [x + y, x * y, x // y, x % y, x < y, x == y, xp.maximum(x, y)], *pairs(*dtypes.split()))


@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_operands_keep_their_meaning(dtype, agree):
    def function(x):
        constants = [0.0, -0.0, 1.0, -1.0, np.inf, np.nan]
        ops = [xp.add, xp.subtract, xp.multiply, xp.divide]
        return [[op(x, c), op(c, x)] for op in ops for c in constants], x - x, x / x, x**0, x**1, x**2

    agree(function, specials(dtype), signed_zeros=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_keep_their_sign_in_sums(dtype, agree):
    def function(x):
        pads = [ol.op("math.pad")(x, low=(1, 0), high=(0, 0), steps=(1, 1), value=zero) for zero in (0.0, -0.0)]
        sums = xp.sum(x), xp.sum(x, axis=0), xp.sum(x[:1], axis=0), xp.cumulative_sum(x, axis=1)
        return (
            pads,
            sums,
            x[:, :1] @ -x[:1],
            xp.fold(x, axes=(0,), lengths=(x.size,), steps=(x.shape[1],), dilations=(1,)),
        )

    agree(function, np.full((3, 19), -0.0, dtype), signed_zeros=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_and_sorting(dtype, agree):
    def function(x):
        reduced = [ol.op("math.reduce")(x, function=name, axes=(0,)) for name in ("sum", "prod", "max", "min")]
        line = xp.reshape(x, -1)
        return reduced, xp.max(line), xp.min(line), xp.argmax(x, axis=0), xp.argsort(line), xp.sort(line)

    agree(function, np.stack(pairs(dtype, dtype)))


def test_integer_powers(agree):
    x = specials("int32")
    agree(lambda x, y: [x**0, x**3, x**7, x**y], x, np.arange(len(x), dtype="int32"))
    with pytest.raises(ol.OploomError, match="negative"):
        ol.jit(xp.pow, "cpu")(x, x)


def test_random_bits(agree):
    agree(ol.op("math.random_bits"), *pairs("uint64", "uint64"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_power_of_one_half_is_the_square_root(dtype):
    x = specials(dtype)
    with np.errstate(invalid="ignore"):
        got, wanted = ol.jit(lambda x: x**0.5, "cpu")(x), x**0.5
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(wanted[x == 0]))


@pytest.mark.parametrize("size", [1, 2, 19])
@pytest.mark.parametrize("source", ["float64", "float32", "int64"])
def test_signs_are_copied_among_casts_to_float16(source, size):
    """LLVM can look through the casts, and then wants one from float64 to float16 that no instruction does."""
    x = np.linspace(-3, 2, size).astype(source)
    for function in (xp.asinh, xp.tanh, xp.erf, xp.sinh, xp.atan, lambda x: xp.copysign(2, x), lambda x: x % -2):
        actual, expected = (ol.jit(lambda x, f=function: f(xp.astype(x, "float16")), d)(x) for d in ("cpu", "numpy"))
        np.testing.assert_allclose(actual, expected, rtol=1e-3, strict=True)
