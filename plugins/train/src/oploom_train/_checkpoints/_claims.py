"""Keeping two runs off one file. The system holds each lock for the process, so a killed run leaves none held."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import oploom as ol
from oploom.internal import remove_leftovers

from .._distributing import Ranks

_held: set[int] = set()


@contextlib.contextmanager
def claimed(ranks: Ranks, *paths: str | os.PathLike[str] | None) -> Iterator[None]:
    """No other run may write these files until the context ends. Only rank 0 writes any."""
    files = [Path(os.path.realpath(path)) for path in paths if path and not ranks.rank and not is_stream(Path(path))]
    if len(set(files)) < len(files):
        raise ol.OploomError("the output, the checkpoint, the log and the plot must differ from each other")
    with contextlib.ExitStack() as stack:
        for file in files:
            with contextlib.suppress(OSError):  # Some file systems have no locks, and other faults show on writing.
                stack.enter_context(_locked(file))
                remove_leftovers(file)
        yield


def is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/null."""
    return path.is_char_device() or path.is_block_device() or path.is_fifo()


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """`FileLock` would leave its file behind, and add an audit hook that slows the whole process."""
    from filelock import lock_descriptor

    lock = file.with_name(f".{file.name[:40]}.{zlib.crc32(os.fsencode(file.name)):08x}.lock")
    while True:
        _held.add(descriptor := os.open(lock, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666))
        ours = True
        try:
            if not (ours := lock_descriptor(descriptor, blocking=False)):
                raise ol.OploomError(
                    f"another run is writing {file}. Wait for it or stop it, or give this run other names to write to."
                )
            if ours := _is_named(descriptor, lock):  # If not, its last holder has just removed it.
                yield
                return
        finally:
            _release(descriptor, lock if ours else None)


def _is_named(descriptor: int, path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _release(descriptor: int, lock: Path | None) -> None:
    """The file goes while it is still locked, except on Windows, which removes only a file that nobody has open."""
    if descriptor not in _held:
        return
    _held.remove(descriptor)
    with contextlib.ExitStack() as stack:
        os.close(descriptor) if os.name == "nt" else stack.callback(os.close, descriptor)
        if lock:
            with contextlib.suppress(OSError):
                lock.unlink()


def _let_go_in_child() -> None:
    """A worker that outlived a killed run would go on holding its locks."""
    while _held:
        os.close(_held.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)
