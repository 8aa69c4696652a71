"""Running programs: feeds in, fetches out, and state kept in a scope."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._base import OploomError
from .._ir import BlockDesc, OpDesc
from .._plugins import _selection
from .._scopes import Scope
from .._tracing import SEED, ProgramDesc, Var, as_seed, reseeded
from .._types import Array, Spec, as_array
from .._watching import Watch
from ._device import Device, get_device, make_planner
from ._feeds import bind_sizes, checked_feed
from ._plan_cache import PlanCache, Tally
from ._staging import Plan
from ._state import run_with_state


class _Step(NamedTuple):
    plan: Plan
    inputs: list[str]
    state: list[str]
    updated: dict[str, str]


_Stepper: TypeAlias = Callable[[Mapping[str, int]], _Step]


class _Plans:
    """Those of one program, for as long as its ops, and what its local ops close over, stay as they are."""

    def __init__(self, block: BlockDesc) -> None:
        self.steps: PlanCache[_Step] = PlanCache()
        self.steppers: PlanCache[_Stepper] = PlanCache()
        self._block, self.watch = block, Watch(block)
        self.tally = Tally("a program", watch=self.watch)

    def fit(self, block: BlockDesc) -> bool:
        return block is self._block and not self.watch.revision()


class Executor:
    """Runs programs on one device. It makes a plan when it first needs one, and keeps the recent ones.

    State lives in `scope` unless a run is given another. It starts as the program's initial value. Programs draw
    from their own `random.seed`, differently in each worker process; with `seed`, from that, alike in every process.
    """

    def __init__(self, device: str | Device | None = None, *, seed: int | None = None) -> None:
        self.device = get_device(device)
        self._seed = None if seed is None else as_seed(seed)
        self.scope = Scope()
        self._plans: weakref.WeakKeyDictionary[ProgramDesc, _Plans] = weakref.WeakKeyDictionary()

    def run(
        self,
        program: ProgramDesc,
        feed: Mapping[str, Any] | None = None,
        fetch: Sequence[str | Var] | str | Var | None = None,
        *,
        scope: Scope | None = None,
        updates: bool = True,
    ) -> dict[str, Array]:
        """Compute the outputs, or the outputs and variables in `fetch`, and return them by name.

        The program's updates are then applied, unless `updates` is false. If the run fails, none is. The results
        are NumPy arrays, unless a fed array is already in the device's own memory; then they stay there.
        """
        if not isinstance(program, ProgramDesc):
            raise OploomError(f"run takes a ProgramDesc, from `trace` or `load`; got {type(program).__name__}")
        if not isinstance(feed, Mapping | None):
            raise OploomError(f"feed must be a dict of arrays by input name, got {type(feed).__name__}")
        scope = self.scope if scope is None else scope
        if not isinstance(scope, Scope):
            raise OploomError(f"scope must be a Scope, as in Scope(values); got {type(scope).__name__}")
        arrays = checked_feed(program.inputs, feed or {}, self.device)
        fetched = _fetched(program, fetch)
        key = (
            tuple((name, array.shape, _is_switch(array) and bool(array)) for name, array in arrays.items()),
            tuple(fetched.values()),
            tuple(program.updates.items()) if updates else (),
            _selection.current(),
        )
        if (plans := self._plans.get(program)) is None:
            plans = self._plans.setdefault(program, _Plans(program.block))
        if not plans.fit(program.block):
            plans = self._plans[program] = _Plans(program.block)

        def prepare() -> _Step:
            sizes, wanted = bind_sizes(program.inputs, arrays), list(fetched.values())
            any_shapes = tuple((name, switch) for name, _, switch in key[0]), *key[1:]

            def stepper() -> _Stepper:
                with plans.watch.reading():
                    return self._prepare(program, arrays, sizes, wanted, updates, plans.tally)

            return plans.steppers.get(any_shapes, stepper)(sizes)

        step = plans.steps.get(key, prepare)
        if scope._unchecked or scope.parent is not None:
            scope._check_spelling(program.state)
        program._note_run(scope)
        args, device = [arrays[name] for name in step.inputs], self.device
        results = run_with_state(scope, step.plan, args, step.state, program.state, device, step.updated)
        if not device.on_host:
            results = device._returned(results[: len(fetched)], arrays.values())
        return dict(zip(fetched, results, strict=False))

    def __reduce__(self) -> Any:
        return type(self), (self.device,), {"scope": self.scope, "_seed": self._seed}

    def _prepare(
        self,
        program: ProgramDesc,
        arrays: Mapping[str, Array],
        sizes: Collection[str],
        fetch: list[str],
        updating: bool,
        tally: Tally,
    ) -> _Stepper:
        """The work that does not depend on the fed shapes."""
        updates = dict(program.updates) if updating else {}
        block = program.block.prune([*fetch, *updates.values()])
        for part in block._with_inner_blocks():
            part._check_gradients_are_current()
        block = block.clone() if block._nesting else block  # Much is cached by the identity of an inner block.
        used = block.reads().union(updates)
        unsized = block.symbols().difference(sizes)
        missing = [name for name in program.inputs if name in used and name not in arrays]
        missing = missing or [name for name, spec in program.inputs.items() if unsized & spec.symbols][:1]
        if missing:
            wanted = ", ".join(f"{name!r} ({program.inputs[name]})" for name in missing)
            raise OploomError(f"the feed lacks the input {wanted}; it has: {', '.join(arrays) or 'nothing'}")
        switches = {name: as_array(value) for name, value in arrays.items() if name in used and _is_switch(value)}
        block.ops[:0] = [
            OpDesc("core.constant", {}, {"out": name}, {"value": value}) for name, value in switches.items()
        ]
        inputs = [name for name in arrays if name in used and name not in switches]
        state = [name for name in program.state if name in used]
        block.args = [*inputs, *state]
        position = {name: index for index, name in enumerate(block.args)}
        for name, new in updates.items():
            program._check_update(name, block.spec(new))
        donate = {len(fetch) + index: position[name] for index, name in enumerate(updates)}
        planner, seed, place = make_planner(self.device, block, donate, sizes, tally), self._seed, self.device.place
        draws = SEED in state and SEED not in updates and block.spec(SEED) == Spec((), "uint64")

        def step(sizes: Mapping[str, int]) -> _Step:
            plan = planner(sizes)
            return _Step(reseeded(plan, position[SEED], seed, place) if draws else plan, inputs, state, updates)

        return step


def _is_switch(array: Array) -> bool:
    """A boolean scalar, such as training or evaluation mode, is folded into the plan."""
    return array.ndim == 0 and array.dtype == bool


def _fetched(program: ProgramDesc, fetch: Sequence[str | Var] | str | Var | None) -> Mapping[str, str]:
    """The variable behind each name in the result."""
    if fetch is None:
        return program.outputs
    fetched = {}
    for item in [fetch] if isinstance(fetch, str | Var) else fetch:
        if isinstance(item, Var) and item.block is not program.block:
            raise OploomError(f"{item!r} belongs to another program; fetch it by name")
        var = item if isinstance(item, Var) else program.var(item)
        fetched[item if isinstance(item, str) else item.name] = var.name
    return fetched
