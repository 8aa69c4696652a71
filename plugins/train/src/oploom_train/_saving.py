"""When a run saves a checkpoint, when it stops for a signal, and how it resumes."""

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
        saved = self._ranks.first(None if self._ranks.rank else self._saved(), "the checkpoint")
        if saved is None:
            return Position()
        self._steps.restore(saved.state)
        saved.position.finished = False
        return saved.position

    def _saved(self) -> Checkpoint | None:
        path, epochs = self._path, self._options.epochs
        if path.is_dir():
            raise ol.OploomError(f"a checkpoint is one file, but {path} is a folder")
        _checkpoint.check_can_write(path)
        if not path.exists():
            if self._options.resume:
                self._say(f"there is no checkpoint {path} yet, so this run starts from the beginning")
            return None
        if not self._options.resume:
            self._clear_away()
            return None
        saved = _checkpoint.read(path)
        if changes := self._identity.changes_since(saved.identity, weights=self._own_weights):
            raise ol.OploomError(
                f"cannot resume from {path}, which is of another run: {'; '.join(changes)}. "
                "Undo that change, or start afresh without resuming."
            )
        if (saved.position.epoch, saved.position.step) > (epochs + 1, 0):
            raise ol.OploomError(f"{path} is at {saved.position}, past the {epochs} epoch(s) asked for; ask for more")
        self._say(f"resuming from {path}, at {saved.position}")
        return saved

    def _clear_away(self) -> None:
        """At once, so that this run can be resumed even if it is killed before its first checkpoint."""
        path, previous = self._path, self._path.with_name(f"{self._path.name}.previous")
        try:
            if _checkpoint.read_position(path).finished:
                path.unlink()
            else:  # Forgetting to resume must not cost a long run.
                path.replace(previous)
                self._say(f"{path} held a run that had not finished, which is now in {previous}")
        except OSError as error:
            raise ol.OploomError(f"cannot replace the checkpoint {path}: {error.strerror}") from None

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
