"""What the op modules share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import computed_in, is_integer, is_narrow, promoted

Rng: TypeAlias = "np.random.Generator"
Sample: TypeAlias = tuple[Any, ...]
Ints: TypeAlias = int | tuple[int, ...]


def draw(rng: Rng, *shapes: Any) -> list[ol.Array]:
    return [rng.normal(size=shape) for shape in shapes]


def widened(x: ol.Var) -> ol.Var:
    """float16 as float32, which has room for sums and for pixel coordinates. Other dtypes stay."""
    return xp.astype(x, computed_in(x))


def narrowed(out: ol.Var, *inputs: ol.Var | None) -> ol.Var:
    """A result computed from widened inputs, as float16 again if that is what they promote to."""
    dtype = promoted(*(x.dtype for x in inputs if x is not None))
    return xp.astype(out, dtype) if is_narrow(dtype) else out


def fitted(values: ol.Var, x: ol.Var, name: str) -> ol.Var:
    """`values`, which may broadcast against `x` but not enlarge it."""
    pairs = zip(reversed(values.shape), reversed(x.shape), strict=False)
    if values.ndim > x.ndim or any(ol.dims.is_known(a) and ol.dims.is_known(b) and a not in (b, 1) for a, b in pairs):
        raise ValueError(f"{name} must broadcast to {ol.dims.format_shape(x.shape)}, got {values.spec}")
    return values


def spatial_rank(x: ol.Var) -> int:
    if x.ndim < 3:
        raise ValueError(f"the input must be [batch, channels, ...] with at least one more axis, got rank {x.ndim}")
    return x.ndim - 2


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank or min(values) < least:
        raise ValueError(f"{name} must be one integer of at least {least}, or {rank} of them; got {value}")
    return values


def per_channel(values: ol.Var, x: ol.Var, name: str) -> ol.Var:
    """A vector with one value for each channel, shaped to broadcast against `x`."""
    if values.ndim != 1:
        raise ValueError(f"{name} must be a vector with one value for each channel")
    ol.dims.unify(values.shape[0], x.shape[1], f"the size of {name} and the number of channels")
    return xp.reshape(values, (values.shape[0], *[1] * (x.ndim - 2)))


def strict_index(indices: ol.Var, name: str) -> ol.Var:
    """Indices of which a negative one is out of range, instead of counting from the end."""
    if not is_integer(indices):
        raise ValueError(f"{name} must be integers, got {indices.dtype}")
    return xp.astype(indices, xp.uint64)
