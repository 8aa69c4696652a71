"""When a run saves a checkpoint: by the clock or for a signal that stops it."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import oploom as ol

from . import _checkpoint
from ._checkpoint import Checkpoint, Position
from ._identity import Identity
from ._options import Options
from ._ranks import Ranks
from ._resuming import starting_point
from ._steps import Steps

_LEAST_INTERVAL = 10.0
_INTERVAL_IN_SAVES = 100  # so that saving takes a hundredth of the time
_ONE_KEY_PRESS = 1.0  # Under mpiexec one Ctrl-C can come twice: from the terminal, and from the launcher.


class Saver:
    """Keeps a run's checkpoint. Only rank 0 touches the file. This base class is for a run that has none."""

    signal = 0
    """The number of a signal that has asked this process to stop."""

    def start(self) -> Position:
        """Set the state, and say where to go on from."""
        return Position()

    def watching(self) -> contextlib.AbstractContextManager[object]:
        """A context in which Ctrl-C and SIGTERM wait for the next `pause`."""
        return contextlib.nullcontext()

    def pause(self, position: Position, *, stepped: bool) -> None:
        """Called between steps, where the run can be saved and stopped."""

    def save(self, position: Position) -> None:
        pass


class FileSaver(Saver):
    def __init__(
        self, path: Path, identity: Identity, steps: Steps, ranks: Ranks, options: Options, *, own_weights: bool
    ) -> None:
        self._path, self._identity, self._steps, self._ranks, self._options = path, identity, steps, ranks, options
        self._own_weights = own_weights
        self._unsaved, self._due, self._signalled = 0, time.monotonic() + _LEAST_INTERVAL, 0.0

    def start(self) -> Position:
        saved = None
        if self._ranks.rank == 0:
            saved = starting_point(self._path, self._identity, self._options, self._say, own_weights=self._own_weights)
        if (saved := self._ranks.first(saved, "the checkpoint")) is None:
            return Position()
        try:
            self._steps.restore(saved.state)
        except ol.OploomError as error:
            raise ol.OploomError(f"cannot resume from {self._path}: {error}") from None
        saved.position.finished = False
        return saved.position

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._note) or signal.SIG_DFL)
            yield

    def _note(self, number: int, frame: object) -> None:
        if not self.signal:
            self.signal, self._signalled = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._signalled > _ONE_KEY_PRESS:
            raise KeyboardInterrupt

    def pause(self, position: Position, *, stepped: bool) -> None:
        self._unsaved += stepped
        stop = self._ranks.largest(self.signal, "whether to stop")
        every = self._options.checkpoint_every
        if stop or (self._unsaved >= every if every else time.monotonic() >= self._due):
            self.save(position)
        if stop:
            self._ranks.largest(0, "the last checkpoint")  # A launcher may end every rank once one has ended.
            self._say(message := f"stopped at {position}, and saved {self._path} to resume from")
            raise KeyboardInterrupt(message) if stop == signal.SIGINT else SystemExit(128 + stop)

    def save(self, position: Position) -> None:
        if self._ranks.rank:
            return
        start = time.monotonic()
        _checkpoint.write(self._path, Checkpoint(self._identity, position, self._steps.state()))
        end = time.monotonic()
        self._unsaved, self._due = 0, end + max(_LEAST_INTERVAL, _INTERVAL_IN_SAVES * (end - start))

    def _say(self, message: str) -> None:
        if self._options.progress and not self._ranks.rank:
            print(message, file=sys.stderr)
