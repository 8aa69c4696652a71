"""The largest error, in ulps, of the `cpu` device's elementary functions: `python tests/benchmarks/accuracy.py`.

The reference for float32 is float64. For float64 it is the C library's long double, or mpmath where that is no wider
and for erf. Exits with status 1 if an error is above the limit.
"""

import argparse
import math
import sys

import numpy as np

import oploom as ol

LIMIT = 4
SLOW_REFERENCE_SAMPLES = 100_000

# The intervals that are sampled densely, and the points whose neighbourhoods are.
OVERFLOWS = [88.72, 89.41, -87.33, -103.97, 709.78, 710.47, -708.39, -745.13]
EXPONENTIAL = [(-1, 1), (-25, 25), (-105, 90), (-746, 711)], [0, math.log(2) / 2, -math.log(2) / 2, 20, *OVERFLOWS]
LOGARITHM = [(0, 2), (0.7, 1.5), (0, 1000)], [1, math.sqrt(0.5), math.sqrt(2), 10]
PERIODIC = [(-2, 2), (-100, 100), (-(2**17), 2**17), (-(2**30), 2**30)], [0]
INSIDE_UNIT = [(-1, 1), (-0.45, 0.45)], [-1, 0, 1, math.sin(math.pi / 8), math.sqrt(0.5)]
DOMAINS = {
    "exp": EXPONENTIAL,
    "expm1": EXPONENTIAL,
    "log": LOGARITHM,
    "log1p": ([(-1, 1), (-0.3, 0.5), (0, 1000)], [-1, 0, math.sqrt(0.5) - 1, math.sqrt(2) - 1]),
    "log2": LOGARITHM,
    "log10": LOGARITHM,
    "pow": ([(0, 2), (-10, 10), (0, 1000)], [0, 1]),
    "sin": PERIODIC,
    "cos": PERIODIC,
    "tan": PERIODIC,
    "asin": INSIDE_UNIT,
    "acos": INSIDE_UNIT,
    "atan": ([(-1, 1), (-10, 10)], [0, 1, math.tan(math.pi / 8)]),
    "atan2": ([(-1, 1), (-10, 10)], [0, 1]),
    "sinh": EXPONENTIAL,
    "cosh": EXPONENTIAL,
    "tanh": ([(-0.3, 0.3), (-1, 1), (-21, 21)], [0, math.log(2) / 4]),
    "asinh": ([(-0.3, 0.3), (-1, 1), (-100, 100)], [0, 2**28]),
    "acosh": ([(1, 1.1), (1, 3), (1, 1000)], [1, 2**28]),
    "atanh": INSIDE_UNIT,
    "erf": ([(-1, 1), (-6.5, 6.5)], [0, 1, 4, 6]),
}


def samples(name, dtype, count, rng):
    """A third each of random bit patterns, points of the intervals, and points ever nearer to the hard ones."""
    (intervals, points), third, info = DOMAINS[name], count // 3, np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes((count - 2 * third) * dtype.itemsize), dtype)
    # C's pow(1, NaN) is 1 only for a quiet NaN, and widening the reference's arguments makes every NaN quiet.
    patterns = np.where(np.isnan(patterns), dtype.type(np.nan), patterns)
    dense = rng.uniform(*rng.choice(np.array(intervals, float), third).T)
    if name in ("sin", "cos", "tan"):
        centres = np.floor(2 ** rng.uniform(-1, 32 if dtype == np.float64 else 19, third)) * (np.pi / 2)
    else:
        centres = rng.choice(np.array(points, float), third)
    offsets = rng.choice([-1, 1], third) * 2 ** rng.uniform(-info.nmant - 8, 0, third)
    return np.concatenate([patterns, dense.astype(dtype), (centres + offsets).astype(dtype)])


def arguments(name, dtype, count, rng):
    x = samples(name, dtype, count, rng)
    if name not in ("pow", "atan2"):
        return [x]
    y = rng.permutation(samples(name, dtype, count, rng))
    if name == "atan2":
        related = x * rng.uniform(-3, 3, count)
    else:  # exponents that spread the results over the whole range, and are whole where the base is negative
        related = rng.uniform(-1.2, 1.05, count) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
        related = np.where(x < 0, np.rint(related), related)
    return [x, np.where(rng.random(count) < 0.7, related.astype(dtype), y)]


def needs_mpmath(name, dtype):
    return np.dtype(dtype) == np.float64 and (name == "erf" or np.finfo(np.longdouble).nmant < 63)


def reference(name, args):
    """The true values as the sum of two parts, of which the first is the nearest value in the arguments' dtype."""
    dtype = args[0].dtype
    function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    if not needs_mpmath(name, dtype):
        exact = function(*(arg.astype(np.float64 if dtype == np.float32 else np.longdouble) for arg in args))
        return exact.astype(dtype), exact - exact.astype(dtype)

    import mpmath

    high, low = function(*args), np.zeros(len(args[0]))
    precise = {"log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power}.get(name) or getattr(mpmath, name)
    with mpmath.workprec(100):
        for i in np.flatnonzero(np.isfinite(high) & (high != 0)):
            low[i] = mpmath.re(precise(*(mpmath.mpf(arg[i]) for arg in args))) - high[i]
    return high, low


def largest_error(name, dtype, count, seed=0):
    """The error in ulps, the arguments that give it, and the number of samples."""
    dtype = np.dtype(dtype)
    count = min(count, SLOW_REFERENCE_SAMPLES) if needs_mpmath(name, dtype) else count
    with np.errstate(all="ignore"):
        args = arguments(name, dtype, count, np.random.default_rng(seed))
        got = ol.jit(lambda *xs: ol.op(f"math.{name}")(*xs), "cpu")(*args)
        high, low = reference(name, args)
        # An exact value just below a power of two has the smaller spacing of the floats beneath it.
        below = np.where(np.sign(low) == -np.sign(high), np.nextafter(high, 0), high)
        ulp = np.spacing(np.minimum(np.abs(below), np.finfo(dtype).max * 0.75))
        errors = np.abs((got - high).astype(low.dtype) - low) / ulp
    errors[np.isnan(errors)] = np.inf
    errors[(~np.isfinite(high) & (got == high)) | (np.isnan(high) & np.isnan(got))] = 0
    worst = errors.argmax()
    return float(errors[worst]), [arg[worst] for arg in args], count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="the default is all of them")
    parser.add_argument("--samples", type=int, default=3_000_000, help="for each function and dtype")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - DOMAINS.keys():
        parser.error(f"unknown function {unknown.pop()!r}; choose from {', '.join(DOMAINS)}")
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    print(f"{'function':10}{'dtype':9}{'samples':>10}{'ulps':>8}  at")
    largest = 0
    for name in options.names or DOMAINS:
        for dtype in ("float32", "float64"):
            error, args, count = largest_error(name, dtype, options.samples, options.seed)
            print(f"{name:10}{dtype:9}{count:10}{error:8.2f}  {', '.join(map(str, args))}", flush=True)
            largest = max(largest, error)
    return int(largest > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
