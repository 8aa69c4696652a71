"""What makes each random draw differ from every other. Turning that into bits is a plugin's job."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import OploomError
from .._ir import _registry
from .._plugins import namespace
from .._types import Spec, is_integer
from ._parameters import parameter, update
from ._seed import get_seed, next_step
from ._trace import Trace, active_trace, current_trace
from ._var import Var

SEED, STEP = "random.seed", "random.step"


def draw_identity() -> list[Any]:
    """Integer scalars that together belong to one draw: the seed, the step, its place, and each loop's iteration."""
    traces: list[Trace] = []
    trace = current_trace()
    while trace is not None:
        if trace.key is not None:
            key, draws = trace.key
            return [key, np.int64(0), np.int64(next(draws)), *_iterations(traces)]
        traces.append(trace)
        trace = trace.parent
    if not traces:
        return next_step()
    root = traces[-1]
    if root.role in ("op", "gradient"):
        raise OploomError(
            "an op must be pure, so a draw inside it needs a key: take one as an input, from `random.key()`"
        )
    if not root.random_state:
        with root:
            root.random_state = _random_state(root)
    root.draws += 1
    return [*root.random_state, np.int64(root.draws), *_iterations(traces)]


def _iterations(traces: list[Trace]) -> list[Var]:
    return [trace.iteration() for trace in traces if trace.role == "loop"]


@contextlib.contextmanager
def draws_from(key: Any) -> Iterator[None]:
    """A context, inside a traced function, in which the draws that are given no key follow from this integer alone."""
    trace = active_trace("draws_from")
    if (word := trace.lift(key)).ndim or not is_integer(word):
        raise OploomError(f"a key is one integer, got {word.spec}")
    outer, trace.key = trace.key, (namespace().astype(word, np.uint64), itertools.count())
    try:
        yield
    finally:
        trace.key = outer


def _random_state(root: Trace) -> list[Any]:
    if root.role == "function":
        return [Var(root.block, root.block.add_arg(Spec((), dtype))) for dtype in (np.uint64, np.int64)]
    if root.program is None:
        return next_step()
    if STEP in root.program.state:
        # Clear of the draws that the program already has. How many constants it shares can differ between processes.
        root.draws = max(sum(op.type != "core.constant" for op in root.block.ops), 1) << 32
    state = [parameter(SEED, np.uint64(get_seed())), parameter(STEP, np.int64(0))]
    if STEP not in root.program.updates:
        update(state[1], root.add(_registry.op("core.accumulate"), {"xs": [state[1], 1]}, {})["out"][0])
    return state
