"""Keeping large weights in a file of our own, so that they take memory only while they are being read.

A map of the user's file would do that with no copy, but it would change, or kill the process, when that file did.
"""

import contextlib
import itertools
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from ._spec import Array

SMALLEST_SPILLED = 32 << 20
_ALIGNMENT = 64
_PIECE = 1 << 16  # The system keeps a file in units as large as its writes, and maps one whole for a row of a table.
_HELD = 8 << 20
_ON_DISK = "/var/tmp"  # /tmp is often held in memory.


class _Spill(mmap.mmap):
    """Of a file that has no name, and goes when the last array on it does."""


def spilled(sizes: Sequence[int], contents: Callable[[int], Iterable[Any]]) -> list[Array] | None:
    """Bytes of each size, from the buffers that `contents(position)` gives. None if there is no room on the disk."""
    import tempfile

    starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    folder = None if "TMPDIR" in os.environ or not os.access(_ON_DISK, os.W_OK) else _ON_DISK
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        for position, start in enumerate(starts[:-1]):
            file.seek(start)
            file.writelines(contents(position))
        file.truncate(starts[-1])
        whole = np.frombuffer(_Spill(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        return [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]
    return None


def let_go(array: Array) -> None:
    """After a spilled array has been read: its file's pages leave this process until they are next needed."""
    owner: Any = array
    while owner is not None and not isinstance(owner, _Spill):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def pieces(array: Array) -> Iterator[memoryview]:
    """Its bytes in C order, to write or to hash. A spilled array is never in memory whole."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _HELD):
        yield flat[start : start + _HELD].data
        let_go(flat)


def file_pieces(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    file.seek(start)
    while size:
        if not (piece := file.read(min(size, _PIECE))):
            raise EOFError("it was cut short while it was being read")
        size -= len(piece)
        yield piece
