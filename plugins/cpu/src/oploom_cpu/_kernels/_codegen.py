"""Compiling kernels. Equal kernels share their code for as long as any plan uses it."""

import collections
import hashlib
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from oploom_compiler.kernels import RunningKernel, SortKernel

from .._llvm import Function, Library, Machine, host
from ._lines import running_function, sort_function
from ._loop import TiledLoop, chunk_count, loop_function
from ._product import BlockedProduct, Packing, packing_function, product_function

_PLACEHOLDER = "kernel"


class Compiled:
    def __init__(self, library: Library, name: str, chunks: int) -> None:
        self.address, self.chunks, self._library = library.addresses[name], chunks, library


_known: weakref.WeakValueDictionary[Any, Compiled] = weakref.WeakValueDictionary()
_recent: collections.deque[Compiled] = collections.deque(maxlen=512)  # keeps a few alive between short-lived plans


def kernel_function(name: str, kernel: Any, machine: Machine) -> tuple[Function, int]:
    """The code of a kernel that `refine` gave, and the number of chunks to call it for."""
    if isinstance(kernel, TiledLoop):
        return loop_function(name, *kernel, machine), chunk_count(*kernel)
    if isinstance(kernel, BlockedProduct):
        return product_function(name, *kernel, machine), kernel.blocking.chunks
    if isinstance(kernel, Packing):
        return packing_function(name, kernel)
    if isinstance(kernel, RunningKernel):
        return running_function(name, kernel, machine)
    assert isinstance(kernel, SortKernel)
    return sort_function(name, kernel)


def compile_kernels(kernels: Iterable[Any]) -> dict[Any, Compiled]:
    found = {kernel: _known.get(kernel) for kernel in kernels}
    compiled = {kernel: code for kernel, code in found.items() if code is not None}
    missing, modules = {}, {}
    for kernel in (kernel for kernel in found if kernel not in compiled):
        function, chunks = kernel_function(_PLACEHOLDER, kernel, host())
        text = host().module_text([function])
        name = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}"  # the same in any program, for the cache
        missing[kernel], modules[name] = (name, chunks), text.replace(f"@{_PLACEHOLDER}(", f"@{name}(")
    if missing:
        if os.environ.get("OPLOOM_DEBUG") == "2":
            print(*modules.values(), sep="\n", file=sys.stderr)
        library = Library(modules.values(), modules)
        for kernel, (name, chunks) in missing.items():
            compiled[kernel] = _known[kernel] = Compiled(library, name, chunks)
            _recent.append(compiled[kernel])
    return compiled
