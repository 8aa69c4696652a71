"""Joining, splitting and moving axes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim

from .._base import all_axes, check_axes, common_dtype, integer, one_axis, operand, replaced
from .._elementwise import astype
from ._inspection import broadcast_shapes
from ._slicing import slice_op
from ._views import broadcast_to, permute_dims, reshape


def _joined(xs: Sequence[ol.Spec], *, axis: int) -> ol.Spec:
    if not xs or any((x.ndim, x.dtype) != (xs[0].ndim, xs[0].dtype) for x in xs):
        raise ValueError("joining needs one or more arrays of the same rank and dtype")
    check_axes([axis], xs[0].ndim)
    shape = xs[0].shape
    for x in xs[1:]:
        pairs = enumerate(zip(shape, x.shape, strict=True))
        shape = tuple(m + n if a == axis else dims.unify(m, n, f"the sizes of axis {a}") for a, (m, n) in pairs)
    return ol.Spec(shape, xs[0].dtype)


def _concat_grad(xs: Sequence[ol.Var], out_grad: ol.Var, axis: int) -> list[list[ol.Var]]:
    return [split_op(out_grad, sizes=tuple(x.shape[axis] for x in xs), axis=axis)]


def _concat_batch(batch: ol.Batch, xs: Sequence[ol.Var], axis: int) -> Any:
    return concat_op(list(map(batch.spread, xs)), axis=axis + 1)


@ol.kernel(
    _joined,
    name="concat",
    vmap=_concat_batch,
    complex=True,
    grad=_concat_grad,
    samples=lambda rng: [([rng.normal(size=(2, n, 3)) for n in (3, 0, 1)], {"axis": 1})],
    reference=lambda xs, axis: np.stack([row for x in xs for row in np.moveaxis(x, axis, 0)], axis),
)
def concat_op(xs: Sequence[ol.Array], *, axis: int) -> ol.Array:
    """Arrays joined along an axis."""
    return np.concatenate(xs, axis)


def concat(arrays: Sequence[ol.Operand], /, *, axis: int | None = 0) -> ol.Var:
    """Arrays joined along an axis, or flattened and joined if `axis` is None."""
    xs = [reshape(x, -1) if axis is None else operand(x) for x in arrays]
    if not xs:
        raise ol.OploomError("there are no arrays to join")
    dtype = common_dtype(*xs)
    xs = [x if x.dtype == dtype else astype(x, dtype) for x in xs]
    return concat_op(xs, axis=one_axis(axis or 0, xs[0].ndim))  # type: ignore[no-any-return]


def slice_axis(x: ol.Var, axis: int, start: Dim, size: Dim) -> ol.Var:
    starts, sizes = replaced((0,) * x.ndim, axis, start), replaced(x.shape, axis, size)
    return slice_op(x, starts=starts, sizes=sizes, steps=(1,) * x.ndim)  # type: ignore[no-any-return]


@ol.composite(
    name="split",
    outputs=["*parts"],
    complex=True,
    grad=lambda parts_grad, axis: concat(parts_grad, axis=axis),
    samples=lambda rng: [(rng.normal(size=(2, 12)), {"sizes": (9, 0, 3), "axis": 1})],
    reference=lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
)
def split_op(x: ol.Var, *, sizes: tuple[Dim, ...], axis: int) -> list[ol.Var]:
    """Consecutive parts of the given sizes along an axis."""
    axis = one_axis(axis, x.ndim)
    *starts, total = itertools.accumulate(sizes, initial=0)
    dims.unify(total, x.shape[axis], f"the parts' total size and that of axis {axis}")
    return [slice_axis(x, axis, start, size) for start, size in zip(starts, sizes, strict=True)]


def _cut(index: Dim, size: Dim) -> Dim:
    """An index as the bound of a slice: from the end if it is negative, and never beyond either end."""
    if not dims.is_known(index):
        return index
    index = index if isinstance(index, dims.Symbol) else integer(index, "an index to split at")
    return dims.maximum(size + index, 0) if index < 0 else dims.minimum(index, size)


def split(x: ol.Operand, indices_or_sections: int | Sequence[int], /, *, axis: int = 0) -> list[ol.Var]:
    """As NumPy's: a number of equal parts, or the parts between the given rising indices."""
    x = operand(x)
    size = x.shape[one_axis(axis, x.ndim)]
    if isinstance(indices_or_sections, Sequence | np.ndarray):
        cuts = [_cut(index, size) for index in indices_or_sections]
        sizes = tuple(end - start for start, end in itertools.pairwise([0, *cuts, size]))
        if any(dims.is_known(part) and part < 0 for part in sizes):
            raise ol.OploomError(f"the indices to split at must rise, got {indices_or_sections}")
    elif indices_or_sections < 1 or (dims.is_known(size) and size % indices_or_sections):
        raise ol.OploomError(f"axis {axis} of {ol.Spec.of(x)} does not split into {indices_or_sections} equal parts")
    else:
        sizes = (size // indices_or_sections,) * indices_or_sections
    return list(split_op(x, sizes=sizes, axis=axis))


def expand_dims(x: ol.Operand, /, axis: int | Sequence[int] = 0) -> ol.Var:
    """`x` with new axes of size 1 at the given positions."""
    x = operand(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = all_axes(axis, ndim), iter(x.shape)
    return reshape(x, [1 if a in axes else next(sizes) for a in range(ndim)])


def squeeze(x: ol.Operand, /, axis: int | Sequence[int]) -> ol.Var:
    """`x` without the given axes, which must have size 1."""
    x = operand(x)
    axes = all_axes(axis, x.ndim)
    if any(dims.is_known(x.shape[a]) and x.shape[a] != 1 for a in axes):
        raise ol.OploomError(f"cannot squeeze axis {axis} of {ol.Spec.of(x)}: its size is not 1")
    return reshape(x, [size for a, size in enumerate(x.shape) if a not in axes])


def stack(arrays: Sequence[ol.Operand], /, *, axis: int = 0) -> ol.Var:
    """Arrays of one shape, joined along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def unstack(x: ol.Operand, /, *, axis: int = 0) -> tuple[ol.Var, ...]:
    """The slices along an axis."""
    x = operand(x)
    count = int(x.shape[one_axis(axis, x.ndim)])
    return tuple(squeeze(part, axis) for part in split_op(x, sizes=(1,) * count, axis=axis))


def moveaxis(x: ol.Operand, source: int | Sequence[int], destination: int | Sequence[int], /) -> ol.Var:
    """`x` with some axes moved, and the others in their order."""
    x = operand(x)
    sources, destinations = all_axes(source, x.ndim), all_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ol.OploomError(f"moveaxis needs one destination for each source, got {source} and {destination}")
    moved, rest = dict(zip(destinations, sources, strict=True)), (a for a in range(x.ndim) if a not in sources)
    return permute_dims(x, [moved[a] if a in moved else next(rest) for a in range(x.ndim)])


def matrix_transpose(x: ol.Operand, /) -> ol.Var:
    """`x` with its last two axes swapped."""
    return moveaxis(x, -1, -2)


def broadcast_arrays(*arrays: ol.Operand) -> tuple[ol.Var, ...]:
    """The arrays, each broadcast to their common shape."""
    xs = list(map(operand, arrays))
    shape = broadcast_shapes(*(x.shape for x in xs))
    return tuple(broadcast_to(x, shape) for x in xs)
