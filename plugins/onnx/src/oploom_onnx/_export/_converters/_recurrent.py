"""The three standard recurrent ops as `RNN`, `LSTM` and `GRU`.

The weights are rearranged by nodes, which runtimes fold, so that the initializers stay the program's parameters.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
import oploom_math as xp

from .._use import Converter, ExportedOp, node
from ._dtypes import is_single_or_half

Optional: TypeAlias = ol.Var | None
_GATES = {"RNN": [0], "LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}
"""For each of ONNX's gates, its place in PyTorch's order."""


def _reordered(x: ol.Var, gates: Sequence[int]) -> ol.Var:
    places = np.arange(int(x.shape[-1]), dtype=np.int32).reshape(len(gates), -1)[list(gates)]
    return xp.take(x.T, places.reshape(1, -1), axis=0)


def _sequence(
    op: ExportedOp,
    op_type: str,
    x: ol.Var,
    weights: Sequence[ol.Var],
    biases: Sequence[Optional],
    states: Sequence[Optional],
    lengths: Optional,
    reverse: bool,
    peepholes: Optional = None,
    **attrs: Any,
) -> Any:
    (steps, batch, hidden), gates = op.outputs[0].shape, _GATES[op_type]
    if not is_single_or_half(x, *weights, *biases, *states, peepholes) or not isinstance(hidden, int):
        return None
    if any(v is not None and v.spec.symbols for v in (*weights, *biases, peepholes)):
        return None
    if ol.dims.same(x.size, 0) or any(state is not None and state.ndim != 2 for state in states):
        return None
    zeros = xp.zeros((1, len(gates) * hidden), dtype=x.dtype)
    outputs, *finals = node(
        op_type,
        x,
        *(_reordered(weight, gates) for weight in weights),
        xp.concat([zeros if bias is None else _reordered(bias, gates) for bias in biases], axis=-1),
        None if lengths is None else xp.astype(lengths, np.int32),
        *(None if state is None else state[None] for state in states),
        None if peepholes is None else _reordered(peepholes, [0, 2, 1]),
        out=[ol.Spec((steps, 1, batch, hidden), x.dtype), *[ol.Spec((1, batch, hidden), x.dtype)] * len(states)],
        hidden_size=hidden,
        direction="reverse" if reverse else "forward",
        **attrs,
    )
    # An empty sequence keeps its initial state, where ONNX gives zeros.
    started = xp.asarray(steps) > 0 if lengths is None else (lengths > 0)[:, None]
    finals = [node("Squeeze", final, [0], out=op.outputs[1]) for final in finals]
    kept = [new if old is None else xp.where(started, new, old) for new, old in zip(finals, states, strict=True)]
    return node("Squeeze", outputs, [1], out=op.outputs[0]), *kept


def _rnn(op: ExportedOp, x: ol.Var, *rest: Any, nonlinearity: str, reverse: bool) -> Any:
    *weights, bias, h0, lengths = rest
    return _sequence(op, "RNN", x, weights, [bias, None], [h0], lengths, reverse, activations=[nonlinearity.title()])


def _lstm(op: ExportedOp, x: ol.Var, *rest: Any, reverse: bool) -> Any:
    *weights, bias, h0, c0, peepholes, lengths = rest
    if peepholes is not None and peepholes.ndim != 1:
        return None
    return _sequence(op, "LSTM", x, weights, [bias, None], [h0, c0], lengths, reverse, peepholes)


def _gru(op: ExportedOp, x: ol.Var, *rest: Any, reset_after: bool, reverse: bool) -> Any:
    *weights, bias, hidden_bias, h0, lengths = rest
    return _sequence(
        op, "GRU", x, weights, [bias, hidden_bias], [h0], lengths, reverse, linear_before_reset=int(reset_after)
    )


CONVERTERS: dict[str, Converter] = {"recurrent.rnn": _rnn, "recurrent.lstm": _lstm, "recurrent.gru": _gru}
