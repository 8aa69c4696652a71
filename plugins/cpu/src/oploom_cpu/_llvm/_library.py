"""Loading machine code into this process."""

import ctypes
import re
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

import oploom as ol

from ._machine import Machine, host
from ._safety import uninterrupted

_HELPER = re.compile(rb"\0(__(?:trunc|extend|fix|float)\w+)(?=\0)")

_unused_engines: list[Any] = []
"""They wait for `_linked`, since a finalizer may run on the main thread, where llvmlite must not."""


class Library:
    """Machine code, loaded into this process, and the address of each of `names`.

    Once this object has gone, its code is freed when the next is made.
    """

    def __init__(self, codes: Iterable[bytes], names: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        self._engine, self.addresses = _linked(host(), codes, names, imports or {})
        weakref.finalize(self, _unused_engines.append, self._engine)

    def keep_forever(self) -> None:
        """For code that threads may still be running while Python shuts down."""
        self._engine.detach()


@uninterrupted
def _linked(
    machine: Machine, codes: Iterable[bytes], names: Iterable[str], imports: Mapping[str, int]
) -> tuple[Any, dict[str, int]]:
    _unused_engines.clear()
    for symbol, address in imports.items():
        llvm.add_symbol(symbol, address)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(machine.module_text([])), machine.code_generator())
    for code in codes:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        _check_helpers(code)
    engine.finalize_object()
    return engine, {name: int(engine.get_function_address(name)) for name in names}


def _check_helpers(code: bytes) -> None:
    """LLVM may call a C compiler's helper for a conversion, and links one that is missing as a null pointer."""
    for name in map(bytes.decode, _HELPER.findall(code)):
        if not llvm.address_of_symbol(name) and not hasattr(ctypes.pythonapi, name):
            raise ol.OploomError(f"LLVM's code for this program needs {name}, which is missing; use the device numpy")
