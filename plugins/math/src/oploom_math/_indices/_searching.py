"""Finding elements."""

from typing import Any, Literal

import numpy as np

import oploom as ol
from oploom import dims

from .._base import operand, real, whole
from .._control import scan, while_loop
from .._elementwise import astype, isnan, minimum, where
from .._shapes import reshape, zeros
from ._gather import take
from ._sorting import sort


@ol.kernel(
    lambda mask, *, size: ol.Spec([size], np.int64),
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [(np.array([[False, True], [True, True]]), {"size": dims.data_size()})],
    reference=lambda mask, size: [np.array([i for i, flag in enumerate(mask.flat) if flag])],
)
def true_positions(mask: ol.Array, *, size: dims.Dim) -> ol.Array:
    """The flat indices of the true elements. Their number settles `size`."""
    return np.flatnonzero(mask).astype(np.int64, copy=False)


def nonzero(x: ol.Operand, /) -> tuple[ol.Var, ...]:
    """The indices of the elements that are not zero, one array for each axis. Their size depends on the data."""
    x = operand(x)
    if not x.ndim:
        raise ol.OploomError("nonzero needs an array of rank 1 or more")
    flat, indices = true_positions(astype(x, bool), size=dims.data_size()), []
    for size in reversed(x.shape[1:]):
        indices.append(flat % size)
        flat = flat // size
    return flat, *reversed(indices)


Side = Literal["left", "right"]


def _searched(x1: ol.Spec, x2: ol.Spec, sorter: ol.Spec | None, *, side: Side) -> ol.Spec:
    if x1.ndim != 1:
        raise ValueError("the sorted array must be a vector")
    if sorter is not None:
        ol.Spec.check_all([ol.Spec(x1.shape, sorter.dtype)], [sorter], "the sorter")
    return ol.Spec(x2.shape, np.int64)


def _sorts_before(a: ol.Var, b: ol.Var) -> ol.Var:
    return (a < b) | (isnan(b) & ~isnan(a))


@ol.composite(
    shape=_searched,
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [
        *((np.sort(whole(rng, 12)), whole(rng, (3, 9)), {"side": side}) for side in ("left", "right")),
        (np.array([2, np.nan, 1]), np.array([np.nan, 1.5, 9]), np.array([2, 0, 1])),
        (real(rng, 0), real(rng, 2)),
    ],
    reference=lambda x1, x2, sorter=None, side="left": np.searchsorted(x1, x2, side, sorter),
)
def searchsorted(x1: ol.Var, x2: ol.Var, sorter: ol.Var | None = None, *, side: Side = "left") -> ol.Var:
    """Where each of `x2` would go in the sorted vector `x1`, before or after its equals."""
    line, size = x1 if sorter is None else take(x1, sorter), x1.shape[0]

    def refine(passed: ol.Var, stride: ol.Var) -> tuple[ol.Var, None]:
        probe = take(line, minimum(passed + stride, size) - 1)
        beyond = _sorts_before(probe, x2) if side == "left" else ~_sorts_before(x2, probe)
        return where(beyond, minimum(passed + stride, size), passed), None

    def halve(state: tuple[ol.Var, ol.Var]) -> tuple[ol.Var, ol.Var]:
        passed, in_doubt = state
        return refine(passed, (in_doubt + 1) // 2)[0], in_doubt // 2

    start = zeros(x2.shape, dtype=np.int64)
    if not isinstance(size, int):
        return while_loop(lambda state: state[1] > 0, halve, (start, size))[0]  # type: ignore[no-any-return]
    return scan(refine, start, 2 ** np.arange(size.bit_length())[::-1])[0] if size else start


@ol.composite(
    grad=ol.EmptyGradOpMaker,
    samples=lambda rng: [(whole(rng, (3, 9)), whole(rng, (2, 4)), {"invert": flag}) for flag in (False, True)],
    reference=np.isin,
)
def isin(x1: ol.Var, x2: ol.Var, *, invert: bool = False) -> Any:
    """Whether each element of `x1` is among those of `x2`."""
    line = sort(reshape(x2, -1))
    found = (searchsorted(line, x1, side="right") > searchsorted(line, x1)) & ~isnan(x1)
    return ~found if invert else found
