"""The file behind a mapped array. Touching a map past its file's end kills the process; reading the file does not."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._base import OploomError
from .._types import Array

_MAPS = Path("/proc/self/maps")


def mapped(path: Path, load: Callable[[], Array]) -> Array:
    """The `np.memmap` that `load` makes of a file. It remembers how the file was, so that a later change is seen."""
    before, array = path.stat(), load()
    if isinstance(array, np.memmap):
        array.file_status = before  # type: ignore[attr-defined]
    return np.asarray(array)


def file_of(array: Array) -> "MappedFile | None":
    owner: Any = array
    memmap = None
    while owner is not None and not isinstance(owner, mmap.mmap):
        memmap = owner if isinstance(owner, np.memmap) else memmap
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    with contextlib.suppress(OSError, ValueError):  # Memory that no file is behind has no size.
        return None if owner is None else MappedFile(owner, memmap)
    return None


class MappedFile:
    """It is `readable` if its name surely leads to the file that was mapped, and the map has no changes of its own."""

    def __init__(self, owner: mmap.mmap, memmap: Any) -> None:
        self._map, self._size = owner, owner.size()
        self._address = np.frombuffer(owner, np.uint8).ctypes.data
        self._status: os.stat_result | None = getattr(memmap, "file_status", None)
        path, self._offset, inode, shared = _listed(self._address) or _named(memmap)
        self._name = getattr(memmap, "filename", None) or path or "a mapped file"
        self._descriptor, known = None, bool(inode or self._status)
        if shared and not memoryview(owner).readonly:
            owner.flush()  # Writing it back later could count as a change.
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
            weakref.finalize(self, os.close, descriptor)
            now = os.fstat(descriptor)
            self._status = self._status or now
            if now.st_ino == self._status.st_ino == (inode or now.st_ino) and now.st_size == self._size:
                self._descriptor = descriptor
        self.readable = shared and known and self._descriptor is not None and hasattr(os, "preadv")

    def check(self) -> None:
        """Raise if the file has changed. The system notes that before it writes, so what was read so far is right."""
        if self._descriptor is None or self._status is None:
            size, changed = self._map.size(), False
        else:
            now = os.fstat(self._descriptor)
            size, changed = now.st_size, (now.st_size, now.st_mtime_ns) != (self._size, self._status.st_mtime_ns)
        if changed or size < self._offset + len(self._map):
            raise self._changed("cut short" if size < self._offset + len(self._map) else "changed")

    def read(self, address: int, into: memoryview) -> None:
        """The bytes that the map has at that address."""
        assert self._descriptor is not None
        offset = address - self._address + self._offset
        while into:
            try:
                count = os.preadv(self._descriptor, [into], offset)
            except OSError as error:
                raise OploomError(f"cannot read {self._name}: {error.strerror}") from None
            if not count:
                raise self._changed("cut short")
            into, offset = into[count:], offset + count

    def release(self) -> None:
        """Hand the map's pages back to the system."""
        if hasattr(mmap, "MADV_DONTNEED") and memoryview(self._map).readonly:
            self._map.madvise(mmap.MADV_DONTNEED)

    def _changed(self, how: str) -> OploomError:
        return OploomError(
            f"the data file {self._name} was {how} while it was in use. Restore it, and start again or resume. "
            "To replace data that is in use, write a new file and rename it."
        )


def _listed(address: int) -> tuple[str, int, int, bool] | None:
    """The path, the offset and the inode of the map at that address, and whether it is shared, as Linux lists them."""
    with contextlib.suppress(OSError), _MAPS.open("rb") as lines:
        for line in lines:
            span, access, offset, _, inode, *path = line.removesuffix(b"\n").split(None, 5)
            start, end = (int(edge, 16) for edge in span.split(b"-"))
            if start <= address < end:
                return os.fsdecode(b"".join(path)), int(offset, 16) + address - start, int(inode), b"s" in access
    return None


def _named(memmap: Any) -> tuple[str, int, int, bool]:
    """The same, as far as NumPy knows it."""
    if memmap is None or memmap.filename is None:
        return "", 0, 0, False
    return str(memmap.filename), memmap.offset - memmap.offset % mmap.ALLOCATIONGRANULARITY, 0, memmap.mode != "c"
