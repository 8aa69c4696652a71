"""The primitives that rearrange elements without computing: strided views, and their adjoints `pad` and `fold`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from ._common import all_axes, as_shape, check_at_least, check_axes, check_lengths, operand


def _reshaped(x: ol.Spec, *, shape: tuple[Dim, ...]) -> ol.Spec:
    dims.unify(dims.size(x.shape), dims.size(shape), f"the sizes of {x} and of the shape {dims.format_shape(shape)}")
    return ol.Spec(shape, x.dtype)


@ol.kernel(
    _reshaped,
    name="reshape",
    grad=lambda x, out_grad: reshape(out_grad, x.shape),
    samples=lambda rng: [(rng.normal(size=(2, 3, 4)), {"shape": (4, 6)}), (rng.normal(size=(1, 1)), {"shape": ()})],
    reference=lambda x, shape: np.array(x.flat).reshape(shape),
)
def reshape_op(x: ol.Array, *, shape: tuple[Dim, ...]) -> ol.Array:
    """The same elements, in row-major order, in another shape."""
    return x.reshape(shape)


def reshape(x: ol.Operand, /, shape: Dim | Sequence[Dim], *, copy: bool | None = None) -> ol.Var:
    """The same elements in another shape, in which one size may be -1."""
    x, shape = operand(x), as_shape(shape)
    known = [dim for dim in shape if not (isinstance(dim, int | np.integer) and dim == -1)]
    if len(known) < len(shape):
        rest = dims.size(known)
        if len(known) < len(shape) - 1 or dims.same(rest, 0):
            raise ol.OploomError(f"cannot work out the -1 in the shape {dims.format_shape(shape)}")
        if isinstance(extra := x.size % rest, int) and extra:
            raise ol.OploomError(f"cannot reshape {ol.Spec.of(x)} to {dims.format_shape(shape)}: {rest} is no factor")
        shape = tuple(dim if any(dim is k for k in known) else x.size // rest for dim in shape)
    return x if dims.same(shape, x.shape) else reshape_op(x, shape=shape)


def _permuted(x: ol.Spec, *, axes: tuple[int, ...]) -> ol.Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"axes must list each of the {x.ndim} axes once, got {axes}")
    return ol.Spec((x.shape[axis] for axis in axes), x.dtype)


@ol.kernel(
    _permuted,
    name="permute_dims",
    grad=lambda out_grad, axes: permute_dims(out_grad, np.argsort(axes).tolist()),
    samples=lambda rng: [(rng.normal(size=(2, 3, 19)), {"axes": (2, 0, 1)})],
    reference=lambda x, axes: np.einsum(x, list(range(x.ndim)), list(axes)),
)
def permute_dims_op(x: ol.Array, *, axes: tuple[int, ...]) -> ol.Array:
    """The axes in another order."""
    return x.transpose(axes)


def permute_dims(x: ol.Operand, /, axes: Sequence[int]) -> ol.Var:
    """The axes in another order."""
    x = operand(x)
    axes = all_axes(axes, x.ndim)
    return x if axes == tuple(range(x.ndim)) else permute_dims_op(x, axes=axes)


def _broadcast(x: ol.Spec, *, shape: tuple[Dim, ...]) -> ol.Spec:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(isinstance(a, int) and isinstance(b, int) and a not in (1, b) for a, b in pairs):
        raise ValueError(f"cannot broadcast to {dims.format_shape(shape)}: each axis must have that size, or 1")
    return ol.Spec(shape, x.dtype)


def _broadcast_grad(x: ol.Var, out_grad: ol.Var) -> ol.Var:
    from ._reduce import sum_to

    return sum_to(out_grad, x.shape)


@ol.kernel(
    _broadcast,
    name="broadcast_to",
    grad=_broadcast_grad,
    samples=lambda rng: [(rng.normal(size=(3, 1)), {"shape": (2, 3, 4)}), (rng.normal(size=1), {"shape": (0,)})],
    reference=lambda x, shape: x * np.ones(shape, x.dtype),
)
def broadcast_to_op(x: ol.Array, *, shape: tuple[Dim, ...]) -> ol.Array:
    """`x` repeated along new leading axes and along axes of size 1."""
    return np.broadcast_to(x, shape)  # type: ignore[arg-type]


def broadcast_to(x: ol.Operand, /, shape: Dim | Sequence[Dim]) -> ol.Var:
    """`x` repeated along new leading axes and along axes of size 1."""
    x, shape = operand(x), as_shape(shape)
    return x if dims.same(shape, x.shape) else broadcast_to_op(x, shape=shape)


def _flipped(x: ol.Spec, *, axes: tuple[int, ...]) -> ol.Spec:
    check_axes(axes, x.ndim)
    return x


@ol.kernel(
    _flipped,
    name="flip",
    grad=lambda out_grad, axes: flip(out_grad, axis=axes),
    samples=lambda rng: [(rng.normal(size=(3, 2, 19)), {"axes": (0, 2)})],
    reference=lambda x, axes: x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))],
)
def flip_op(x: ol.Array, *, axes: tuple[int, ...]) -> ol.Array:
    """The elements in reverse order along the given axes."""
    return np.flip(x, axes)


def flip(x: ol.Operand, /, *, axis: int | Sequence[int] | None = None) -> ol.Var:
    """The elements in reverse order along the given axes, or all of them."""
    x = operand(x)
    return flip_op(x, axes=axes) if (axes := all_axes(axis, x.ndim)) else x


def span(count: Dim, step: int) -> Dim:
    """How many positions `count` elements cover when they are `step` apart."""
    return count if step == 1 else dims.maximum((count - 1) * step + 1, 0)


def _sliced(x: ol.Spec, *, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]) -> ol.Spec:
    check_lengths(x.ndim, starts=starts, sizes=sizes, steps=steps)
    check_at_least(0, "starts", starts)
    check_at_least(1, "steps", steps)
    left = [n - start - span(size, step) for n, start, size, step in zip(x.shape, starts, sizes, steps, strict=True)]
    check_at_least(0, "the elements left after the slice", left)
    return ol.Spec(sizes, x.dtype)


def _slice_grad(
    x: ol.Var, out_grad: ol.Var, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]
) -> ol.Var:
    high = [n - start - span(size, step) for n, start, size, step in zip(x.shape, starts, sizes, steps, strict=True)]
    return pad_op(out_grad, low=starts, high=tuple(high), steps=steps)  # type: ignore[no-any-return]


def _region(starts: Sequence[Any], sizes: Sequence[Any], steps: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(a, a + n * step, step) for a, n, step in zip(starts, sizes, steps, strict=True))


@ol.kernel(
    _sliced,
    name="slice",
    grad=_slice_grad,
    samples=lambda rng: [(rng.normal(size=(4, 23)), {"starts": (1, 2), "sizes": (2, 10), "steps": (1, 2)})],
    reference=lambda x, starts, sizes, steps: x[
        np.ix_(*(a + step * np.arange(n) for a, n, step in zip(starts, sizes, steps, strict=True)))
    ],
)
def slice_op(x: ol.Array, *, starts: tuple[Dim, ...], sizes: tuple[Dim, ...], steps: tuple[int, ...]) -> ol.Array:
    """Along each axis, `size` elements that are `step` apart, from `start` on."""
    return x[_region(starts, sizes, steps)]


def _padded(
    x: ol.Spec, *, low: tuple[Dim, ...], high: tuple[Dim, ...], steps: tuple[int, ...], value: int | float | bool
) -> ol.Spec:
    check_lengths(x.ndim, low=low, high=high, steps=steps)
    check_at_least(0, "the padding", low + high)
    check_at_least(1, "steps", steps)
    x.dtype.type(value)
    return ol.Spec((a + span(n, s) + b for a, n, s, b in zip(low, x.shape, steps, high, strict=True)), x.dtype)


def _pad_reference(x: ol.Array, low: Any, high: Any, steps: Any, value: float = 0) -> ol.Array:
    for axis, step in enumerate(steps):
        x = np.insert(x, np.repeat(np.arange(1, x.shape[axis]), step - 1), value, axis)
    return np.pad(x, list(zip(low, high, strict=True)), constant_values=value)


@ol.kernel(
    _padded,
    name="pad",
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
    out[_region(low, x.shape, steps)] = x
    return out


Ints = tuple[int, ...]


def _windowed(x: ol.Spec, *, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Spec:
    check_axes(axes, x.ndim)
    check_lengths(len(axes), sizes=sizes, steps=steps, dilations=dilations)
    check_at_least(1, "window sizes, steps and dilations", sizes + steps + dilations)
    shape = list(x.shape)
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        if isinstance(slack := shape[axis] - span(size, dilation), int) and slack < 0:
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
        yield (..., *offset), _region(starts, shape[:rank], strides)


def _windows_reference(x: ol.Array, axes: Ints, sizes: Ints, steps: Ints, dilations: Ints) -> ol.Array:
    for axis, size, step, dilation in zip(axes, sizes, steps, dilations, strict=True):
        starts = np.arange(0, x.shape[axis] - (size - 1) * dilation, step)
        x = np.stack([x.take(starts + k * dilation, axis) for k in range(size)], axis=-1)
    return x


def _windows_grad(x: ol.Var, out_grad: ol.Var, axes: Ints, steps: Ints, dilations: Ints) -> Any:
    return fold(out_grad, axes=axes, lengths=tuple(x.shape[axis] for axis in axes), steps=steps, dilations=dilations)


_WINDOW = {"axes": (0, 2), "steps": (2, 1), "dilations": (1, 2)}


@ol.kernel(
    _windowed,
    grad=_windows_grad,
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


@ol.kernel(
    _folded,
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
    for position, region in _each_offset(x.shape, axes, steps, dilations) if x.size else ():
        out[region] += x[position]
    return out
