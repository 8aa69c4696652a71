"""`recurrent`, an op that runs your own step along time, and the RNN, LSTM and GRU built on it."""

from collections.abc import Callable

import oploom as ol

from . import layers
from ._cells import gru, gru_unit, lstm, lstm_unit, rnn, rnn_unit
from ._recurrent import recurrent
from ._recurrent import recurrent_op as recurrent_op

_handles_symbols = True
__all__ = ["gru", "gru_unit", "layers", "lstm", "lstm_unit", "recurrent", "rnn", "rnn_unit"]


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for value in globals().values() if isinstance(value, ol.Op)))
