"""Stacked and bidirectional layers that declare their own parameters, for use inside `oploom.trace`.

Layer `i` declares `name.i.w_input`, `name.i.w_hidden` and `name.i.bias`; its backward direction has `name.i.reverse.*`.
States are `[layers * directions, batch, hidden]`, as in PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import is_float

from . import _cells

__all__ = ["gru", "lstm", "rnn"]


class Stacking(TypedDict, total=False):
    layers: int
    bidirectional: bool
    lengths: ol.Operand | None


def _uniform(name: str, shape: tuple[int, ...], bound: float, dtype: np.dtype[Any]) -> ol.Var:
    return ol.parameter(name, lambda rng: rng.uniform(-bound, bound, shape).astype(dtype))


def _check_memory(name: str, x: ol.Var, hidden: int, gates: int, layers: int, sides: int) -> None:
    """All the matrices are kept, and each is first drawn in float64."""
    features, columns = int(x.shape[2]), gates * hidden
    input_rows, hidden_rows = features + (layers - 1) * sides * hidden, layers * hidden
    kept = sides * (input_rows + hidden_rows) * columns * x.dtype.itemsize
    drawn = max(features, hidden) * columns * np.dtype(np.float64).itemsize
    ol.get_device("numpy").check_memory(kept + drawn, f"the layer {name!r}, with {layers} x {hidden} hidden units,")


def _stack(
    cell: Callable[..., Sequence[ol.Var]],
    x: ol.Var,
    hidden: int,
    name: str,
    widths: dict[str, int],
    initial: dict[str, ol.Var | None],
    *,
    layers: int = 1,
    bidirectional: bool = False,
    lengths: ol.Operand | None = None,
    **attrs: Any,
) -> Any:
    """`widths` has each vector parameter's size, in units of `hidden`. The bias has one for each gate."""
    if not isinstance(x, ol.Var) or x.ndim != 3 or not isinstance(x.shape[2], int) or not is_float(x):
        raise ol.OploomError(f"the layer {name!r} takes a traced [time, batch, features] of fixed features, got {x!r}")
    if not all(isinstance(size, int | np.integer) and size > 0 for size in (hidden, layers)):
        raise ol.OploomError(
            f"the layer {name!r} needs at least one layer and one hidden unit, as whole numbers; "
            f"got {layers!r} and {hidden!r}"
        )
    hidden, layers, sides = int(hidden), int(layers), 2 if bidirectional else 1
    count = layers * sides
    for key, state in initial.items():
        if state is not None and (state.ndim != 3 or not ol.dims.same(state.shape[0], count)):
            raise ol.OploomError(
                f"{key} of the layer {name!r} must be [{count}, batch, hidden], got {ol.Spec.of(state)}"
            )
    _check_memory(name, x, hidden, widths["bias"], layers, sides)
    finals: list[Sequence[ol.Var]] = []
    for layer in range(layers):
        directions, columns = [], widths["bias"] * hidden
        shapes = {"w_input": (int(x.shape[2]), columns), "w_hidden": (hidden, columns)}
        for reverse in (False, True)[:sides]:
            prefix = f"{name}.{layer}{'.reverse' * reverse}"
            weights = {
                key: _uniform(f"{prefix}.{key}", shape, hidden**-0.5, x.dtype)
                for key, shape in [*shapes.items(), *((key, (width * hidden,)) for key, width in widths.items())]
            }
            states = {key: state[len(finals)] for key, state in initial.items() if state is not None}
            outputs, *final = cell(x, **weights, **states, lengths=lengths, reverse=reverse, **attrs)
            directions.append(outputs)
            finals.append(final)
        x = xp.concat(directions, axis=-1)
    return x, *(xp.stack(states) for states in zip(*finals, strict=True))


def rnn(
    x: ol.Var,
    hidden: int,
    *,
    name: str,
    h0: ol.Var | None = None,
    nonlinearity: _cells.Nonlinearity = "tanh",
    **stacking: Unpack[Stacking],
) -> tuple[ol.Var, ol.Var]:
    """A plain RNN. Returns the last layer's outputs, with its directions side by side, and the last states."""
    outputs, h = _stack(_cells.rnn, x, hidden, name, {"bias": 1}, {"h0": h0}, nonlinearity=nonlinearity, **stacking)
    return outputs, h


def lstm(
    x: ol.Var,
    hidden: int,
    *,
    name: str,
    h0: ol.Var | None = None,
    c0: ol.Var | None = None,
    peepholes: bool = False,
    **stacking: Unpack[Stacking],
) -> tuple[ol.Var, ol.Var, ol.Var]:
    """An LSTM. Returns the last layer's outputs, with its directions side by side, and the last `h` and `c`."""
    widths = {"bias": 4} | ({"peepholes": 3} if peepholes else {})
    outputs, h, c = _stack(_cells.lstm, x, hidden, name, widths, {"h0": h0, "c0": c0}, **stacking)
    return outputs, h, c


def gru(
    x: ol.Var,
    hidden: int,
    *,
    name: str,
    h0: ol.Var | None = None,
    reset_after: bool = True,
    **stacking: Unpack[Stacking],
) -> tuple[ol.Var, ol.Var]:
    """A GRU. Returns the last layer's outputs, with its directions side by side, and the last states."""
    widths = {"bias": 3, "hidden_bias": 3}
    outputs, h = _stack(_cells.gru, x, hidden, name, widths, {"h0": h0}, reset_after=reset_after, **stacking)
    return outputs, h
