"""Sums of products of any number of arrays, as a chain of `contract`s."""

import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import oploom as ol
from oploom import dims

from .._base import Rng, Sample, all_axes, as_size, common_dtype, one_axis, operand
from .._elementwise import astype, conjugated
from .._indices import gather
from .._reductions import sum
from .._shapes import arange, broadcast_to, moveaxis, permute_dims
from ._contract import contract

_ASSUMED_SIZE = 64  # of a symbolic axis, when choosing the order of the products


class _Term(NamedTuple):
    x: ol.Var
    labels: str


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the output, with `...` spelled out."""
    left, arrow, out = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, out]):
        raise ValueError(f"{subscripts!r} must have one term of letters for each of the {len(ranks)} operand(s)")
    extras = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, extra in zip(terms, extras, strict=True):
        if extra < 0 or (extra and "..." not in term):
            raise ValueError(
                f"the term {term!r} does not fit an operand of rank {extra + len(term.replace('...', ''))}"
            )
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)[: max(extras)]
    out = out if arrow else "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = [term.replace("...", spare[len(spare) - extra :]) for term, extra in zip(terms, extras, strict=True)]
    out = out.replace("...", spare)
    if len(set(out)) < len(out) or not set(out) <= set("".join(terms)):
        raise ValueError(f"each letter of the output in {subscripts!r} must occur there once, and in an operand")
    return terms, out


def _diagonals(x: ol.Var, labels: str) -> _Term:
    for label in dict.fromkeys(labels):
        if len(axes := [axis for axis, c in enumerate(labels) if c == label]) > 1:
            x = gather(moveaxis(x, axes, range(len(axes))), [arange(x.shape[axes[0]])] * len(axes))
            labels = label + labels.replace(label, "")
    return _Term(x, labels)


def _summed(term: _Term, keep: str) -> _Term:
    axes = tuple(axis for axis, c in enumerate(term.labels) if c not in keep)
    x = sum(term.x, axis=axes, dtype=term.x.dtype) if axes else term.x
    return _Term(x, "".join(c for c in term.labels if c in keep))


def _samples(rng: Rng) -> list[Sample]:
    cases: dict[str, list[Any]] = {
        "ij,jk,kl": [(2, 3), (3, 4), (4, 2)],
        "...ij,...j->i...": [(2, 1, 3, 4), (5, 4)],
        "iij,k->j": [(3, 3, 2), 4],
        "ij->ji": [(2, 3)],
    }
    return [([rng.normal(size=shape) for shape in shapes], {"subscripts": text}) for text, shapes in cases.items()]


@ol.composite(name="einsum", samples=_samples, reference=lambda xs, subscripts: np.einsum(subscripts, *xs))
def einsum_op(xs: Sequence[ol.Var], *, subscripts: str) -> ol.Var:
    """A sum of products in Einstein's notation. The pair with the smallest result is multiplied first."""
    labelled, out = _parsed(subscripts, [x.ndim for x in xs])
    sizes: dict[str, dims.Dim] = {}
    for label, size in zip("".join(labelled), (size for x in xs for size in x.shape), strict=True):
        (sizes[label],) = dims.broadcast_shapes([sizes.get(label, 1)], [size])
    dtype = common_dtype(*xs)
    terms = [
        _diagonals(broadcast_to(astype(x, dtype), [sizes[c] for c in labels]), labels)
        for x, labels in zip(xs, labelled, strict=True)
    ]

    def kept(pair: tuple[int, int]) -> str:
        needed = out + "".join(term.labels for i, term in enumerate(terms) if i not in pair)
        return "".join(c for c in dict.fromkeys(needed) if any(c in terms[i].labels for i in pair))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(_ASSUMED_SIZE if isinstance(sizes[c], dims.Symbol) else int(sizes[c]) for c in kept(pair))

    while len(terms) > 1:
        i, j = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        labels = kept(pair)
        a, b = _summed(terms[i], labels + terms[j].labels), _summed(terms[j], labels + terms[i].labels)
        terms[i] = _Term(contract(a.x, b.x, subscripts=f"{a.labels},{b.labels}->{labels}"), labels)
        del terms[j]
    last = _summed(terms[0], out)
    return permute_dims(last.x, [last.labels.index(c) for c in out])


def einsum(subscripts: str, /, *operands: ol.Operand) -> ol.Var:
    """A sum of products in Einstein's notation, as NumPy's: `einsum("bij,bjk->bik", a, b)`."""
    return einsum_op(list(map(operand, operands)), subscripts=subscripts)


def tensordot(x1: ol.Operand, x2: ol.Operand, /, *, axes: int | Sequence[Any] = 2) -> ol.Var:
    """Multiply and sum over the last `axes` of `x1` and the first of `x2`, or over two given lists of axes."""
    a, b = operand(x1), operand(x2)
    count = 0 if isinstance(axes, Sequence) else int(as_size(axes, "the number of axes"))
    given = axes if isinstance(axes, Sequence) else (range(-count, 0), range(count))
    first, second = all_axes(given[0], a.ndim), all_axes(given[1], b.ndim)
    if len(first) != len(second):
        raise ol.OploomError(f"tensordot needs as many axes of one operand as of the other, got {axes}")
    left, partner = string.ascii_letters[: a.ndim], dict(zip(second, first, strict=True))
    spare = iter(string.ascii_letters[a.ndim :])
    if a.ndim + b.ndim - len(first) > len(string.ascii_letters):
        raise ol.OploomError("tensordot takes at most 52 different axes; merge some with `reshape`")
    right = "".join(left[partner[axis]] if axis in partner else next(spare) for axis in range(b.ndim))
    out = "".join(c for c in left + right if (c in left) != (c in right))
    dtype = common_dtype(a, b)
    return contract(astype(a, dtype), astype(b, dtype), subscripts=f"{left},{right}->{out}")  # type: ignore[no-any-return]


@ol.composite(
    samples=lambda rng: [(rng.normal(size=(2, 5, 3)), rng.normal(size=(5, 1)), {"axis": -2})], reference=np.vecdot
)
def vecdot(x1: ol.Var, x2: ol.Var, *, axis: int = -1) -> ol.Var:
    """The dot products of the vectors along an axis, with the other axes broadcast. `x1` is conjugated."""
    a, b = (moveaxis(x, one_axis(axis, x.ndim), -1) for x in (x1, x2))
    products = conjugated(a) * b
    shape = (*products.shape[:-1], dims.unify(a.shape[-1], b.shape[-1], "the vectors' lengths"))
    return sum(broadcast_to(products, shape), axis=-1, dtype=products.dtype)
