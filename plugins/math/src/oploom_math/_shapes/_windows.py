"""Sliding windows: the primitive `windows`, which is a view, and its adjoint `fold`."""

import itertools
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from .._base import check_at_least, check_axes, check_lengths, shifted
from ._slicing import region, span

Ints = tuple[int, ...]


def _windowed(x: ol.Spec, *, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Spec:
    check_axes(axes, x.ndim)
    check_lengths(len(axes), sizes=sizes, steps=steps, dilations=dilations)
    check_at_least(1, "window sizes, steps and dilations", sizes + steps + dilations)
    shape = list(x.shape)
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        if dims.is_known(slack := shape[axis] - span(size, dilation)) and slack < 0:
            raise ValueError(f"a window that spans {span(size, dilation)} does not fit axis {axis} of {x}")
        shape[axis] = slack // step + 1
    return ol.Spec([*shape, *sizes], x.dtype)


def _each_offset(shape: Ints, axes: Ints, steps: Ints, dilations: Ints) -> Any:
    """For each position in a window, its index among windows of that `shape`, and the region that it reads."""
    rank = len(shape) - len(axes)
    for offset in itertools.product(*map(range, shape[rank:])):
        starts, strides = [0] * rank, [1] * rank
        for axis, position, step, dilation in zip(axes, offset, steps, dilations, strict=True):
            starts[axis], strides[axis] = position * dilation, step
        yield (..., *offset), region(starts, shape[:rank], strides)


def _windows_reference(x: ol.Array, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Array:
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        starts = np.arange(0, x.shape[axis] - (size - 1) * dilation, step)
        x = np.stack([x.take(starts + k * dilation, axis) for k in range(size)], axis=-1)
    return x


def _windows_grad(x: ol.Var, out_grad: ol.Var, axes: Ints, steps: Ints, dilations: Ints) -> Any:
    return fold(out_grad, axes=axes, lengths=tuple(x.shape[axis] for axis in axes), steps=steps, dilations=dilations)


_WINDOW = {"axes": (0, 2), "steps": (2, 1), "dilations": (1, 2)}


def _windows_batch(batch: ol.Batch, x: ol.Var, axes: Ints, **attrs: Any) -> Any:
    return windows(x, axes=shifted(axes), **attrs)


@ol.kernel(
    _windowed,
    complex=True,
    grad=_windows_grad,
    vmap=_windows_batch,
    samples=lambda rng: [(rng.normal(size=(6, 2, 14)), {**_WINDOW, "sizes": (3, 2)})],
    reference=_windows_reference,
)
def windows(x: ol.Array, *, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Array:
    """Sliding windows. Each of `axes` now counts windows, and one new last axis for each runs over a window."""
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, axes)
    strides = [steps[axes.index(axis)] if axis in axes else 1 for axis in range(x.ndim)]
    return view[tuple(slice(None, None, stride) for stride in (*strides, *dilations))]


def _folded(x: ol.Spec, *, axes: Ints, lengths: tuple[Dim, ...], steps: Ints, dilations: Ints) -> ol.Spec:
    check_lengths(len(axes), lengths=lengths)
    rank, along = x.ndim - len(axes), dict(zip(axes, lengths, strict=True))
    out = ol.Spec((along.get(axis, size) for axis, size in enumerate(x.shape[:rank])), x.dtype)
    expected = _windowed(out, axes=axes, sizes=tuple(map(int, x.shape[rank:])), steps=steps, dilations=dilations)
    for a, b in zip(expected.shape, x.shape, strict=True):
        dims.unify(a, b, f"the windows of {out} and those given")
    return out


def _fold_reference(x: ol.Array, axes: Ints, lengths: Ints, steps: Ints, dilations: Ints) -> ol.Array:
    shape = np.array(x.shape[: -len(axes)])
    shape[list(axes)] = lengths
    homes = _windows_reference(np.arange(shape.prod()).reshape(shape), axes, x.shape[-len(axes) :], steps, dilations)
    return np.bincount(homes.ravel(), x.ravel(), shape.prod()).reshape(shape)


def _fold_batch(batch: ol.Batch, x: ol.Var, axes: Ints, **attrs: Any) -> Any:
    return fold(x, axes=shifted(axes), **attrs)


@ol.kernel(
    _folded,
    vmap=_fold_batch,
    complex=True,
    grad=lambda x, out_grad, axes, steps, dilations: windows(
        out_grad, axes=axes, sizes=x.shape[x.ndim - len(axes) :], steps=steps, dilations=dilations
    ),
    samples=lambda rng: [(rng.normal(size=(2, 2, 12, 3, 2)), {**_WINDOW, "lengths": (6, 14)})],
    reference=_fold_reference,
)
def fold(x: ol.Array, *, axes: Ints, lengths: tuple[Dim, ...], steps: Ints, dilations: Ints) -> ol.Array:
    """The adjoint of `windows`: each window is added back where it came from, on axes of the given lengths."""
    spec = _folded(ol.Spec.of(x), axes=axes, lengths=lengths, steps=steps, dilations=dilations)
    out = np.zeros(spec.shape, x.dtype)
    for position, covered in _each_offset(x.shape, axes, steps, dilations) if x.size else ():
        out[covered] += x[position]
    return out
