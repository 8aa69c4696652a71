"""Declaring state, and its updates, in the program that is being traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._base import OploomError
from .._types import Spec, as_array
from . import _seed
from ._trace import active_trace, current_trace
from ._var import Operand, Var

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import ArrayLike


def parameter(name: str, init: ArrayLike | Callable[[Generator], ArrayLike], *, trainable: bool = True) -> Var:
    """Declare state, inside `trace`. Declaring a name again shares the variable.

    `init` is its initial value, or a function that draws that from a NumPy Generator, which depends on the name and on
    `seed` alone.
    """
    current = root = current_trace()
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
        program._declare_state(name, init, trainable)
    elif (spec := Spec.of(as_array(init))) != program.block.spec(name):
        raise OploomError(f"the parameter {name!r} is already declared as {program.block.spec(name)}, not {spec}")
    return current.lift(Var(program.block, name))


def update(var: Var, value: Operand) -> None:
    """Declare that a run replaces the state `var` with `value`. Every read in that run still sees the old value."""
    current = active_trace("update")
    if current.program is None:
        raise OploomError("state can be updated only in the main block of a program made by `trace`")
    if not isinstance(var, Var):
        raise OploomError(f"update takes the variable that `parameter` returned, got {type(var).__name__}")
    var, new = current.lift_operands([var, value])
    current.program._check_update(var.name, new.spec)
    if var.name in current.program.updates:
        raise OploomError(f"{var.name!r} is already updated. Combine the changes into one value.")
    current.program.updates[var.name] = new.name
