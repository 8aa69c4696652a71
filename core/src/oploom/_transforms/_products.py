"""Products of a vector with a function's Jacobian or Hessian.

Each returns a compiled function that takes the function's own arguments and then the vector, as `hvp(f)(x, v)`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._autodiff import append_backward
from .._base import OploomError, picklable
from .._ops import identity, zeros_like
from .._plugins import namespace
from .._runtime import Device
from .._tracing import Var, active_trace
from .._types import Spec, is_inexact
from ..tree import flatten, leaves_like, unflatten
from ._grad import grad, with_own_variables
from ._jit import jit


@picklable
def vjp(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, device: str | Device | None = None
) -> Callable[..., tuple[Any, Any]]:
    """Reverse mode: `(value, gradient)`, given a last argument that weights the value and is nested as it is."""

    def product(*given: Any, **kwargs: Any) -> tuple[Any, Any]:
        args, inputs = with_own_variables(_without_vector(given), argnums)
        value = function(*args, **kwargs)
        leaves, structure = flatten(inputs)
        weights = leaves_like(given[-1], value, "the cotangent")
        return value, unflatten(structure, pulled_back(flatten(value)[0], leaves, weights))

    return jit(_named(product, function), device)


@picklable
def jvp(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, device: str | Device | None = None
) -> Callable[..., tuple[Any, Any]]:
    """Forward mode: `(value, its derivative)` along a last argument, which is nested as the arguments in `argnums`."""

    def product(*given: Any, **kwargs: Any) -> tuple[Any, Any]:
        args, inputs = with_own_variables(_without_vector(given), argnums)
        value = function(*args, **kwargs)
        outputs, structure = flatten(value)
        # A gradient is linear in its seed, so its own gradient for that seed is the forward derivative.
        seeds = [identity(zeros_like(output)) for output in outputs]
        gradients = pulled_back(outputs, flatten(inputs)[0], seeds)
        return value, unflatten(structure, pulled_back(gradients, seeds, leaves_like(given[-1], inputs, "the tangent")))

    return jit(_named(product, function), device)


@picklable
def hvp(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, device: str | Device | None = None
) -> Callable[..., Any]:
    """The Hessian of a scalar function times a last argument, which is nested as the arguments in `argnums`."""
    second = vjp(grad(function, argnums), argnums)
    return jit(_named(lambda *args, **kwargs: second(*args, **kwargs)[1], function), device)


def _named(product: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    functools.update_wrapper(product, function, ["__name__", "__module__"], ())
    del product.__wrapped__  # type: ignore[attr-defined]  # its signature is not the function's
    return product


def _without_vector(given: Sequence[Any]) -> Sequence[Any]:
    if len(given) < 2:
        raise OploomError("pass the function's arguments, and then the vector to multiply by")
    return given[:-1]


def pulled_back(outputs: Sequence[Any], inputs: Sequence[Var], seeds: Sequence[Any]) -> list[Var]:
    """Values that are not floating-point have no derivative: they are skipped as outputs, and give zeros as inputs."""
    lift, pairs = active_trace("a Jacobian product").lift, []
    for output, seed in zip(map(lift, outputs), map(lift, seeds), strict=True):
        if is_inexact(output):
            try:
                output.spec.unify(Spec(seed.shape, output.dtype))
            except ValueError:
                raise OploomError(f"the vector to multiply by must be {output.spec}, got {seed.spec}") from None
            pairs.append((output, seed if seed.dtype == output.dtype else namespace().astype(seed, output.dtype)))
    wanted = [var for var in inputs if is_inexact(var)]
    grads = append_backward([o for o, _ in pairs], wanted, seeds=[s for _, s in pairs]) if pairs else {}
    return [grads[var.name] if var.name in grads else zeros_like(var) for var in inputs]
