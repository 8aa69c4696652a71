"""From IR text to machine code: from the disk, or else on every core while the caller writes the next module."""

import _thread
import functools
import os
import queue
import sys
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from oploom_compiler import KernelCache

from ._machine import Machine, host, thread_count
from ._safety import TURNS, emit_unlocked


def toolchain() -> str:
    """All that decides the code, but for its source."""
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {host()}"


def object_codes(
    modules: Iterable[tuple[str, str]], done: Callable[[int], None] = lambda count: None
) -> dict[str, bytes]:
    """The code of each named module. `done` is told how many have it so far."""
    cache, prefix, workers = KernelCache("cpu"), toolchain(), _Workers(host())
    codes, keys = dict[str, bytes](), dict[str, str]()
    try:
        for name, text in modules:
            if name in codes or name in keys:
                continue
            if os.environ.get("OPLOOM_DEBUG") == "2":
                print(text, file=sys.stderr)
            if (code := cache.read(key := f"{prefix} {text}")) is None:
                keys[name] = key
                workers.add(name, text)
            else:
                codes[name] = code
        for _ in keys:
            name, result = workers.results.get()
            if isinstance(result, BaseException):
                raise result
            codes[name] = result
            done(len(codes))
    finally:
        workers.stop()
    cache.write({key: codes[name] for name, key in keys.items()})
    return codes


class _Workers:
    """Threads that last for one batch. As with `uninterrupted`, Ctrl-C then reaches only the wait for them."""

    def __init__(self, machine: Machine) -> None:
        self.results: queue.SimpleQueue[tuple[str, bytes | BaseException]] = queue.SimpleQueue()
        self._jobs: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._machine, self._started, self._stopped = machine, 0, False

    def add(self, name: str, text: str) -> None:
        if self._started < min(thread_count(), len(TURNS)) and not sys.is_finalizing():
            try:
                _thread.start_new_thread(self._work, (self._started,))
                self._started += 1
            except RuntimeError:  # The process may have no more threads.
                pass
        if self._started:
            self._jobs.put((name, text))
        else:
            self.results.put((name, _object_code(self._machine, text, 0)))

    def stop(self) -> None:
        self._stopped = True
        self._jobs.put(None)

    def _work(self, turn: int) -> None:
        while (job := self._jobs.get()) and not self._stopped:
            try:
                self.results.put((job[0], _object_code(self._machine, job[1], turn)))
            except BaseException as error:
                self.results.put((job[0], error))
        self._jobs.put(None)


@functools.cache
def _generator(machine: Machine, turn: int) -> Any:
    """One that has been used holds large tables, so there are few."""
    return machine.code_generator()


def _object_code(machine: Machine, text: str, turn: int) -> bytes:
    """A context keeps every constant that it has seen, so each module gets its own."""
    with TURNS[turn], llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return emit_unlocked(_generator(machine, turn), module)
