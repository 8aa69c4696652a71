"""Turning a Python function into a program with named inputs, outputs and state."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _seed, _tracing
from ._errors import OploomError, check_name
from ._isolation import isolated
from ._program import ProgramDesc
from ._spec import Spec, as_array
from ._var import Operand, Var

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import ArrayLike


@isolated
def trace(function: Callable[..., Any], /, **inputs: Any) -> ProgramDesc:
    """Call `function` with a variable for each named input, and record the ops that it uses as a program.

    Each input is a `Spec`, text such as `"float32[batch,64]"`, or an example array. The function returns a dict of
    named outputs. One value is named `out`, and those of a tuple `out0`, `out1` and so on.
    """
    try:
        inspect.signature(function).bind(**inputs)
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        raise OploomError(f"cannot trace {name} with the inputs ({', '.join(inputs)}): {error}") from None
    program = ProgramDesc()
    with _tracing.Trace(program.block, program=program) as current:
        returned = function(**{name: program.add_input(name, spec) for name, spec in inputs.items()})
        if isinstance(returned, tuple | list):
            returned = {f"out{index}": value for index, value in enumerate(returned)}
        elif not isinstance(returned, Mapping):
            returned = {} if returned is None else {"out": returned}
        for name, value in returned.items():
            if not isinstance(name, str) or isinstance(value, Mapping | tuple | list):
                raise OploomError(f"a model's outputs are arrays with text names, but {name!r} holds {value!r}")
            check_name(name)
            program.outputs[name] = current.lift(value).name
    return program


def parameter(name: str, init: ArrayLike | Callable[[Generator], ArrayLike], *, trainable: bool = True) -> Var:
    """Declare state, inside `trace`. Declaring a name again shares the variable.

    `init` is its initial value, or a function that draws that from a NumPy Generator, which depends on the name and on
    `seed` alone.
    """
    current = root = _tracing.current()
    while root is not None and root.parent is not None:
        root = root.parent
    if current is None or root is None or root.program is None:
        raise OploomError(
            f"the parameter {name!r} needs a program to belong to: declare it in a function given to `trace`. "
            "In an op, or under `jit` and `grad` alone, pass it in as an argument."
        )
    if callable(init):
        init = init(_seed.generator(name))
    if isinstance(init, Var):
        raise OploomError(f"the initial value of {name!r} must be a NumPy array, not a traced variable")
    program = root.program
    if name not in program.state:
        program.add_state(name, init, trainable=trainable)
    elif (spec := Spec.of(as_array(init))) != program.block.spec(name):
        raise OploomError(f"the parameter {name!r} is already declared as {program.block.spec(name)}, not {spec}")
    return current.lift(Var(program.block, name))


def current_program() -> ProgramDesc:
    """The program that `trace` or `program.edit()` is adding to, with the state and the updates declared so far."""
    if (current := _tracing.current()) is None or current.program is None:
        raise OploomError("this works only in the main block of a program, inside `trace` or `program.edit()`")
    return current.program


def update(var: Var, value: Operand) -> None:
    """Declare that a run replaces the state `var` with `value`. Every read in that run still sees the old value."""
    current = _tracing.active("update")
    if current.program is None:
        raise OploomError("state can be updated only in the main block of a program made by `trace`")
    if not isinstance(var, Var):
        raise OploomError(f"update takes the variable that `parameter` returned, got {type(var).__name__}")
    var, new = current.lift_operands([var, value])
    current.program._check_update(var.name, new.spec)
    if var.name in current.program.updates:
        raise OploomError(f"{var.name!r} is already updated. Combine the changes into one value.")
    current.program.updates[var.name] = new.name
