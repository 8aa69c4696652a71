"""Copying examples out of arrays that may be mapped from files, which neither pile up in memory nor change unseen."""

import itertools
from collections.abc import Iterator

import numpy as np

from .._base import OploomError
from .._types import Array
from ._mapped import MappedFile, file_of

_PART_BYTES = 4 << 20
_SMALL_BYTES = 16 << 20  # An array of this size is read once, and kept.
_MOST_IN_MEMORY = 256 << 20
_GAP_BYTES = 4 << 10  # Reading across this costs less than another call.


class Rows:
    """An array's examples: `rows[numbers]` is a copy of those, counted from 0.

    If the array is `mapped`, they are read from its file, and a change to the file is an error.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self._file = file_of(array) if array.size else None
        self._kept: Array | None = None

    @property
    def mapped(self) -> bool:
        return self._file is not None

    def __getitem__(self, numbers: Array) -> Array:
        if self._file is None:
            return self.array[numbers]
        if self.array.nbytes > _SMALL_BYTES:
            return _read(self._file, self.array, numbers)
        if self._kept is None:
            self._kept = _read(self._file, self.array, np.arange(len(self.array)))
        self._file.check()
        return self._kept[numbers]

    def parts(self, step: int = 1) -> Iterator[Array]:
        """Every `step`th example, a few megabytes at a time."""
        if not self.array.ndim:
            yield self.whole()
            return
        span = step * max(_PART_BYTES // max(self.array[:1].nbytes, 64), 1)
        for start in range(0, len(self.array), span):
            yield self[np.arange(start, min(start + span, len(self.array)), step)]

    def whole(self) -> Array:
        """The array, out of reach of changes to its file. A large one is copied to a temporary file."""
        import tempfile

        if self._file is None:
            return self.array
        if self.array.nbytes <= _MOST_IN_MEMORY:
            return _read(self._file, self.array[None], np.arange(1)).reshape(self.array.shape)
        try:
            with tempfile.TemporaryFile() as copy:
                copy.writelines(np.ascontiguousarray(part).view(np.uint8).data for part in self.parts())
                copy.flush()
                return np.asarray(np.memmap(copy, self.array.dtype, "r", shape=self.array.shape))
        except OSError as error:
            raise OploomError(
                f"cannot copy the data to {tempfile.gettempdir()}, where it cannot change while it is all in use: "
                f"{error.strerror}. Run it in batches, or set TMPDIR to a folder with room."
            ) from None


def _read(file: MappedFile, array: Array, numbers: Array) -> Array:
    file.check()
    if file.readable and len(numbers):
        if numbers.min() < 0 or numbers.max() >= len(array):
            raise IndexError(f"the examples are numbered from 0 to {len(array) - 1}")
        rows = _gathered(file, array, numbers)
    else:
        rows = array[numbers]
        file.release()
    file.check()
    return rows


def _gathered(file: MappedFile, array: Array, numbers: Array) -> Array:
    """An example is one piece of the file, or as in Fortran order, one for each place along the axes that lie wider."""
    pitch = (len(array) > 1 and abs(array.strides[0])) or _PART_BYTES
    outer = [axis for axis in range(1, array.ndim) if abs(array.strides[axis]) > pitch]
    axes = [*outer, 0, *(axis for axis in range(1, array.ndim) if axis not in outer)]
    starts = numbers.astype(np.int64) * array.strides[0]
    for axis in reversed(outer):
        starts = np.add.outer(np.arange(array.shape[axis]) * array.strides[axis], starts)
    piece = array.transpose(axes)[(0,) * (len(outer) + 1) + (...,)]
    pieces = _pieces(file, piece, starts.ravel())
    return np.ascontiguousarray(pieces.reshape(starts.shape + piece.shape).transpose(np.argsort(axes)))


def _pieces(file: MappedFile, piece: Array, starts: Array) -> Array:
    """Copies of what lies as `piece` does, at these distances from it. Near ones are read together, in a run."""
    low, high = np.lib.array_utils.byte_bounds(piece)
    order = np.argsort(starts, kind="stable")
    starts, size = starts[order], high - low
    apart = (np.diff(starts) > size + _GAP_BYTES) | (np.diff(starts // _PART_BYTES) > 0)
    edges = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(starts)]])
    firsts = starts[edges[:-1]]
    places = np.concatenate([[0], np.cumsum(starts[edges[1:] - 1] + size - firsts)])  # of the runs, laid end to end
    found = starts + np.repeat(places[:-1] - firsts, np.diff(edges))
    result = np.empty((len(starts), *piece.shape), piece.dtype)
    groups = np.flatnonzero(np.diff(places[:-1] // _PART_BYTES, prepend=-1)).tolist()
    for first, last in itertools.pairwise([*groups, len(firsts)]):
        bounds = (places[first : last + 1] - places[first]).tolist()
        buffer = np.empty(bounds[-1], np.uint8).data
        for start, (begin, end) in zip(firsts[first:last].tolist(), itertools.pairwise(bounds), strict=True):
            file.read(low + start, buffer[begin:end])
        shape, taken = (len(buffer) - size + 1, *piece.shape), slice(edges[first], edges[last])
        at_each_byte = np.ndarray(shape, piece.dtype, buffer, piece.ctypes.data - low, (1, *piece.strides))
        result[order[taken]] = at_each_byte[found[taken] - places[first]]
    return result
