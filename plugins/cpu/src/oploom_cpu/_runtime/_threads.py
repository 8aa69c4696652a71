"""Starting the process's one pool of worker threads."""

import ctypes
import threading

from oploom.internal import PerProcess

from .._kernels import SCRATCH_BYTES
from .._llvm import thread_count
from . import _pool
from ._arrays import ALIGNMENT
from ._entry import runtime_addresses


def _start(workers: int) -> int:
    """Workers are bare threads with no Python state. They outlive the interpreter, so their memory is never freed."""
    word = ctypes.c_ssize_t

    def python(name: str, *args: int) -> int:
        return int(ctypes.PYFUNCTYPE(word, *[word] * len(args))((name, ctypes.pythonapi))(*args))

    def allocate(nbytes: int) -> int:
        address = python("PyMem_Calloc", 1, nbytes + 2 * ALIGNMENT)
        if not address:
            raise MemoryError
        return address + -address % (2 * ALIGNMENT)

    size = _pool.FIRST_WORKER + workers * _pool.WORKER_SIZE
    address = allocate(8 * size)
    fields = (ctypes.c_int64 * size).from_address(address)
    fields[_pool.WORKER_COUNT] = workers
    fields[_pool.MAIN_THREAD] = threading.main_thread().ident or 0
    for first in range(_pool.FIRST_WORKER, size, _pool.WORKER_SIZE):
        lock = python("PyThread_allocate_lock")
        python("PyThread_acquire_lock", lock, 1)  # Held from the start: a worker sleeps by waiting for it.
        fields[first + _pool.LOCK], fields[first + _pool.POOL] = lock, address
        fields[first + _pool.SCRATCH] = allocate(SCRATCH_BYTES)
        python("PyThread_start_new_thread", runtime_addresses()["work"], address + 8 * first)
    return address


pool = PerProcess(lambda: _start(thread_count() - 1), in_turn=True).get
"""The pool's address. Its workers start on first use, and again in a forked child, which has none of its parent's."""
