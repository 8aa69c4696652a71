"""Telling from its values that a tensor came from a formula. Learned values look like noise, and pass no test here."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import oploom as ol

_MASKED = -1e4
_LINES, _LONGEST_LINE = 16, 256
_SHORTEST_CURVE, _SHORTEST_CYCLE, _HIGHEST_ORDER = 8, 12, 6
_CURVE_ERROR = 2e-3  # above float16's rounding, and far below the noise in the smoothest learned positions
_REPEATED = 0.9


def is_uniform(array: ol.Array) -> bool:
    return bool(array.min() == array.max())


def is_vector(array: ol.Array) -> bool:
    return array.size == max(array.shape, default=1)


def formula(array: ol.Array, *, is_filter: bool) -> str | None:
    """What shows that a formula made the tensor, if anything does. One value throughout shows nothing."""
    ends = lowest, highest = float(array.min()), float(array.max())
    if not np.isfinite(ends).all() or highest <= _MASKED:
        return "a mask"
    if lowest == highest:
        return "a filter that averages" if is_filter and lowest and array.shape[1] == 1 < array[0].size else None
    if (ends == (0, 1) or (lowest <= _MASKED and highest <= 0)) and np.isin(array, ends).all():
        return "a mask"
    if lowest == 0 and not is_vector(array) and np.count_nonzero(array) < array.size / 2:
        return "sparse and never negative, as a filter bank is"
    if is_filter or (is_vector(array) and array.size >= _SHORTEST_CURVE):
        taps = abs(array.reshape(*array.shape[: 2 * is_filter], -1))
        if taps.shape[-1] > 2 and taps.min() < taps.max() and np.array_equal(taps, taps[..., ::-1]):
            return "symmetric, as a window or a designed filter is"
    if array.ndim > 1 and min(array.shape[-2:]) >= _SHORTEST_CURVE:
        corner = array[(0,) * (array.ndim - 2)][:_LONGEST_LINE, :_LONGEST_LINE]
        if not is_uniform(corner) and np.array_equal(corner[1:, 1:], corner[:-1, :-1]):
            return "its values depend only on a distance between positions"
    for lines in _lines(array):
        if _are_curves(lines):
            return "its values follow curves, as sinusoids and windows do"
        if _repeat(lines):
            return "its values repeat, as in a grid"
    return None


def _lines(array: ol.Array) -> Iterator[ol.Array]:
    """For each long axis, the middles of a few lines along it, so that the work does not grow with the tensor."""
    for axis, length in enumerate(array.shape):
        if length >= _SHORTEST_CURVE:
            start, count = max(length - _LONGEST_LINE, 0) // 2, array.size // length
            moved = np.moveaxis(array[None], axis + 1, -1)[..., start : start + _LONGEST_LINE]
            chosen = np.unique(np.linspace(0, count - 1, _LINES).astype(np.int64))
            lines = moved[np.unravel_index(chosen, moved.shape[:-1])].astype(np.float64)
            if len(lines := lines[lines.any(axis=1)]):
                yield lines / abs(lines).max()


def _are_curves(lines: ol.Array) -> bool:
    """Whether each value is a fixed sum of the few before it, which holds for sinusoids, powers and polynomials."""
    order = min(lines.shape[1] // 4, _HIGHEST_ORDER)
    windows = sliding_window_view(lines, order + 1, axis=1)
    windows = windows - windows.mean(axis=1, keepdims=True)
    before, after = windows[..., :-1], windows[..., -1:]
    errors = after - before @ (np.linalg.pinv(before, 1e-10) @ after)
    return bool(np.linalg.norm(errors) < _CURVE_ERROR * np.linalg.norm(after))


def _repeat(lines: ol.Array) -> bool:
    """Whether most lines nearly equal themselves after a shift. Zeros, which pruning leaves, are not counted."""
    ordered = np.sort(lines, axis=1)
    again = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != 0)).sum(axis=1)
    needed = np.maximum(_REPEATED / 2 * np.count_nonzero(lines, axis=1), _SHORTEST_CYCLE - 1)
    if (again >= needed).mean() < 0.5:  # as for nearly all learned values, which are then spared the search
        return False
    found = np.zeros(len(lines), bool)
    for shift in range(1, lines.shape[1] // 2 + 1):
        early, late = lines[:, :-shift], lines[:, shift:]
        counted = (early != 0) | (late != 0)
        matches = (counted & (early == late)).sum(axis=1)
        found |= matches >= np.maximum(_REPEATED * counted.sum(axis=1), _SHORTEST_CYCLE - 1)
    return bool(found.mean() >= 0.5)
