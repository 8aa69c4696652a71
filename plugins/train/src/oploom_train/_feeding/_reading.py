"""Reading examples in parts, and ahead of their use."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import oploom as ol
from oploom.internal import Rows

T = TypeVar("T")


def parts(array: ol.Array, step: int = 1) -> Iterator[ol.Array]:
    return Rows(array).parts(step)


def prefetched(items: Iterable[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1, "oploom-data") as thread:
        pending = thread.submit(next, source, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, source, None)
            yield item
