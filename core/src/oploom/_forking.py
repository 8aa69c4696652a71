"""Keeping `fork` clear of other threads. A child has only the thread that forked, so it cannot wait for another."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_PATIENCE = 10
"""Seconds that a fork waits. A load may itself need a lock that an earlier fork handler took, such as `logging`'s."""

_lock = threading.RLock()
_finished = threading.Condition(_lock)
_loading: dict[object, int] = {}  # the thread of each load in progress
_waiting_to_fork: set[int] = set()
_forks = 0


class PerProcess(Generic[T]):
    """A value that is made on first use, and made anew in a forked child."""

    __slots__ = ("_make", "made")

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self.made: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self.made[_forks]
        except KeyError:
            return self.made.setdefault(_forks, self._make())


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Other threads wait to fork until this ends. Their child would otherwise hang on a half-imported module.

    The fork then goes first, because it began too early to run the fork handlers of what has just been loaded.
    """
    token, thread = object(), threading.get_ident()
    try:
        with _lock:
            _loading[token] = thread
        yield
    finally:
        with _lock:
            _loading.pop(token, None)
            _finished.notify_all()
            _finished.wait_for(lambda: not _waiting_to_fork or thread in _loading.values())


def once(load: Callable[..., T]) -> Callable[..., T]:
    """As `functools.cache`, but threads that ask at the same time share one call."""
    cached, lock = functools.cache(load), threading.RLock()

    @functools.wraps(load)
    def shared(*args: Any) -> T:
        with loading(), lock:
            return cached(*args)

    return functools.cache(shared)


def _before_fork() -> None:
    _lock.acquire()
    _waiting_to_fork.add(threading.get_ident())
    _finished.wait_for(lambda: _waiting_to_fork.issuperset(_loading.values()), _PATIENCE)


def _in_parent() -> None:
    _waiting_to_fork.discard(threading.get_ident())
    _finished.notify_all()
    _lock.release()


def _in_child() -> None:
    global _forks, _lock, _finished
    _forks, _lock = _forks + 1, threading.RLock()
    _finished = threading.Condition(_lock)
    _waiting_to_fork.clear()
    _loading.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
