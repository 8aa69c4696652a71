"""Random inputs for the ops' conformance samples."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import oploom as ol

Rng: TypeAlias = "np.random.Generator"
Sample: TypeAlias = tuple[Any, ...]
Draw: TypeAlias = Callable[[Rng, Any], ol.Array]


def real(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.normal(size=shape) * 2)


def above_zero(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.uniform(0.3, 3, shape))


def inside_unit(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.uniform(-0.9, 0.9, shape))


def imaginary(rng: Rng, shape: Any) -> ol.Array:
    """Complex, and away from the axes, where functions have their cuts."""
    return np.asarray(rng.uniform(0.3, 1.5, shape) * rng.choice([-1, 1], shape) + 1j * rng.uniform(0.3, 0.8, shape))


def whole(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.integers(-9, 10, shape))


def logical(rng: Rng, shape: Any) -> ol.Array:
    return np.asarray(rng.random(shape) < 0.5)


def unary_samples(*draws: Draw) -> Callable[[Rng], list[Sample]]:
    return lambda rng: [(draw(rng, shape),) for draw in draws for shape in [(3, 7), (), (0, 2)]]


def binary_samples(*draws: Draw) -> Callable[[Rng], list[Sample]]:
    shapes = [((3, 7), (3, 7)), ((2, 1, 9), (3, 1)), ((), (0,))]
    return lambda rng: [(draw(rng, a), draw(rng, b)) for draw in draws for a, b in shapes]
