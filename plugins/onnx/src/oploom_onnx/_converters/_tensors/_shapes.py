"""Reading shapes, changing them, and making arrays of them."""

import itertools
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_float
from oploom_math.folding import Runtime

from ..._import import Assumption, converts
from ..._ops import differ, require
from .._common import Node, Optional, along, dtype_or, floats, one_axis, part, scalar, vector


@converts("Identity")
def identity(node: Node, x: Any, *sources: Optional) -> list[Any]:
    """An export from oploom notes on such a node where the gradient is not that of the ops before it."""
    if (note := node.step.note) is None:
        if sources:
            raise TypeError("it has too many inputs")
        return [x]
    found = [source for source in sources if source is not None]
    if note.refusal is None and note.padding is None:
        return [ol.stop_gradient(x)]
    if note.refusal is None and found:
        padding = (found[0] == note.padding)[(..., *[None] * (x.ndim - found[0].ndim))]
        return [xp.where(padding, ol.stop_gradient(x), x)]
    if len(found) < len(sources):  # It could then be any of the model's inputs and weights.
        found = [ol.Var(node.scope.shared.main, name) for name in node.scope.shared.main.args]
    reason = note.refusal or f"the indices that the note on {node.step} names are gone; export the model again"
    return [ol.op("core.unknown_gradient")(x, found, reason=reason)]


@converts("Shape")
def shape_of(node: Node, x: ol.Var) -> ol.Var:
    if node.scope.block is node.scope.shared.main:  # what holds in a branch need not hold outside it
        node.scope.folder.arithmetic.sizes.update(map(repr, x.shape))
    return vector(x.shape[node.attrs.get("start", 0) : node.attrs.get("end")])


@converts("Size")
def size_of(node: Node, x: ol.Var) -> ol.Var:
    return xp.asarray(x.size)


@converts("Reshape")
def reshape(node: Node, x: ol.Var, shape: ol.Var) -> ol.Var:
    sizes, copies = node.elements(shape), not node.attrs.get("allowzero")
    sizes = [x.shape[axis] if copies and dims.same(size, 0) else size for axis, size in enumerate(sizes)]
    unknown = [axis for axis, size in enumerate(sizes) if isinstance(size, Runtime) or dims.same(size, -1)]
    if len(unknown) == 1:
        sizes[unknown[0]] = _quotient(x.shape, [size for axis, size in enumerate(sizes) if axis != unknown[0]])
    elif unknown:
        if not any(isinstance(size, Runtime) for size in sizes):
            raise ValueError("a shape can hold only one -1")
        own = vector([*x.shape, *[0] * len(sizes)][: len(sizes)])
        given = xp.where(shape == 0, own, shape) if copies else shape
        resolved = xp.where(given == -1, x.size // xp.maximum(abs(xp.prod(given)), 1), given)
        for axis in unknown:
            sizes[axis] = node.size(resolved[axis])
    return xp.reshape(x, sizes)


def _quotient(whole: dims.Shape, known: list[Dim]) -> Dim:
    """Equal factors are cancelled first, which keeps the result simple, and right even if one of them is 0."""
    left = list(whole)
    for size in list(known):
        if (match := next((i for i, other in enumerate(left) if dims.same(size, other)), None)) is not None:
            del left[match], known[next(i for i, other in enumerate(known) if other is size)]
    if dims.same(dims.size(known), 0):
        raise ValueError("the -1 in a shape that holds a 0 could be any size")
    return dims.size(left) // dims.size(known)


@converts("Flatten")
def flatten(node: Node, x: ol.Var) -> ol.Var:
    axis = x.ndim if node.attrs["axis"] == x.ndim else one_axis(node.attrs["axis"], x.ndim)
    return xp.reshape(x, (dims.size(x.shape[:axis]), dims.size(x.shape[axis:])))


@converts("Squeeze")
def squeeze(node: Node, x: ol.Var, axes: Optional = None) -> ol.Var:
    """A rank cannot vary. So with no axes listed, each dynamic axis is assumed to stay, or else to be 1."""
    if listed := node.ints("axes", axes):
        return xp.squeeze(x, listed)
    kept, spare, staying, going = list[Dim](), list[int](), list[Assumption](), list[Assumption]()
    for size in x.shape:
        if isinstance(size, int):
            kept += [size] * (size != 1)
            continue
        stays, assumption = node.assume(differ(size, 1), not _is_at_most_one(size))
        (staying if stays else going).append(assumption)
        spare += [len(kept)] * stays
        kept += [size] * stays
    for assumption in going:
        x = require(x, holds=assumption.holds, reason=assumption.reason)
    node.scope.shared.assumptions.make(node.step, staying, spare)
    return xp.reshape(x, kept)


def _is_at_most_one(size: Dim) -> bool:
    return dims.same(dims.minimum(size, 1), size)


@converts("Unsqueeze")
def unsqueeze(node: Node, x: ol.Var, axes: Optional = None) -> ol.Var:
    return xp.expand_dims(x, node.ints("axes", axes) or [])


@converts("Transpose")
def transpose(node: Node, x: ol.Var) -> ol.Var:
    return xp.permute_dims(x, node.attrs.get("perm", range(x.ndim)[::-1]))


@converts("Concat")
def concat(node: Node, *xs: ol.Var) -> ol.Var:
    filled = [x for x in xs if not dims.same(x.size, 0)] or xs  # exporters give an empty part any shape
    return filled[0] if len(filled) == 1 else xp.concat(filled, axis=node.attrs["axis"])


def parts(x: ol.Var, axis: int, sizes: list[Dim]) -> list[ol.Var]:
    if all(isinstance(size, int) for size in sizes):
        return list(ol.op("math.split")(x, sizes=tuple(sizes), axis=axis))
    starts = itertools.accumulate(sizes, initial=0)
    return [part(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@converts("Split")
def split(node: Node, x: ol.Var, given: Optional = None) -> list[ol.Var]:
    axis, count = one_axis(node.attrs["axis"], x.ndim), node.output_count
    if sizes := node.attrs.get("split") if given is None else node.sizes(given):
        return parts(x, axis, sizes)
    each = (x.shape[axis] + (count - 1) * (node.opset >= 18)) // count
    return parts(x, axis, [each] * (count - 1) + [x.shape[axis] - each * (count - 1) if node.opset >= 18 else each])


@converts("Expand")
def expand(node: Node, x: ol.Var, shape: ol.Var) -> ol.Var:
    return xp.broadcast_to(x, dims.broadcast_shapes(x.shape, node.sizes(shape)))


@converts("Tile")
def tile(node: Node, x: ol.Var, repeats: ol.Var) -> ol.Var:
    return xp.tile(x, node.sizes(repeats))


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: ol.Var) -> ol.Var:
    return xp.full(node.sizes(shape), np.reshape(node.attrs.get("value", np.float32(0)), ()))


@converts("Range")
def arange(node: Node, *bounds: ol.Var) -> ol.Var:
    dtype = bounds[0].dtype
    start, limit, delta = (floats(scalar(x)) if is_float(dtype) else scalar(x) for x in bounds)
    count = xp.ceil((limit - start) / delta) if is_float(dtype) else -((start - limit) // delta)
    return xp.astype(start + xp.arange(node.size(xp.maximum(count, 0)), dtype=delta.dtype) * delta, dtype)


@converts("EyeLike")
def eye_like(node: Node, x: ol.Var) -> ol.Var:
    rows, columns = x.shape
    return xp.eye(rows, columns, k=node.attrs["k"], dtype=dtype_or(node, "dtype", x.dtype))


@converts("Trilu")
def trilu(node: Node, x: ol.Var, k: Optional = None) -> ol.Var:
    diagonal = xp.arange(x.shape[-1]) - along(xp.arange(x.shape[-2]), 0, 2)
    edge = 0 if k is None else scalar(k)
    return xp.where(diagonal >= edge if node.attrs["upper"] else diagonal <= edge, x, x.dtype.type(0))


@converts("DepthToSpace")
def depth_to_space(node: Node, x: ol.Var) -> ol.Var:
    (n, channels, height, width), k = x.shape, node.attrs["blocksize"]
    c = channels // k**2
    depth, order = (
        ((c, k, k), (0, 1, 4, 2, 5, 3)) if node.attrs.get("mode") == "CRD" else ((k, k, c), (0, 3, 4, 1, 5, 2))
    )
    return xp.reshape(xp.permute_dims(xp.reshape(x, (n, *depth, height, width)), order), (n, c, height * k, width * k))


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: ol.Var) -> ol.Var:
    (n, c, height, width), k = x.shape, node.attrs["blocksize"]
    blocks = xp.reshape(x, (n, c, height // k, k, width // k, k))
    order = (0, 1, 3, 5, 2, 4) if node.attrs.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return xp.reshape(xp.permute_dims(blocks, order), (n, c * k * k, height // k, width // k))
