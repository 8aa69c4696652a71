"""The process's seed, and the count of the calls that have drawn from it."""

import itertools
import operator

import numpy as np

from ._errors import OploomError
from ._spec import Array

_seed, _steps = 0, itertools.count()


def seed(value: int) -> None:
    """Restart the draws that are given no key, in calls and in programs traced from now on.

    It is 0 until it is set. Initial weights and `fit` depend on it too. A program keeps its own, as `random.seed`.
    """
    global _seed, _steps
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**64:
        raise OploomError(f"a seed is a whole number from 0 to 2**64 - 1, got {value!r}")
    _seed, _steps = operator.index(value), itertools.count()


def get_seed() -> int:
    """The value that `seed` last set."""
    return _seed


def next_step() -> list[Array]:
    """The seed and a new step, for a call outside any program. Programs count from 0, so these count down."""
    return [np.array(_seed, np.uint64), np.array(~next(_steps), np.int64)]


def generator(name: str) -> "np.random.Generator":
    """For the initial value of the parameter `name`, so that no other parameter or order of declaring changes it."""
    return np.random.default_rng([_seed, *name.encode(errors="surrogatepass")])
