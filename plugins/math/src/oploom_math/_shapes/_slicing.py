"""The primitive `slice`, which is a view, and its adjoint `pad`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from .._base import check_at_least, check_lengths


def span(count: Dim, step: int) -> Dim:
    """How many positions `count` elements cover when they are `step` apart."""
    return count if step == 1 else dims.maximum((count - 1) * step + 1, 0)


def _left_after(shape: Sequence[Dim], starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int]) -> dims.Shape:
    return tuple(n - start - span(size, step) for n, start, size, step in zip(shape, starts, sizes, steps, strict=True))


def _sliced(x: ol.Spec, *, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]) -> ol.Spec:
    check_lengths(x.ndim, starts=starts, sizes=sizes, steps=steps)
    check_at_least(0, "starts", starts)
    check_at_least(1, "steps", steps)
    check_at_least(0, "the elements left after the slice", _left_after(x.shape, starts, sizes, steps))
    return ol.Spec(sizes, x.dtype)


def _slice_grad(
    x: ol.Var, out_grad: ol.Var, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]
) -> ol.Var:
    high = _left_after(x.shape, starts, sizes, steps)
    return pad_op(out_grad, low=starts, high=high, steps=steps)  # type: ignore[no-any-return]


def region(starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(a, a + n * step, step) for a, n, step in zip(starts, sizes, steps, strict=True))


def _slice_batch(
    batch: ol.Batch, x: ol.Var, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]
) -> Any:
    return slice_op(x, starts=(0, *starts), sizes=(batch.size, *sizes), steps=(1, *steps))


@ol.kernel(
    _sliced,
    name="slice",
    vmap=_slice_batch,
    complex=True,
    grad=_slice_grad,
    samples=lambda rng: [(rng.normal(size=(4, 23)), {"starts": (1, 2), "sizes": (2, 10), "steps": (1, 2)})],
    reference=lambda x, starts, sizes, steps: x[
        np.ix_(*(a + step * np.arange(n) for a, n, step in zip(starts, sizes, steps, strict=True)))
    ],
)
def slice_op(x: ol.Array, *, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]) -> ol.Array:
    """Along each axis, `size` elements that are `step` apart, from `start` on."""
    return x[region(starts, sizes, steps)]


def _padded(
    x: ol.Spec, *, low: tuple[Dim, ...], high: tuple[Dim, ...], steps: tuple[int, ...], value: int | float | bool
) -> ol.Spec:
    check_lengths(x.ndim, low=low, high=high, steps=steps)
    check_at_least(0, "the padding", low + high)
    check_at_least(1, "steps", steps)
    x.dtype.type(value)  # raises if it does not fit
    return ol.Spec((a + span(n, s) + b for a, n, s, b in zip(low, x.shape, steps, high, strict=True)), x.dtype)


def _pad_reference(x: ol.Array, low: Any, high: Any, steps: Any, value: float = 0) -> ol.Array:
    for axis, step in enumerate(steps):
        x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), step - 1), value, axis)
    return np.pad(x, list(zip(low, high, strict=True)), constant_values=value)


def _pad_batch(
    batch: ol.Batch, x: ol.Var, low: tuple[Dim, ...], high: tuple[Dim, ...], steps: tuple[int, ...], value: float
) -> Any:
    return pad_op(x, low=(0, *low), high=(0, *high), steps=(1, *steps), value=value)


@ol.kernel(
    _padded,
    name="pad",
    vmap=_pad_batch,
    complex=True,
    grad=lambda x, out_grad, low, steps: slice_op(out_grad, starts=low, sizes=x.shape, steps=steps),
    samples=lambda rng: [
        (rng.normal(size=(2, 9)), {"low": (1, 0), "high": (2, 1), "steps": (1, 3), "value": 7.0}),
        (rng.normal(size=(0, 2)), {"low": (1, 0), "high": (0, 1), "steps": (2, 1)}),
    ],
    reference=_pad_reference,
)
def pad_op(
    x: ol.Array, *, low: tuple[Dim, ...], high: tuple[Dim, ...], steps: tuple[int, ...], value: int | float | bool = 0
) -> ol.Array:
    """The elements of `x` set `step` apart, with `value` between them, `low` of it before and `high` after."""
    spec = _padded(ol.Spec.of(x), low=low, high=high, steps=steps, value=value)
    out = np.full(spec.shape, value, x.dtype)
    out[region(low, x.shape, steps)] = x
    return out
