"""What makes each random draw differ from every other. Turning that into bits is a plugin's job."""

import itertools
import operator
from typing import Any

import numpy as np

from . import _tracing
from ._core_ops import accumulate
from ._errors import OploomError
from ._spec import Array, Spec
from ._trace_program import parameter, update
from ._var import Var

SEED, STEP = "random.seed", "random.step"
_seed, _steps = 0, itertools.count()


def seed(value: int | None = None) -> int:
    """Restart the draws that are given no key, in calls and in programs traced from now on. Returns the seed.

    It is 0 until it is set, and layers' initial weights depend on it. A program keeps its own, as `random.seed`.
    """
    global _seed, _steps
    if value is None:
        return _seed
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**64:
        raise OploomError(f"a seed is a whole number from 0 to 2**64 - 1, got {value!r}")
    _seed, _steps = operator.index(value), itertools.count()
    return _seed


def next_step() -> list[Array]:
    """The seed and a new step, for a call outside any program. Programs count from 0, so these count down."""
    return [np.array(_seed, np.uint64), np.array(~next(_steps), np.int64)]


def draw_identity() -> list[Any]:
    """Integer scalars that together belong to one draw: the seed, the step, its place, and each loop's iteration."""
    traces = []
    trace = _tracing.current()
    while trace is not None:
        traces.append(trace)
        trace = trace.parent
    if not traces:
        return next_step()
    root = traces[-1]
    if root.role == "op":
        raise OploomError(
            "an op must be pure, so a draw inside it needs a key: take one as an input, from `random.key()`"
        )
    if not root.random_state:
        with root:
            root.random_state = _random_state(root)
    root.draws += 1
    return [*root.random_state, np.int64(root.draws), *(t.iteration() for t in traces if t.role == "loop")]


def _random_state(root: _tracing.Trace) -> list[Any]:
    if root.role == "function":
        return [Var(root.block, root.block.add_arg(Spec((), dtype))) for dtype in (np.uint64, np.int64)]
    if root.program is None:
        return next_step()
    state = [parameter(SEED, np.uint64(_seed)), parameter(STEP, np.int64(0))]
    if STEP in root.program.updates:
        # Clear of the draws that the program already has. How many constants it shares can differ between processes.
        root.draws = sum(op.type != "core.constant" for op in root.block.ops) << 32
    else:
        update(state[1], accumulate(state[1], 1))
    return state
