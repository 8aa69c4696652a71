"""Reading at indices."""

import numpy as np

import oploom as ol
import oploom_math as xp

from .._common import Node, along, converts, last_slices, one_axis, part, replaced, scalar


@converts("Gather")
def gather(node: Node, x: ol.Var, indices: ol.Var) -> ol.Var:
    axis = one_axis(node.attrs["axis"], x.ndim)
    if not indices.ndim and (index := node.known(indices)) is not None:
        return x[(*[slice(None)] * axis, index.item())]
    return xp.take(x, indices, axis=axis)


def element_indices(node: Node, x: ol.Var, indices: ol.Var) -> list[ol.Var]:
    """An index for each axis of `x`: the given one along `axis`, and elsewhere each element's own place."""
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices must have the data's rank, {x.ndim}; got {indices.spec}")
    own = [along(xp.arange(size), axis, x.ndim) for axis, size in enumerate(indices.shape)]
    return list(replaced(own, one_axis(node.attrs["axis"], x.ndim), indices))


@converts("GatherElements")
def gather_elements(node: Node, x: ol.Var, indices: ol.Var) -> ol.Var:
    picked: ol.Var = xp.gather(x, element_indices(node, x, indices))
    return picked


@converts("GatherND")
def gather_nd(node: Node, x: ol.Var, indices: ol.Var) -> ol.Var:
    if not 0 <= (shared := node.attrs.get("batch_dims", 0)) < min(x.ndim, indices.ndim):
        raise ValueError(f"batch_dims must be from 0 to less than the ranks of {x.spec} and {indices.spec}")
    batch = [along(xp.arange(x.shape[a]), a, indices.ndim - 1) for a in range(shared)]
    picked: ol.Var = xp.gather(x, [*batch, *last_slices(indices, x.ndim, "the indices")])
    return picked


@converts("Compress")
def compress(node: Node, x: ol.Var, condition: ol.Var) -> ol.Var:
    return xp.take(x, xp.nonzero(condition)[0], axis=node.attrs.get("axis"))


@converts("NonZero")
def non_zero(node: Node, x: ol.Var) -> ol.Var:
    if (known := node.known(x)) is not None and x.ndim:
        return xp.asarray(np.array(np.nonzero(known), np.int64))
    return part(xp.stack(xp.nonzero(x if x.ndim else x[None])), 0, 0, x.ndim)


@converts("OneHot")
def one_hot(node: Node, indices: ol.Var, depth: ol.Var, values: ol.Var) -> ol.Var:
    count, axis = node.size(scalar(depth)), one_axis(node.attrs["axis"], indices.ndim + 1)
    indices = xp.expand_dims(xp.astype(indices, np.int64), axis)
    indices = xp.where(indices < 0, indices + count, indices) if node.opset >= 11 else indices
    return xp.where(indices == along(xp.arange(count), axis, indices.ndim), values[1], values[0])


@converts("ReverseSequence")
def reverse_sequence(node: Node, x: ol.Var, lengths: ol.Var) -> ol.Var:
    axis = node.attrs["time_axis"]
    time, lengths = along(xp.arange(x.shape[axis]), axis, 2), along(lengths, node.attrs["batch_axis"], 2)
    indices = replaced(
        [along(xp.arange(x.shape[1 - axis]), 1 - axis, 2)] * 2, axis, xp.where(time < lengths, lengths - 1 - time, time)
    )
    return xp.reshape(xp.gather(x, indices), x.shape)
