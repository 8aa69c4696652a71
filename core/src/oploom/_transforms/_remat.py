"""Trading time for memory in a gradient."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .._autodiff import marked
from .._base import OploomError, picklable
from .._tracing import Var, current_trace
from ..tree import flatten, unflatten

P = ParamSpec("P")
R = TypeVar("R")


@picklable
def remat(function: Callable[P, R]) -> Callable[P, R]:
    """The same function, but a gradient computes the values inside it again instead of keeping them.

    Only the arrays that it takes or closes over are kept. Its random draws are the same both times.
    """
    if not callable(function):
        raise OploomError(f"expected a function, got {type(function).__name__}")

    @functools.wraps(function, updated=())
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if (trace := current_trace()) is None:
            return function(*args, **kwargs)
        block, first = trace.block, len(trace.block.ops)
        leaves, structure = flatten(function(*args, **kwargs))
        own = [leaf.name if isinstance(leaf, Var) and leaf.block is block else "" for leaf in leaves]
        block.ops[first:], names = marked(block, block.ops[first:], dict.fromkeys(own))
        pairs = zip(leaves, own, strict=True)
        return unflatten(structure, [Var(block, names[n], weak=leaf.weak) if n in names else leaf for leaf, n in pairs])

    return recomputed
