"""Mapping a function over an axis."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base import OploomError, picklable
from .._batching import Batch
from .._plugins import namespace
from .._runtime import Device
from .._tracing import Var, active_trace, trace_block
from .._types import Spec, _shapes
from ..tree import flatten, unflatten
from ._jit import jit


@picklable
def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, device: str | Device | None = None
) -> Callable[..., Any]:
    """A compiled function that applies `function` to each slice along an axis of its arguments, all at once.

    `in_axes` has an axis for each positional argument, or None for one that every example is given whole. `out_axes`
    says where the examples go in each result. Either may be nested as the values are, or stop short and hold for all
    that lies below. Keyword arguments are mapped along axis 0. A draw with no key differs from example to example.
    """
    if not callable(function):
        raise OploomError(f"expected a function, got {type(function).__name__}")

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        xp, lift = namespace(), active_trace("vmap").lift
        leaves, structure = flatten((args, kwargs))
        axes = _for_each_leaf(in_axes, args, "in_axes") + [0] * len(flatten(kwargs)[0])
        xs = {
            i: xp.moveaxis(x, _checked(axes[i], x.ndim, "in_axes", x.spec), 0) for i, x in _mapped(leaves, axes, lift)
        }
        if not xs:
            raise OploomError("vmap needs an array to map over, but in_axes is None for every one")
        try:
            size = functools.reduce(_shapes.unify, (x.shape[0] for x in xs.values()))
        except ValueError:
            sizes = ", ".join(f"{x.shape[0]} in {lift(leaves[i]).spec}" for i, x in xs.items())
            raise OploomError(f"the axes that vmap maps over must have one size, got {sizes}") from None
        returned = None

        def one(*parts: Var) -> list[Any]:
            nonlocal returned
            own = dict(zip(xs, parts, strict=True))
            given, named = unflatten(structure, (own.get(i, leaf) for i, leaf in enumerate(leaves)))
            returned = function(*given, **named)
            return flatten(returned)[0]

        block, captured = trace_block(one, [Spec(x.shape[1:], x.dtype) for x in xs.values()], loop=True)
        varying = [*xs.values(), *(xp.arange(size) for _ in range(len(block.args) - len(xs) - len(captured)))]
        places, flags = _for_each_leaf(out_axes, returned, "out_axes"), [True] * len(varying) + [False] * len(captured)
        results = Batch(size).apply(block, varying + captured, flags, [place is not None for place in places])
        if any(
            p is None and x.ndim != block.spec(name).ndim
            for x, name, p in zip(results, block.results, places, strict=True)
        ):
            raise OploomError("out_axes is None for a result that differs from example to example")
        moved = (
            x if place is None else xp.moveaxis(x, 0, _checked(place, x.ndim, "out_axes", x.spec))
            for x, place in zip(results, places, strict=True)
        )
        return unflatten(flatten(returned)[1], moved)

    return jit(mapped, device)


def _mapped(leaves: Sequence[Any], axes: Sequence[int | None], lift: Callable[[Any], Var]) -> list[tuple[int, Var]]:
    return [(place, lift(leaf)) for place, leaf in enumerate(leaves) if axes[place] is not None]


def _checked(axis: int, ndim: int, what: str, spec: Spec) -> int:
    if not -ndim <= axis < ndim:
        raise OploomError(f"{what} has the axis {axis} for {spec}, which has no such axis")
    return axis


def _for_each_leaf(axes: Any, tree: Any, what: str) -> list[Any]:
    if axes is None or (hasattr(axes, "__index__") and not isinstance(axes, bool)):
        return [axes] * len(flatten(tree)[0])
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        pairs = [(axes[key], tree[key]) for key in tree]
    elif isinstance(axes, tuple | list) and isinstance(tree, tuple | list) and len(axes) == len(tree):
        pairs = list(zip(axes, tree, strict=True))
    else:
        raise OploomError(f"{what} must be an axis, None, or those nested as the values are; got {axes!r} for {tree!r}")
    return list(itertools.chain.from_iterable(_for_each_leaf(*pair, what) for pair in pairs))
