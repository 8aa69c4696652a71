"""A program: a main block, named inputs and outputs, and state with its declared updates."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _text, _tracing
from ._block import BlockDesc
from ._errors import OploomError, check_name, suggest
from ._initial_state import InitialState
from ._misspellings import slip_for
from ._reachable import Search, Watchable
from ._scope import Scope
from ._spec import Array, Spec, as_array
from ._trained import Run, trained_state
from ._var import Var

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class ProgramDesc(Watchable):
    """What an `Executor` runs and `save` writes. `trace` makes one from a Python function.

    The main block's arguments are the inputs and the state. `state` holds each persistable variable's initial value;
    what is assigned there is copied, and must have a name, shape and dtype that the program has declared.
    `outputs` maps public names to variables, and `updates` maps state to the variables that replace it after a run.
    `source` is for a format's `load` to keep what its `save` needs to write the original file back. Copies share
    it, and `.oploom` files do not store it.
    """

    def __init__(self) -> None:
        self.block = BlockDesc()
        self._state = InitialState()
        self.outputs: dict[str, str] = {}
        self.updates: dict[str, str] = {}
        self.source: object = None
        self._runs: dict[int, Run] = {}  # by the identity of the scope

    @property
    def state(self) -> dict[str, Array]:
        """The initial value of each persistable variable. Runs change a scope's values, never these."""
        return self._state

    @state.setter
    def state(self, values: Mapping[str, Array]) -> None:
        self._state.update(values)

    @property
    def inputs(self) -> dict[str, Spec]:
        """What must be fed."""
        return {name: self.block.spec(name) for name in self.block.args if name not in self.state}

    @property
    def parameters(self) -> list[str]:
        """The names of the state that training changes."""
        return [name for name in self.state if not self.block.vars[name].stop_gradient]

    def add_input(self, name: str, spec: Any) -> Var:
        """Declare an input, from a `Spec`, text such as `"float32[batch,64]"`, or an example array."""
        check_name(name)
        return Var(self.block, self.block.add_arg(Spec.of(spec), name))

    def add_state(self, name: str, init: ArrayLike, *, trainable: bool = True, reason: str = "") -> Var:
        """Declare a persistable variable. Only floating-point state can be trained.

        An importer gives the `reason` for `trainable`, which `oploom show --parameters` prints.
        """
        check_name(name)
        value = as_array(init)
        var = self.block.vars[self.block.add_arg(Spec.of(value), name)]
        var.persistable, var.stop_gradient = True, not trainable or value.dtype.kind != "f"
        var.reason = reason
        self._state._declare(name, value)
        return Var(self.block, name)

    def var(self, name: str) -> Var:
        """The output or variable of that name."""
        if name not in self.outputs and name not in self.block.vars:
            known = [*self.outputs, *(name for name in self.block.vars if not name.startswith("%"))]
            raise OploomError(f"the program has no output or variable {name!r}. {suggest(name, known)}")
        return Var(self.block, self.outputs.get(name, name))

    @contextlib.contextmanager
    def edit(self) -> Iterator[None]:
        """A context in which ops, `parameter` and `update` add to this program. If it fails, nothing is added."""
        block = self.block
        args, ops, variables = list(block.args), list(block.ops), dict(block.vars)
        extent = block._nested_ops, block._nesting
        state, outputs, updates = InitialState(self.state), dict(self.outputs), dict(self.updates)
        try:
            with _tracing.Trace(block, program=self):
                yield
        except BaseException:
            block.args, block.ops, block.vars = args, ops, variables
            block._nested_ops, block._nesting = extent
            self._state, self.outputs, self.updates = state, outputs, updates
            raise

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Var]:
        """Apply the program inside `trace`, to inputs in order or by name, and return its outputs by name.

        Its state and updates become the outer program's, under the same names. Under `jit` or `grad` alone, its
        state is constant.
        """
        from ._calling import call

        return call(self, inputs, named)

    def prefixed(self, prefix: str) -> ProgramDesc:
        """A copy with `prefix` before the name of its state, to keep that apart from another model's."""
        from ._calling import prefixed

        return prefixed(self, prefix)

    def clone(self) -> ProgramDesc:
        """A separate copy."""
        return self._with_block(self.block.clone(), self.outputs, self.updates)

    def with_state(self, state: Mapping[str, Any] | None = None) -> ProgramDesc:
        """A copy whose initial state has the values in `state`, such as an executor's scope.

        With none, it has those of the scope that this program has run in, if that holds other weights. If they have
        been trained elsewhere, that is an error.
        """
        if not isinstance(state, Mapping | None):
            raise OploomError(f"state must be a Scope, such as executor.scope, or a dict; got {type(state).__name__}")
        if state is None:
            state = trained_state(self.state, self.parameters, list(self._runs.values()))
        elif not isinstance(state, Scope):
            self._check_strays(state)
            state = {name: state[name] for name in self.state if name in state}
        program = self.clone()
        program._runs = {}
        program.state.update(self.state)
        program.state.update(state)
        return program

    def prune(self, outputs: Iterable[str] | None = None, *, updates: bool = True) -> ProgramDesc:
        """A copy that computes only the given outputs or variables, and the updates unless they are turned off.

        Inputs and state that it no longer needs are dropped.
        """
        names = self.outputs if outputs is None else [outputs] if isinstance(outputs, str) else outputs
        kept = {name: self.var(name).name for name in names}
        changes = self.updates if updates else {}
        block = self.block.prune([*kept.values(), *changes.values(), *changes])
        used = block.reads()
        unsized = block.symbols().difference(*(block.spec(name).symbols for name in block.args if name in used))
        for name in self.block.args:
            if name in used or unsized & block.spec(name).symbols:  # an input may be needed only for its size
                unsized -= block.spec(name).symbols
            else:
                del block.vars[name]
        block.args, block.results = [name for name in block.args if name in block.vars], []
        return self._with_block(block, kept, changes)

    def verify(self) -> None:
        """Raise unless the blocks, the state, the outputs and the updates all agree."""
        for name in [*self.block.args, *self.outputs]:
            check_name(name)
        self.block.verify()
        for name in self.outputs.values():
            self.block.spec(name)
        args = set(self.block.args)
        for name, var in self.block.vars.items():
            if var.persistable != (name in self.state) or (var.persistable and name not in args):
                raise OploomError(f"{name!r} must be a persistable argument exactly if it has an initial value")
        for name, value in self.state.items():
            if Spec.of(value) != self.block.spec(name):
                raise OploomError(f"the state {name!r} is {self.block.spec(name)}, but its value is {Spec.of(value)}")
        for name, new in self.updates.items():
            self._check_update(name, self.block.spec(new))

    def _watched(self, search: Search) -> None:
        for name in ("block", "_state", "outputs", "updates"):
            search.bind(self, name, functools.partial(getattr, self, name))

    def _note_run(self, scope: Scope) -> None:
        run = self._runs.get(id(scope))
        if run is None or run.scope() is not scope or len(run.initial) != len(self.state):
            live = {key: run for key, run in self._runs.items() if run.scope() is not None}
            self._runs = live | {id(scope): Run(weakref.ref(scope), dict(self.state))}

    def _check_strays(self, given: Mapping[str, Any]) -> None:
        """A dict may hold more than this program needs, but not in place of something that it does need."""
        strays = {name: np.shape(given[name]) for name in given if name not in self.state}
        lacking = {name: value.shape for name, value in self.state.items() if name not in given}
        if strays and self.state and len(strays) == len(given):
            first = next(iter(strays))
            raise OploomError(
                f"none of the values given is for the program's state: {first!r} is not. {suggest(str(first), lacking)}"
            )
        for name in () if isinstance(given, InitialState) else strays:
            alike = [other for other in self.parameters if lacking.get(other) == strays[name]]
            if alike := [near] if (near := slip_for(str(name), lacking)) else alike:
                raise OploomError(f"a value is given for {name!r}, which is no state. {suggest(str(name), alike)}")

    def _check_update(self, name: str, spec: Spec) -> None:
        if name not in self.state:
            raise OploomError(f"only state can be updated, and {name!r} is not declared with `parameter`")
        if spec != self.block.spec(name):
            raise OploomError(f"the state {name!r} is {self.block.spec(name)}, so it cannot be updated with {spec}")

    def __str__(self) -> str:
        return "\n".join(_text.program_lines(self))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {spec}" for name, spec in self.inputs.items())
        return f"<program ({inputs}) -> {list(self.outputs)}, with {len(self.parameters)} parameters>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs": {}}

    def _with_block(self, block: BlockDesc, outputs: dict[str, str], updates: dict[str, str]) -> ProgramDesc:
        program = ProgramDesc()
        program.block, program.outputs, program.updates = block, dict(outputs), dict(updates)
        program._state = InitialState({name: value for name, value in self.state.items() if name in block.vars})
        program.source, program._runs = self.source, self._runs
        return program
