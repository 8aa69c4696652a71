"""Samples for the cells, and plain NumPy versions to check them against, one sequence at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

_STEPS, _BATCH, _FEATURES, _HIDDEN = 3, 2, 4, 3
_X, _XS, _H = (_BATCH, _FEATURES), (_STEPS, _BATCH, _FEATURES), (_BATCH, _HIDDEN)
_LENGTHS = np.array([3, 1])


def _draw(rng: Any, *shapes: Any) -> list[Any]:
    return [rng.normal(size=shape) * 0.7 for shape in shapes]


def _weights(gates: int) -> list[Any]:
    return [(_FEATURES, gates * _HIDDEN), (_HIDDEN, gates * _HIDDEN), gates * _HIDDEN]


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _unrolled(unit: Callable[..., Any], x: Any, initial: list[Any], lengths: Any, reverse: bool) -> Any:
    states = np.array([np.zeros(_H) if state is None else state for state in initial])
    outputs = np.zeros((_STEPS, *_H))
    for row, length in enumerate([_STEPS] * _BATCH if lengths is None else lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            states[:, row] = unit(x[t, row], *states[:, row])
            outputs[t, row] = states[0, row]
    return outputs, *states


def rnn_unit_samples(rng: Any) -> list[Any]:
    return [(*_draw(rng, _X, _H, *_weights(1)), {"nonlinearity": name}) for name in ("tanh", "relu")]


def rnn_unit(x: Any, h: Any, w_input: Any, w_hidden: Any, bias: Any, nonlinearity: str = "tanh") -> Any:
    total = x @ w_input + h @ w_hidden + bias
    return np.tanh(total) if nonlinearity == "tanh" else np.maximum(total, 0)


def rnn_samples(rng: Any) -> list[Any]:
    return [(*_draw(rng, _XS, *_weights(1), _H), _LENGTHS, {"reverse": True})]


def rnn(x: Any, w_input: Any, w_hidden: Any, bias: Any, h0: Any, lengths: Any, reverse: bool) -> Any:
    return _unrolled(lambda x, h: rnn_unit(x, h, w_input, w_hidden, bias), x, [h0], lengths, reverse)


def lstm_unit_samples(rng: Any) -> list[Any]:
    return [tuple(_draw(rng, _X, _H, _H, *_weights(4), 3 * _HIDDEN))]


def lstm_unit(x: Any, h: Any, c: Any, w_input: Any, w_hidden: Any, bias: Any, peepholes: Any) -> Any:
    i, f, g, o = np.split(x @ w_input + h @ w_hidden + bias, 4, -1)
    peep = np.zeros(3) if peepholes is None else peepholes.reshape(3, -1)
    c = _sigmoid(f + peep[1] * c) * c + _sigmoid(i + peep[0] * c) * np.tanh(g)
    return _sigmoid(o + peep[2] * c) * np.tanh(c), c


def lstm_samples(rng: Any) -> list[Any]:
    return [
        (*_draw(rng, _XS, *_weights(4)), None, None, None, None, {"reverse": False}),
        (*_draw(rng, _XS, *_weights(4), _H, _H, 3 * _HIDDEN), _LENGTHS, {"reverse": True}),
    ]


def lstm(x: Any, w_input: Any, w_hidden: Any, bias: Any, *rest: Any, reverse: bool) -> Any:
    *states, peepholes, lengths = rest
    return _unrolled(
        lambda x, h, c: lstm_unit(x, h, c, w_input, w_hidden, bias, peepholes), x, states, lengths, reverse
    )


def gru_unit_samples(rng: Any) -> list[Any]:
    return [(*_draw(rng, _X, _H, *_weights(3), 3 * _HIDDEN), {"reset_after": after}) for after in (True, False)]


def gru_unit(x: Any, h: Any, w_input: Any, w_hidden: Any, bias: Any, hidden_bias: Any, reset_after: bool) -> Any:
    a, w, b = np.split(x @ w_input + bias, 3, -1), np.split(w_hidden, 3, -1), np.split(hidden_bias, 3)
    r, z = (_sigmoid(a[gate] + h @ w[gate] + b[gate]) for gate in (0, 1))
    candidate = np.tanh(a[2] + (r * (h @ w[2] + b[2]) if reset_after else (r * h) @ w[2] + b[2]))
    return candidate + z * (h - candidate)


def gru_samples(rng: Any) -> list[Any]:
    return [
        (*_draw(rng, _XS, *_weights(3), 3 * _HIDDEN, _H), lengths, {"reset_after": after})
        for after, lengths in [(True, None), (False, _LENGTHS)]
    ]


def gru(x: Any, *rest: Any, reset_after: bool) -> Any:
    *weights, h0, lengths = rest
    return _unrolled(lambda x, h: gru_unit(x, h, *weights, reset_after=reset_after), x, [h0], lengths, False)  # type: ignore[misc]
