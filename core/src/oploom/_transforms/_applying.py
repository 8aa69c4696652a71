"""A model as a function of its weights, for `jit`, `grad` and `vmap`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._base import OploomError, isolated, listed
from .._ir import MODE
from .._tracing import SEED, STEP, ProgramDesc, Trace, Var, call, current_trace, is_weak
from .._types import Array, Spec, as_array
from ..tree import Structure, flatten, unflatten
from ._jit import jit


def init(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[dict[str, Array], dict[str, Array]]:
    """Copies of a model's trainable parameters, and of its other state, by name.

    The model is a program, or a function that declares parameters, which is given these example arguments.
    """
    program = model if isinstance(model, ProgramDesc) else _traced(model, args, kwargs)[0]
    state = {name: np.array(value) for name, value in program.state.items() if name not in (SEED, STEP)}
    return {name: state.pop(name) for name in program.parameters}, state


def apply(
    model: Callable[..., Any], state: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> tuple[Any, dict[str, Any]]:
    """Call a model with this state in the place of its own. Returns its result, and the state that it would update.

    A function must be given all that it declares. A program keeps its own values for what it is not given.
    """
    if not isinstance(state, Mapping):
        raise OploomError(f"apply takes a model and then its state by name, as from `init`; got {type(state).__name__}")
    if current_trace() is None:
        return jit(lambda state: apply(model, state, *args, **kwargs), "numpy")(dict(state))  # type: ignore[no-any-return]
    if isinstance(model, ProgramDesc):
        return call(model, args, kwargs, state)
    program, inputs, structure = _traced(model, args, kwargs)
    if missing := [name for name in program.state if name not in state and name not in (SEED, STEP)]:
        raise OploomError(f"the state lacks {listed(missing)}; `init` gives two dicts, and the model needs both")
    outputs, updates = call(program, (), inputs, state)
    return unflatten(structure, outputs.values()), updates


def _is_array(value: Any) -> bool:
    """Numbers, dtypes and the like are the model's settings."""
    return isinstance(value, Var) or (hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic))


@isolated
def _traced(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[ProgramDesc, dict[str, Any], Structure]:
    """The function as a program, what each of its inputs is given, and how its outputs nest."""
    try:
        bound = inspect.signature(model).bind(*args, **kwargs)
    except TypeError as error:
        raise OploomError(
            f"cannot call {getattr(model, '__name__', 'the model')} with these arguments: {error}"
        ) from None
    program, inputs = ProgramDesc(), dict[str, Any]()

    def declared(name: str, value: Any) -> Any:
        inputs[name] = value if isinstance(value, Var) else as_array(value)
        var = program.add_input(name, Spec.of(inputs[name]))
        return value if type(value) is bool else Var(var.block, name, weak=is_weak(value))

    bound.apply_defaults()
    with Trace(program.block, program=program) as trace:
        for name, value in bound.arguments.items():
            leaves, nesting = flatten(value)
            if name == MODE and value is not None:  # Layers look for the input of that name.
                bound.arguments[name] = declared(name, value)
            else:
                inner = (declared(f"{name}@{place}", x) if _is_array(x) else x for place, x in enumerate(leaves))
                bound.arguments[name] = unflatten(nesting, inner)
        results, structure = flatten(model(*bound.args, **bound.kwargs))
        program.outputs = {str(place): trace.result(result).name for place, result in enumerate(results)}
    return program, inputs, structure
