"""Calling llvmlite safely in a process that may be interrupted or forked."""

import _thread
import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import llvmlite.binding as llvm

P = ParamSpec("P")
T = TypeVar("T")


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Runs it off the main thread, the only one that Ctrl-C reaches. The wait for it can still be interrupted.

    llvmlite manages its lock and its pointers in Python. Cut short, it leaves the lock held, or frees memory twice.
    """

    @functools.wraps(function)
    def sheltered(*args: P.args, **kwargs: P.kwargs) -> T:
        # A thread that starts while Python shuts down never runs, so the wait for it would not end.
        if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
            return function(*args, **kwargs)
        results: list[T] = []
        errors: list[BaseException] = []

        def run() -> None:
            try:
                results.append(function(*args, **kwargs))
            except BaseException as error:
                errors.append(error)
            finally:
                running.release()

        running = threading.Lock()
        running.acquire()
        try:
            _thread.start_new_thread(run, ())  # Ctrl-C inside `Thread.start` can turn into a RuntimeError.
        except RuntimeError:  # The process may have no more threads.
            return function(*args, **kwargs)
        running.acquire()
        if errors:
            raise errors.pop()
        return results.pop()

    return sheltered


def emit_unlocked(generator: Any, module: Any) -> bytes:
    """As `generator.emit_object`, but without llvmlite's one lock. The caller holds one of `TURNS`.

    LLVM lets threads work at once if each has its own generator, and its own context for the module.
    """
    with llvm.ffi.OutputString() as error:
        if not (buffer := llvm.ffi.lib._lib.LLVMPY_TargetMachineEmitToMemory(generator, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(llvm.ffi.lib.LLVMPY_GetBufferStart(buffer), llvm.ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _acquire() -> None:
    for lock in (*TURNS, _lock):
        lock.acquire()


def _release() -> None:
    for lock in (*TURNS, _lock):
        with contextlib.suppress(RuntimeError):  # It is not held if the fork began while this was being imported.
            lock.release()


TURNS = [threading.RLock() for _ in range(8)]
_lock = llvm.ffi.lib._lock._lock
"""Every call to LLVM holds it or a turn. A child that was forked in the middle of one could never make another."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
