"""Gradients of Python functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._autodiff import append_backward
from .._base import OploomError, picklable
from .._ops import identity, zeros_like
from .._runtime import Device
from .._tracing import Trace, Var, active_trace
from .._types import is_float, is_inexact
from ..tree import flatten, unflatten
from ._jit import jit


@picklable
def value_and_grad(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    device: str | Device | None = None,
    *,
    has_aux: bool = False,
) -> Callable[..., tuple[Any, Any]]:
    """A compiled function that returns `function`'s scalar result and its gradient for the arguments in `argnums`.

    Each gradient is nested as its argument is. With `has_aux`, `function` returns `(scalar, anything)`, and that
    pair takes the value's place.
    """
    return jit(_differentiated(function, argnums, has_aux), device)


@picklable
def grad(
    function: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    device: str | Device | None = None,
    *,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """As `value_and_grad`, but returning the gradient alone, or `(gradient, anything)` with `has_aux`."""
    differentiated = _differentiated(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = differentiated(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return jit(gradient, device)


def _differentiated(function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool) -> Callable[..., Any]:
    if not all(isinstance(position, int) for position in (argnums if isinstance(argnums, Sequence) else [argnums])):
        raise OploomError(f"argnums is a position or a list of them, got {argnums!r}")
    if not callable(function):
        raise OploomError(f"expected a function, got {type(function).__name__}")

    @functools.wraps(function, updated=())
    def differentiated(*given: Any, **kwargs: Any) -> tuple[Any, Any]:
        trace = active_trace("grad")
        args, inputs = with_own_variables(given, argnums)
        leaves, structure = flatten(inputs)
        value = function(*args, **kwargs)
        if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
            raise OploomError(f"with has_aux the function must return (scalar, anything), got {value!r}")
        grads = append_backward(_scalar(trace, value[0] if has_aux else value), leaves)
        return value, unflatten(structure, (grads[v.name] if v.name in grads else zeros_like(v) for v in leaves))

    return differentiated


def with_own_variables(given: Sequence[Any], argnums: int | Sequence[int]) -> tuple[list[Any], Any]:
    """All the arguments, and those in `argnums`.

    These get fresh names, so that other uses of the same variables, by a closure say, stay out of this gradient.
    """
    args, positions = list(given), [argnums] if isinstance(argnums, int) else argnums
    if any(not -len(args) <= position < len(args) for position in positions):
        raise OploomError(f"argnums={argnums}, but the call has {len(args)} positional argument(s)")
    for position in {position % len(args) for position in positions}:
        args[position] = _renamed(active_trace("grad"), args[position], position)
    return args, args[argnums] if isinstance(argnums, int) else tuple(args[position] for position in positions)


def _renamed(trace: Trace, tree: Any, position: int) -> Any:
    leaves, structure = flatten(tree)
    renamed = []
    for var in map(trace.lift, leaves):
        if not is_inexact(var):
            raise OploomError(f"gradients need floating-point arguments, but argument {position} holds {var.spec}")
        renamed.append(Var(trace.block, identity(var).name, weak=var.weak))
    return unflatten(structure, renamed)


def _scalar(trace: Trace, value: Any) -> Var:
    var = None if value is None or isinstance(value, tuple | list | dict) else trace.lift(value)
    if var is None or var.ndim or not is_float(var):
        raise OploomError(
            f"a gradient needs a function that returns one real floating-point scalar, got "
            f"{type(value).__name__ if var is None else var.spec}. Sum or average the result, or pass has_aux=True."
        )
    return var
