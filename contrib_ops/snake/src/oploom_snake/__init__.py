"""The periodic activations Snake and SnakeBeta, whose frequency is learned."""

from collections.abc import Callable

import numpy as np

import oploom as ol
import oploom_math as xp

__all__ = ["snake", "snake_beta"]

OPLOOM_API = 1


@ol.composite(
    samples=lambda rng: [(rng.normal(size=(3, 4, 5)), *rng.uniform(0.5, 2, (2, 4, 1)))],
    reference=lambda x, alpha, beta: x + (1 - np.cos(2 * alpha * x)) / (2 * (beta + 1e-9)),
)
def snake_beta(x: ol.Var, alpha: ol.Var, beta: ol.Var, *, eps: float = 1e-9) -> ol.Var:
    """`x + sin(alpha * x)**2 / beta`. The parameters broadcast against `x`, and `eps` keeps `beta` from 0."""
    return x + xp.square(xp.sin(alpha * x)) * (1 / (beta + eps))


@ol.composite(
    samples=lambda rng: [(rng.normal(size=(3, 4, 5)), rng.uniform(0.5, 2, (4, 1)))],
    reference=lambda x, alpha: x + (1 - np.cos(2 * alpha * x)) / (2 * (alpha + 1e-9)),
)
def snake(x: ol.Var, alpha: ol.Var, *, eps: float = 1e-9) -> ol.Var:
    """`x + sin(alpha * x)**2 / alpha`."""
    return snake_beta(x, alpha, alpha, eps=eps)


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(snake, snake_beta)
