"""Whole Jacobians and Hessians: a batch of gradients, one for each element of the result."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._base import OploomError, picklable
from .._batching import Batch
from .._ops import identity, op
from .._plugins import namespace
from .._runtime import Device
from .._tracing import Var, inline, trace_block
from .._types import Dim, _shapes, is_float
from ..tree import flatten, unflatten
from ._grad import with_own_variables
from ._jit import jit
from ._products import pulled_back


@picklable
def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, device: str | Device | None = None
) -> Callable[..., Any]:
    """A compiled function that gives the derivative of each result for each argument in `argnums`.

    Each has the result's axes and then the argument's. They are nested as the results are, and inside that as the
    arguments are. It costs a backward pass for each element of the results, all in one batch.
    """
    if not callable(function):
        raise OploomError(f"expected a function, got {type(function).__name__}")

    @functools.wraps(function, updated=())
    def derivatives(*given: Any, **kwargs: Any) -> Any:
        xp, (args, inputs) = namespace(), with_own_variables(given, argnums)
        (leaves, structure), returned = flatten(inputs), None

        def traced() -> list[Any]:
            nonlocal returned
            returned = function(*args, **kwargs)
            return flatten(returned)[0]

        forward, captured = trace_block(traced, [])
        specs = list(map(forward.spec, forward.results))
        if not specs or not all(map(is_float, specs)):
            raise OploomError(f"a Jacobian needs real floating-point results, got {specs}")

        def backward(*seeds: Var) -> list[Var]:
            own = {var.name: identity(var) for var in [*captured, *leaves]}
            outputs = inline(forward, [own[var.name] for var in captured])
            return pulled_back(outputs, [own[leaf.name] for leaf in leaves], seeds)

        block, shared = trace_block(backward, specs)
        sizes = [_shapes.size(spec.shape) for spec in specs]
        *starts, total = itertools.accumulate(sizes, initial=0)
        basis = [
            xp.reshape(
                xp.astype(xp.arange(total)[:, None] == xp.arange(size) + start, spec.dtype), (total, *spec.shape)
            )
            for spec, size, start in zip(specs, sizes, starts, strict=True)
        ]
        flags = [True] * len(basis) + [False] * len(shared)
        rows = Batch(total).apply(block, basis + shared, flags, [True] * len(leaves))
        parts = (
            unflatten(structure, (xp.reshape(_rows(x, start, size), spec.shape + x.shape[1:]) for x in rows))
            for spec, size, start in zip(specs, sizes, starts, strict=True)
        )
        return unflatten(flatten(returned)[1], parts)

    return jit(derivatives, device)


@picklable
def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, device: str | Device | None = None
) -> Callable[..., Any]:
    """The `jacobian` of the `jacobian`."""
    return jacobian(jacobian(function, argnums), argnums, device)


def _rows(x: Var, start: Dim, count: Dim) -> Var:
    """Unlike `x[a:b]` it does not clamp, so symbolic sizes stay as they are."""
    starts, sizes = (start, *[0] * (x.ndim - 1)), (count, *x.shape[1:])
    return op("math.slice")(x, starts=starts, sizes=sizes, steps=(1,) * x.ndim)  # type: ignore[no-any-return]
