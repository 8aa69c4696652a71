"""What makes each random draw differ from every other. Turning that into bits is a plugin's job."""

from typing import Any

import numpy as np

from . import _tracing
from ._core_ops import accumulate
from ._errors import OploomError
from ._seed import get_seed, next_step
from ._spec import Spec
from ._trace_program import parameter, update
from ._var import Var

SEED, STEP = "random.seed", "random.step"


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
    if STEP in root.program.state:
        # Clear of the draws that the program already has. How many constants it shares can differ between processes.
        root.draws = sum(op.type != "core.constant" for op in root.block.ops) << 32
    state = [parameter(SEED, np.uint64(get_seed())), parameter(STEP, np.int64(0))]
    if STEP not in root.program.updates:
        update(state[1], accumulate(state[1], 1))
    return state
