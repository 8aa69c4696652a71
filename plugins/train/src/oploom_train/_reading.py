"""Reading examples from arrays that may be mapped from files, without those files piling up in memory."""

import itertools
import math
import mmap
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

import oploom as ol

T = TypeVar("T")
_WINDOW = 2 << 20  # the most that the system maps in for one touch
_WINDOWS_KEPT = 8
_PART_BYTES = 4 << 20


class Rows:
    """Copies examples out of an array. It hands a read-only file's pages back to the system once they are copied."""

    def __init__(self, array: ol.Array) -> None:
        self.array = array
        self.row_bytes = max(array.itemsize * math.prod(array.shape[1:]), 1)
        owner: Any = array
        while isinstance(owner, np.ndarray | memoryview):
            owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        self.mapped = isinstance(owner, mmap.mmap)
        self._file: mmap.mmap | None = None
        self._touched: set[int] = set()
        # A writable map may hold changes that exist nowhere else.
        if self.mapped and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly:
            self._file, self._start = owner, array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data

    def __getitem__(self, examples: ol.Array) -> ol.Array:
        if self._file is None or len(self._file) <= _WINDOW * _WINDOWS_KEPT:
            return self.array[examples]
        if not self.array.flags.c_contiguous:  # An example may lie all over the file.
            rows = self.array[examples]
            self._file.madvise(mmap.MADV_DONTNEED)
            return rows
        rows = np.empty((len(examples), *self.array.shape[1:]), self.array.dtype)
        order = np.argsort(examples)
        starts = self._start + examples[order] * self.row_bytes
        firsts, lasts = starts // _WINDOW, (starts + self.row_bytes - 1) // _WINDOW
        edges = np.flatnonzero(np.diff(firsts, prepend=-1))[::_WINDOWS_KEPT]
        for low, high in itertools.pairwise([*edges.tolist(), len(order)]):
            rows[order[low:high]] = self.array[examples[order[low:high]]]
            self._touched.update(firsts[low:high].tolist(), lasts[low:high].tolist())
            if len(self._touched) >= _WINDOWS_KEPT:
                self.release()
        return rows

    def release(self) -> None:
        """Windows that are near each other go in one call, and those of one example always do."""
        windows, near = sorted(self._touched), _WINDOWS_KEPT + self.row_bytes // _WINDOW
        self._touched.clear()
        while self._file is not None and windows:
            first = last = windows.pop()
            while windows and first - windows[-1] <= near:
                first = windows.pop()
            self._file.madvise(mmap.MADV_DONTNEED, first * _WINDOW, (last + 1 - first) * _WINDOW)


def parts(array: ol.Array, step: int = 1) -> Iterator[ol.Array]:
    """Every `step`th example, a few megabytes at a time."""
    if not array.ndim:
        yield array
        return
    rows = Rows(array)
    span = step * max(_PART_BYTES // max(rows.row_bytes, 64), 1)
    for start in range(0, len(array), span):
        yield rows[np.arange(start, min(start + span, len(array)), step)]
    rows.release()


def prefetched(items: Iterable[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is in use."""
    source = iter(items)

    def following() -> T | None:
        return next(source, None)

    with ThreadPoolExecutor(1, "oploom-data") as thread:
        pending = thread.submit(following)
        while (item := pending.result()) is not None:
            pending = thread.submit(following)
            yield item
