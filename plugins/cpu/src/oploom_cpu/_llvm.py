"""Calling llvmlite safely in a process that may be interrupted or forked."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

import llvmlite.binding as llvm

P = ParamSpec("P")
T = TypeVar("T")


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Runs it off the main thread, the only one that Ctrl-C reaches. The wait for it can still be interrupted.

    llvmlite manages its lock and its pointers in Python. Cut short, it leaves the lock held, or frees memory twice.
    """

    @functools.wraps(function)
    def sheltered(*args: P.args, **kwargs: P.kwargs) -> T:
        if threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(function(*args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)

        (thread := threading.Thread(target=run, name="oploom-llvm")).start()
        thread.join()
        return outcome.result()

    return sheltered


if hasattr(os, "register_at_fork"):
    # Every call to LLVM holds this lock. A child that was forked in the middle of one could never make another.
    _lock = llvm.ffi.lib._lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
