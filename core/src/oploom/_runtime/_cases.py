"""Keeping work that holds for many sizes, and finding the piece that holds for those at hand."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from .._base import PerProcess, debug
from .._types import Assumptions, Dim, Shape, Symbol, plain_name, size_class
from ._plan_cache import KEPT

T = TypeVar("T")
Binder: TypeAlias = Callable[[dict[str, int]], T | None]
"""Gives the work for the values of its symbols, or None if it has guards of its own and they fail."""


class _Case(NamedTuple):
    assumptions: Assumptions
    bind: Binder[Any] | None


class Cases(Generic[T]):
    """Work that was done under `Assumptions`, for the most recent of them."""

    def __init__(self, *, trace: bool = False) -> None:
        self._trace = trace
        self._cases: list[_Case] = []
        self._making = PerProcess(threading.RLock)

    def get(self, sizes: Mapping[str, int], general: Callable[[Assumptions], Binder[T]], exact: Callable[[], T]) -> T:
        """If `general` fails, `exact` does the work with numbers. It succeeds, or raises an error that shows them."""
        classes = {name: size_class(size) for name, size in sizes.items()}
        if (found := self._found(sizes, classes)) is None:
            with self._making.get():
                if (found := self._found(sizes, classes)) is None:
                    self._cases = [*self._cases, _made(Assumptions(sizes, trace=self._trace), general)][-KEPT:]
                    found = self._found(sizes, classes)
        return found[0] if found else exact()

    def _found(self, sizes: Mapping[str, int], classes: Mapping[str, range]) -> list[T] | None:
        for assumptions, bind in self._cases:
            if assumptions.classes == classes and (values := assumptions.values_at(sizes)) is not None:
                if bind is None:
                    return []
                if (bound := bind(values)) is not None:
                    return [bound]
        return None


def _made(assumptions: Assumptions, general: Callable[[Assumptions], Binder[T]]) -> _Case:
    try:
        case = _Case(assumptions, assumptions.run(lambda: general(assumptions)))
    except Exception as error:  # Users' code may do anything with a size that is no integer.
        if not assumptions.classes:
            raise
        cause = f"{type(error).__name__}: {error}"
        debug(lambda: f"sizes stay fixed for {assumptions}, because of this {cause}")
        return _Case(assumptions, None)
    if assumptions.classes:
        debug(lambda: f"that holds for {assumptions}")
    return case


class ByShapes(Generic[T]):
    """Work on arrays of one list of ranks. It is done with numbers, and then with symbols for the axes that vary.

    Axes that have always been equal share a symbol.
    """

    def __init__(self) -> None:
        self._seen: tuple[list[int | str], Cases[tuple[T, dict[str, int]]]] | None = None

    def forget(self) -> None:
        """Drop the work, but not which axes vary."""
        self._seen = self._seen and (self._seen[0], Cases(trace=True))

    def get(self, shapes: Sequence[Sequence[int]], make: Callable[[list[Shape]], T]) -> tuple[T, dict[str, int]]:
        """What `make` gave for shapes that cover these, and the value of each symbol, by its plain name."""
        sizes = [size for shape in shapes for size in shape]
        before, cases = self._seen or (list(sizes), None)
        names: dict[tuple[int | str, int], str] = {}
        axes = [
            old if old == new else names.setdefault((old, new), f"size{len(names)}")
            for old, new in zip(before, sizes, strict=True)
        ]
        if cases is None or axes != before:
            cases = Cases(trace=True)
            self._seen = axes, cases

        def made_with(dims: Mapping[str, Dim]) -> T:
            flat = (dims[axis] if isinstance(axis, str) else axis for axis in axes)
            return make([tuple(next(flat) for _ in shape) for shape in shapes])

        def general(assumptions: Assumptions) -> Binder[tuple[T, dict[str, int]]]:
            made = made_with(assumptions.dims)
            used = set[str]().union(*(dim.names for dim in assumptions.dims.values() if isinstance(dim, Symbol)))
            return lambda values: (made, {plain_name(name): values[name] for name in used})

        values = {name: size for (_, size), name in names.items()}
        return cases.get(values, general, lambda: (made_with(values), {})) if values else (made_with({}), {})
