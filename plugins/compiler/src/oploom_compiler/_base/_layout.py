"""Layouts: affine maps from a flat, row-major index to a position in a flat array. Every view is one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._sizes import hint, quotient, rank, split, surely

_kept = functools.lru_cache(maxsize=1024)  # Equal layers ask the same questions.


class Layout(NamedTuple):
    """`(size, stride)` for each axis, outermost first. Axes are merged where possible, so equal maps are equal."""

    axes: tuple[tuple[int, int], ...]
    offset: int = 0

    @staticmethod
    def of(sizes: Iterable[int], strides: Iterable[int], offset: int = 0) -> Layout:
        axes: list[tuple[int, int]] = []
        for size, stride in zip(sizes, strides, strict=True):
            if size == 1:
                continue
            if axes and axes[-1][1] == size * stride:
                size *= axes.pop()[0]
            axes.append((size, stride))
        return Layout(tuple(axes), offset)

    @staticmethod
    def along(axes: Sequence[tuple[int, int]], offset: int = 0) -> Layout:
        return Layout.of([size for size, _ in axes], [stride for _, stride in axes], offset)

    @staticmethod
    def identity(size: int) -> Layout:
        return Layout.of([size], [1])

    @property
    def size(self) -> int:
        return math.prod(size for size, _ in self.axes)

    @property
    @_kept
    def cuts(self) -> frozenset[int]:
        """Where a loop nest over the flat index must start a new loop, as the number of iterations inside it."""
        return frozenset(row_major([size for size, _ in self.axes])[:-1])

    @_kept
    def strides_over(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """The stride for each loop of a nest that has all of this layout's cuts."""
        places = row_major([size for size, _ in self.axes])

        def stride(inside: int) -> int:
            return next(s * n for (_, s), p in zip(self.axes, places, strict=True) if (n := quotient(inside, p)))

        return tuple(
            stride(inside) if size not in (0, 1) else 0 for size, inside in zip(sizes, row_major(sizes), strict=True)
        )

    def split(self, sizes: Sequence[int]) -> list[Layout] | None:
        """One layout for each axis of the shape `sizes`, leaving out the offset; None if the axes are entangled."""
        places = row_major(sizes)
        nest = loop_nest(self.size, self.cuts.union(places))
        if nest is None:
            return None
        loops = list(zip(nest, self.strides_over(nest), row_major(nest), strict=True))
        bounds = [(rank(place), rank(place * size)) for size, place in zip(sizes, places, strict=True)]
        parts = ([loop for loop in loops if low <= rank(loop[2]) < high] for low, high in bounds)
        return [Layout.of([n for n, _, _ in part], [stride for _, stride, _ in part]) for part in parts]

    @_kept
    def then(self, view: Layout) -> Layout | None:
        """This map followed by `view`, or None if the two together are not affine."""
        if not view.axes:
            return Layout.of([self.size], [0], view.offset)
        sizes = [size for size, _ in view.axes]
        places = row_major(sizes)
        lowest = self.offset + sum((size - 1) * stride for size, stride in self.axes if stride < 0)
        if (digits := _digits(lowest, places)) is None:
            return None
        offset = view.offset + sum(digit * stride for digit, (_, stride) in zip(digits, view.axes, strict=True))
        result: list[tuple[int, int]] = []
        for size, stride in reversed(self.axes):
            step, sign = abs(stride), -1 if stride < 0 else 1
            while size not in (0, 1) and step:
                axis, stepped = next((axis, n) for axis, place in enumerate(places) if (n := quotient(step, place)))
                count = quotient(sizes[axis], stepped) or 1  # If it fills this axis, the rest goes on in the next.
                count = size if count == 1 or quotient(size, count) is None else count
                digits[axis] += (count - 1) * stepped
                if not surely(digits[axis] + 1, sizes[axis]):
                    return None
                result.append((count, sign * stepped * view.axes[axis][1]))
                offset -= (count - 1) * result[-1][1] * (sign < 0)
                size, step = size // count, step * count
            result.append((size, 0))
        return Layout.along(result[::-1], offset)

    @_kept
    def inverse(self) -> Layout | None:
        """The map back, if this one only permutes axes."""
        sizes = [size for size, _ in self.axes]
        order = sorted(range(len(sizes)), key=lambda axis: rank(self.axes[axis][1]), reverse=True)
        if self.offset or [self.axes[axis][1] for axis in order] != list(row_major([sizes[axis] for axis in order])):
            return None
        return permutation(sizes, order)

    @property
    def strides(self) -> list[int]:
        return [stride for _, stride in self.axes]

    @_kept
    def densely(self) -> tuple[Layout, Layout]:
        """This map as two: one onto a dense array that has its axes of non-zero stride, and one from that array."""
        kept = [(size, stride) for size, stride in self.axes if stride]
        places = iter(row_major([size for size, _ in kept]))
        onto = Layout.of([size for size, _ in self.axes], [next(places) if stride else 0 for stride in self.strides])
        return onto, Layout.along(kept, self.offset)


def permutation(sizes: Sequence[int], order: Sequence[int]) -> Layout:
    """The view of an array of the shape `sizes` that has its axes in `order`."""
    places = row_major(sizes)
    return Layout.of([sizes[axis] for axis in order], [places[axis] for axis in order])


def row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    return _places(*sizes[1:]) if sizes else ()


@_kept
def _places(*inner: int) -> tuple[int, ...]:
    return tuple(math.prod(inner[axis:]) for axis in range(len(inner) + 1))


def loop_nest(size: int, cuts: Iterable[int]) -> tuple[int, ...] | None:
    """The sizes of the fewest loops over `size` elements that have all these cuts, or None if they conflict."""
    steps = list(itertools.pairwise(sorted({1, size, *cuts}, key=rank, reverse=True)))
    nest = tuple(quotient(outer, inner) or 0 for outer, inner in steps)
    return nest if all(nest) else None


def _digits(position: int, places: Sequence[int]) -> list[int] | None:
    """Its index along each axis, unless that has no formula."""
    digits = []
    for place in places:
        digit, position = split(position, place)
        more = hint(position) // hint(place)  # as for 7*n over 5*n, or n - 1 over n
        digit, position = digit + more, position - more * place
        if not (surely(0, position) and surely(position + 1, place)):
            return None
        digits.append(digit)
    return digits
