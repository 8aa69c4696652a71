"""Finding the scores that a loss needs in an inference model's output, and the axis that holds their classes."""

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import log_softmax, softmax

_REARRANGING = ("core.identity", "math.reshape", "math.permute_dims", "math.astype")
_SAMPLE = 8


def _ending(prediction: ol.Var, activation: str) -> list[ol.OpDesc]:
    """That activation and the ops that rearrange its result into the prediction, or else nothing."""
    makers = {name: op for op in prediction.block.ops for name in op.output_vars}
    ops, op = list[ol.OpDesc](), makers.get(prediction.name)
    while op is not None and op.type in _REARRANGING:
        ops.insert(0, op)
        op = makers.get(op.input_vars[0])
    return [op, *ops] if op is not None and op.type == activation else []


def as_logits(prediction: ol.Var, activation: str) -> ol.Var:
    """What a loss on logits needs: an inference model often ends in the very activation that the loss applies."""
    if not (ops := _ending(prediction, activation)):
        return prediction
    logits = ol.Var(prediction.block, ops[0].input_vars[0])
    logits = log_softmax(logits, **ops[0].attrs) if activation == softmax.type else logits
    for op in ops[1:]:
        logits = ol.op(op.type)(logits, **op.attrs)
    return logits


def without_unit_axes(prediction: ol.Var, target: ol.Array, of_classes: bool) -> ol.Var:
    """A model that ends in a global pool gives `[batch, n, 1, 1]`, for targets of `[batch]` or `[batch, n]`."""
    sizes = [size for size in prediction.shape[1:] if not ol.dims.same(size, 1)] or [1]
    if prediction.ndim < 3 or target.ndim > 2 or len(sizes) > 1 or not isinstance(sizes[0], int):
        return prediction
    if of_classes and target.shape[1:] > (1,) and _share_normalised(target, -1) < 0.5:
        return prediction  # a label for each of n positions, which have one score each
    return xp.reshape(prediction, (prediction.shape[0], *sizes))


def class_axis(prediction: ol.Var, target: ol.Array) -> int:
    """That of a final softmax. With none it is the last, unless the target fits `[batch, classes, ...]` better."""
    last, shape = prediction.ndim - 1, prediction.shape
    if axis := _softmax_axis(prediction):
        return axis
    if last < 2 or not isinstance(shape[1], int) or shape[1] == 1:
        return last
    if target.ndim == prediction.ndim:
        return 1 if target.shape[1] == 1 or _share_normalised(target, 1) > _share_normalised(target, last) else last

    def fits(axis: int) -> bool:
        others = zip((*shape[1:axis], *shape[axis + 1 :]), target.shape[1:], strict=True)
        return isinstance(shape[axis], int) and all(not isinstance(size, int) or size == n for size, n in others)

    return 1 if target.ndim == last and fits(1) and not fits(last) else last


def _softmax_axis(prediction: ol.Var) -> int | None:
    if not (ops := _ending(prediction, softmax.type)) or any(op.type == "math.reshape" for op in ops):
        return None
    axis: int = ops[0].attrs["axis"] % prediction.ndim
    for op in ops:
        axis = op.attrs["axes"].index(axis) if op.type == "math.permute_dims" else axis
    return axis


def _share_normalised(target: ol.Array, axis: int) -> float:
    """How many of the first examples' rows along that axis sum to 1, as probabilities do."""
    near = abs(target[:_SAMPLE].sum(axis, dtype=np.float64) - 1) < 0.01
    return int(near.sum()) / max(near.size, 1)
