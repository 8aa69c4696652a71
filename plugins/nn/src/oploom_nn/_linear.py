"""Affine maps and table lookups."""

import oploom as ol
import oploom_math as xp

from ._common import draw, fitted, strict_index


@ol.composite(
    samples=lambda rng: [tuple(draw(rng, (2, 3, 5), (5, 19), 19)), tuple(draw(rng, 5, (5, 2)))],
    reference=lambda x, weight, bias=0: (x[..., None] * weight).sum(-2) + bias,
)
def linear(x: ol.Var, weight: ol.Var, bias: ol.Var | None = None) -> ol.Var:
    """`x @ weight + bias`, with a weight of shape `[inputs, outputs]`."""
    if weight.ndim != 2:
        raise ValueError("the weight must be a matrix, [inputs, outputs]")
    out = x @ weight
    return out if bias is None else out + fitted(bias, out, "the bias")


@ol.composite(
    samples=lambda rng: [(rng.integers(0, 5, (2, 4)), rng.normal(size=(5, 9)))],
    reference=lambda indices, weight, padding_index=None: weight[indices],
)
def embedding(indices: ol.Index[ol.Var], weight: ol.Var, *, padding_index: int | None = None) -> ol.Var:
    """The rows of `weight` at `indices`. The row at `padding_index` gets no gradient."""
    rows = xp.take(weight, strict_index(indices, "indices"), axis=0)
    if padding_index is None:
        return rows
    if ol.dims.is_known(count := weight.shape[0]) and not -count <= padding_index < count:
        raise ValueError(f"the padding index {padding_index} is out of range for {count} rows")
    padding = xp.astype(indices, xp.int64) == (padding_index if padding_index >= 0 else count + padding_index)
    return xp.where(padding[(..., *[None] * (weight.ndim - 1))], ol.stop_gradient(rows), rows)
