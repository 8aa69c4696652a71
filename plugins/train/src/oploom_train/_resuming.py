"""What a run does with the file that it finds at its checkpoint's path."""

from collections.abc import Callable
from pathlib import Path

import oploom as ol

from . import _checkpoint
from ._checkpoint import Checkpoint
from ._identity import Identity
from ._options import Options


def starting_point(
    path: Path, identity: Identity, options: Options, say: Callable[[str], None], *, own_weights: bool
) -> Checkpoint | None:
    """The checkpoint to go on from, or None to start afresh."""
    if path.is_dir():
        raise ol.OploomError(f"a checkpoint is one file, but {path} is a folder")
    _checkpoint.check_can_write(path)
    if not path.exists():
        if options.resume:
            say(f"there is no checkpoint {path} yet, so this run starts from the beginning")
        return None
    if not options.resume:
        _clear_away(path, say)
        return None
    saved = _checkpoint.read(path)
    if changes := identity.changes_since(saved.identity, saved.state, own_weights=own_weights):
        raise ol.OploomError(
            f"cannot resume from {path}, which is of another run: {'; '.join(changes)}. "
            "Undo that change, or start afresh without resuming."
        )
    if (saved.position.epoch, saved.position.step) > (options.epochs + 1, 0):
        raise ol.OploomError(
            f"{path} is at {saved.position}, past the {options.epochs} epoch(s) asked for; ask for more"
        )
    say(f"resuming from {path}, at {saved.position}")
    return saved


def _clear_away(path: Path, say: Callable[[str], None]) -> None:
    """At once, so that this run can be resumed even if it is killed before its first checkpoint."""
    previous = path.with_name(f"{path.name}.previous")
    try:
        if _checkpoint.read_position(path).finished:
            path.unlink()
        else:  # Forgetting to resume must not cost a long run.
            path.replace(previous)
            say(
                f"{path} held a run that had not finished, which is now in {previous}. "
                "To go on with that one, stop this one, move that file back, and resume."
            )
    except OSError as error:
        raise ol.OploomError(f"cannot replace the checkpoint {path}: {error.strerror}") from None
