"""The plain RNN, the LSTM and the GRU: one step of each, and a whole sequence.

Gates are in PyTorch's order. Weights are `[inputs, gates * hidden]`, the transpose of PyTorch's, and sequences are
`[time, batch, features]`.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import oploom as ol
import oploom_math as xp
from oploom_activations import relu, sigmoid

from . import _references as references
from ._recurrent import recurrent

Nonlinearity = Literal["tanh", "relu"]


def _affine(x: ol.Var, weight: ol.Var, bias: ol.Var | None) -> ol.Var:
    return x @ weight if bias is None else x @ weight + bias


def _hidden_size(gates: int, w_input: ol.Var, w_hidden: ol.Var, *biases: ol.Var | None) -> ol.dims.Dim:
    """Checks the parameters too, as a wrong shape could broadcast unnoticed."""
    if w_hidden.ndim != 2 or not ol.dims.same(w_hidden.shape[0] * gates, w_hidden.shape[1]):
        raise ValueError(f"w_hidden must be [hidden, {gates} * hidden], got {w_hidden.spec}")
    if w_input.ndim != 2 or any(bias is not None and bias.ndim != 1 for bias in biases):
        raise ValueError(f"w_input must be [inputs, {gates} * hidden], and a bias [{gates} * hidden]")
    for parameter in (w_input, *(bias for bias in biases if bias is not None)):
        ol.dims.unify(parameter.shape[-1], w_hidden.shape[1], "the last axes of the weights and the biases")
    return w_hidden.shape[0]


def _sequence(
    step: Callable[..., ol.Var | tuple[ol.Var, ...]],
    x: ol.Var,
    w_input: ol.Var,
    bias: ol.Var | None,
    states: list[ol.Var | None],
    hidden: ol.dims.Dim,
    lengths: ol.Var | None,
    reverse: bool,
) -> Any:
    """The inputs are projected for all steps at once, as one large product is faster than many small ones."""
    if x.ndim != 3:
        raise ValueError(f"the input must be [time, batch, features], got rank {x.ndim}")
    if lengths is not None:
        x = xp.where((xp.arange(x.shape[0])[:, None] < lengths)[..., None], x, 0)
    projected = _affine(x, w_input, bias)
    initial = [xp.zeros((x.shape[1], hidden), dtype=projected.dtype) if state is None else state for state in states]

    def body(inputs: ol.Var, state: list[ol.Var]) -> tuple[ol.Var, list[ol.Var]]:
        new, _ = ol.tree.flatten(step(inputs, *state))
        return new[0], new

    outputs, last = recurrent(body, projected, initial, lengths=lengths, reverse=reverse)
    return outputs, *last


def _rnn_step(projected: ol.Var, h: ol.Var, w_hidden: ol.Var, nonlinearity: Nonlinearity) -> ol.Var:
    total = projected + h @ w_hidden
    return xp.tanh(total) if nonlinearity == "tanh" else relu(total)


@ol.composite(samples=references.rnn_unit_samples, reference=references.rnn_unit)
def rnn_unit(
    x: ol.Var,
    h: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    *,
    nonlinearity: Nonlinearity = "tanh",
) -> ol.Var:
    """One step of a plain RNN: `nonlinearity(x @ w_input + h @ w_hidden + bias)`."""
    _hidden_size(1, w_input, w_hidden, bias)
    return _rnn_step(_affine(x, w_input, bias), h, w_hidden, nonlinearity)


@ol.composite(outputs=["outputs", "h"], samples=references.rnn_samples, reference=references.rnn)
def rnn(
    x: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    h0: ol.Var | None = None,
    lengths: ol.Var | None = None,
    *,
    nonlinearity: Nonlinearity = "tanh",
    reverse: bool = False,
) -> tuple[ol.Var, ol.Var]:
    """A plain RNN over `[time, batch, features]`. Returns every step's state, and the last."""
    step = functools.partial(_rnn_step, w_hidden=w_hidden, nonlinearity=nonlinearity)
    outputs, h = _sequence(step, x, w_input, bias, [h0], _hidden_size(1, w_input, w_hidden, bias), lengths, reverse)
    return outputs, h


def _lstm_step(
    projected: ol.Var, h: ol.Var, c: ol.Var, w_hidden: ol.Var, peepholes: ol.Var | None
) -> tuple[ol.Var, ol.Var]:
    i, f, g, o = xp.split(projected + h @ w_hidden, 4, axis=-1)
    if peepholes is not None:
        peep_i, peep_f, peep_o = xp.split(peepholes, 3, axis=-1)
        i, f = i + peep_i * c, f + peep_f * c
    c = sigmoid(f) * c + sigmoid(i) * xp.tanh(g)
    return sigmoid(o if peepholes is None else o + peep_o * c) * xp.tanh(c), c


@ol.composite(outputs=["new_h", "new_c"], samples=references.lstm_unit_samples, reference=references.lstm_unit)
def lstm_unit(
    x: ol.Var,
    h: ol.Var,
    c: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    peepholes: ol.Var | None = None,
) -> tuple[ol.Var, ol.Var]:
    """One step of an LSTM, with gates in the order input, forget, candidate, output. Returns `h` and `c`.

    `peepholes` is `[3 * hidden]`: the weights of the cell in the input, forget and output gates.
    """
    _hidden_size(4, w_input, w_hidden, bias)
    return _lstm_step(_affine(x, w_input, bias), h, c, w_hidden, peepholes)


@ol.composite(outputs=["outputs", "h", "c"], samples=references.lstm_samples, reference=references.lstm)
def lstm(
    x: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    h0: ol.Var | None = None,
    c0: ol.Var | None = None,
    peepholes: ol.Var | None = None,
    lengths: ol.Var | None = None,
    *,
    reverse: bool = False,
) -> tuple[ol.Var, ol.Var, ol.Var]:
    """An LSTM over `[time, batch, features]`, as `lstm_unit`. Returns every step's `h`, and the last `h` and `c`."""
    step = functools.partial(_lstm_step, w_hidden=w_hidden, peepholes=peepholes)
    hidden = _hidden_size(4, w_input, w_hidden, bias)
    outputs, h, c = _sequence(step, x, w_input, bias, [h0, c0], hidden, lengths, reverse)
    return outputs, h, c


def _gru_step(projected: ol.Var, h: ol.Var, w_hidden: ol.Var, hidden_bias: ol.Var | None, reset_after: bool) -> ol.Var:
    x_r, x_z, x_n = xp.split(projected, 3, axis=-1)
    if reset_after:
        h_r, h_z, h_n = xp.split(_affine(h, w_hidden, hidden_bias), 3, axis=-1)
        candidate = x_n + sigmoid(x_r + h_r) * h_n
    else:
        if hidden_bias is not None:
            x_r, x_z, x_n = xp.split(projected + hidden_bias, 3, axis=-1)
        w_gates, w_candidate = xp.split(w_hidden, [2 * int(w_hidden.shape[0])], axis=-1)
        h_r, h_z = xp.split(h @ w_gates, 2, axis=-1)
        candidate = x_n + (sigmoid(x_r + h_r) * h) @ w_candidate
    z = sigmoid(x_z + h_z)
    return (1 - z) * xp.tanh(candidate) + z * h


@ol.composite(samples=references.gru_unit_samples, reference=references.gru_unit)
def gru_unit(
    x: ol.Var,
    h: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    hidden_bias: ol.Var | None = None,
    *,
    reset_after: bool = True,
) -> ol.Var:
    """One step of a GRU, with gates in the order reset, update, candidate.

    The reset gate scales the hidden product and its bias, as in PyTorch, or else `h` before that product.
    """
    _hidden_size(3, w_input, w_hidden, bias, hidden_bias)
    return _gru_step(_affine(x, w_input, bias), h, w_hidden, hidden_bias, reset_after)


@ol.composite(outputs=["outputs", "h"], samples=references.gru_samples, reference=references.gru)
def gru(
    x: ol.Var,
    w_input: ol.Var,
    w_hidden: ol.Var,
    bias: ol.Var | None = None,
    hidden_bias: ol.Var | None = None,
    h0: ol.Var | None = None,
    lengths: ol.Var | None = None,
    *,
    reset_after: bool = True,
    reverse: bool = False,
) -> tuple[ol.Var, ol.Var]:
    """A GRU over `[time, batch, features]`, as `gru_unit`. Returns every step's state, and the last."""
    step = functools.partial(_gru_step, w_hidden=w_hidden, hidden_bias=hidden_bias, reset_after=reset_after)
    hidden = _hidden_size(3, w_input, w_hidden, bias, hidden_bias)
    outputs, h = _sequence(step, x, w_input, bias, [h0], hidden, lengths, reverse)
    return outputs, h
