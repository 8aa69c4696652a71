"""Learning-rate schedules. Each is computed inside the program from the step count, so a new rate needs no new plan."""

import math

import oploom as ol
import oploom_math as xp

from ._optimizing import Schedule

__all__ = ["cosine", "step", "warmup"]


def _check_steps(name: str, count: int, least: int = 1) -> None:
    if count < least:
        raise ol.OploomError(f"{name} must be at least {least}, got {count}")


def cosine(steps: int, *, final: float = 0.0) -> Schedule:
    """Half a cosine wave from the full rate down to `final` times it after `steps`, where it stays."""
    _check_steps("steps", steps)
    return lambda taken: final + (1 - final) * (1 + xp.cos(math.pi * xp.minimum(taken, steps) / steps)) / 2


def step(every: int, *, factor: float = 0.1) -> Schedule:
    """Multiply the rate by `factor` after each `every` steps."""
    _check_steps("every", every)
    return lambda taken: float(factor) ** (taken // every)


def warmup(steps: int, then: Schedule | None = None) -> Schedule:
    """Rise in a straight line to the full rate over `steps`, and `then` start another schedule."""
    _check_steps("steps", steps, 0)
    return lambda taken: xp.where(
        taken < steps, (taken + 1) / max(steps, 1), 1.0 if then is None else then(xp.maximum(taken - steps, 0))
    )
