"""What `oploom demo` and `oploom train` share."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

import oploom as ol
from oploom.internal import written_atomically

from .._distributing import Ranks, current_ranks

OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@contextlib.contextmanager
def on_every_rank(distributed: bool = True) -> Iterator[Ranks]:
    """An error on any rank ends them all, and rank 0 alone prints it."""
    ranks = current_ranks(distributed)
    try:
        with ranks.together():
            yield ranks
    except ol.OploomError:
        if ranks.rank:
            raise click.exceptions.Exit(1) from None
        raise
    except KeyboardInterrupt:
        raise click.exceptions.Exit(128 + signal.SIGINT) from None


def check_folders(*paths: Path | None) -> None:
    """No run is to be lost for want of a folder."""
    for path in filter(None, paths):
        if not path.parent.is_dir():
            raise ol.OploomError(f"cannot write {path}: {path.parent} is not a folder that can be written to")
        with written_atomically(path):
            pass


def check_can_save(program: ol.ProgramDesc, path: Path) -> None:
    """Find out before training, not after."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            ol.save(program, Path(folder, path.name))
        except ol.OploomError as error:
            raise ol.OploomError(str(error).replace(folder + os.sep, "")) from None


def saved_line(path: Path) -> str:
    return f"saved {click.format_filename(path)}"


device_option = click.option("--device", help="The device to run on.  [default: OPLOOM_DEVICE, else cpu, else numpy]")
