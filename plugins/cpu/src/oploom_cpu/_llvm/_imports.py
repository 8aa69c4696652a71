"""The C functions that the native runtime calls. Most are Python's own, which are the same on every platform."""

import ctypes
import os

from ._ir import Function, Type, Value

_PREFIX = "oploom_"


def call(f: Function, returns: Type, name: str, *args: Value) -> Value:
    return f.call(returns, _PREFIX + name, *args)


def imported(functions: list[Function]) -> dict[str, int]:
    """The address of each symbol that these functions reach through `call`."""
    symbols = {symbol for function in functions for symbol in function.declarations if symbol.startswith(_PREFIX)}
    return {symbol: _address(symbol.removeprefix(_PREFIX)) for symbol in symbols}


def _address(name: str) -> int:
    if name.startswith("Py"):
        function = ctypes.pythonapi[name]
    elif os.name == "nt":
        library, name = {
            "sched_yield": ("kernel32", "SwitchToThread"),
            "timespec_get": ("ucrtbase", "_timespec64_get"),
        }[name]
        function = ctypes.CDLL(library)[name]
    else:
        function = ctypes.CDLL(None)[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
