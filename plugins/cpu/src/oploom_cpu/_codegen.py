"""Compiling kernels. Equal kernels share their code for as long as any plan uses it."""

import collections
import functools
import os
import sys
import weakref
from collections.abc import Iterable

from oploom_compiler.kernels import Kernel, LoopKernel, RunningKernel, SortKernel

from ._blocking import block
from ._ir import Function
from ._lines import running_function, sort_function
from ._loops import chunk_count, loop_function
from ._machine import Library, Machine, host
from ._product import product_function
from ._tiling import Tiling, tile


class Compiled:
    def __init__(self, library: Library, name: str, chunks: int) -> None:
        self.address, self.chunks, self._library = library.address(name), chunks, library


_known: weakref.WeakValueDictionary[Kernel, Compiled] = weakref.WeakValueDictionary()
_recent: collections.deque[Compiled] = collections.deque(maxlen=512)  # keeps a few alive between short-lived plans


@functools.lru_cache(maxsize=1024)
def tiling(kernel: LoopKernel, machine: Machine) -> Tiling:
    return tile(kernel, machine)


def kernel_function(name: str, kernel: Kernel, machine: Machine) -> tuple[Function, int]:
    """The kernel's code, and the number of chunks to call it for."""
    if isinstance(kernel, LoopKernel):
        return loop_function(name, kernel, tiling(kernel, machine)), chunk_count(kernel, tiling(kernel, machine))
    if isinstance(kernel, RunningKernel):
        return running_function(name, kernel, machine)
    if isinstance(kernel, SortKernel):
        return sort_function(name, kernel)
    blocking = block(kernel, machine)
    return product_function(name, kernel, blocking, machine), blocking.chunks


def compile_kernels(kernels: Iterable[Kernel]) -> dict[Kernel, Compiled]:
    found = {kernel: _known.get(kernel) for kernel in kernels}
    compiled = {kernel: code for kernel, code in found.items() if code is not None}
    if missing := {f"kernel{i}": kernel for i, kernel in enumerate(found) if kernel not in compiled}:
        functions = {name: kernel_function(name, kernel, host()) for name, kernel in missing.items()}
        if os.environ.get("OPLOOM_DEBUG") == "2":
            print(host().module_text(function for function, _ in functions.values()), file=sys.stderr)
        library = Library(function for function, _ in functions.values())
        for name, kernel in missing.items():
            compiled[kernel] = _known[kernel] = Compiled(library, name, functions[name][1])
            _recent.append(compiled[kernel])
    return compiled
