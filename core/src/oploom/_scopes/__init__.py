"""Where the values of state live, before a run and after it."""

from ._initial_state import InitialState
from ._misspellings import slip_for
from ._scope import UPDATE, Scope
from ._trained import Run, note_update, trained_state
