import ctypes
import dataclasses
import mmap
import os
import weakref

import numpy as np
import pytest

import oploom as ol
from oploom.tree import flatten
from oploom_compiler import _formulas, _fuse, _lower_views, _slabs, _storage
from oploom_cpu import _blocking, _codegen, _device, _lines, _machine, _tiling


@dataclasses.dataclass(frozen=True)
class _Resized(_machine.Machine):
    """The host with other vectors. LLVM splits or widens them, so the code for another processor can run here."""

    vector_bytes: int = 0
    vector_registers: int = 0


@pytest.fixture(params=[None, (64, 32), (16, 32), (16, 16)], ids=["host", "avx512", "neon", "sse"])
def vectors(request, monkeypatch):
    """Runs a test once for each layout of vector registers."""
    if request.param:
        machine = _Resized(*dataclasses.astuple(_machine.host()), *request.param)
        for module in (_device, _codegen):
            monkeypatch.setattr(module, "host", lambda: machine)
        monkeypatch.setattr(_codegen, "_known", weakref.WeakValueDictionary())


@pytest.fixture
def low_limits(monkeypatch):
    """Call it with a seed. Small arrays then take the paths of large ones, and short formulas those of long ones."""

    def lower(seed):
        limits = {
            _tiling: {"_WORK_PER_CHUNK": 20, "_LONGEST_CHAIN": 2, "_SHORTEST_RUN": 1, "_MOST_ROWS_IN_REGISTERS": 2},
            _blocking: {"_CYCLES_PER_CHUNK": 2, "_CYCLES_PER_TASK": 0, "_CYCLES_PER_LAUNCH": 0, "_DEEPEST_BLOCK": 5},
            _lines: {"_ELEMENTS_PER_CHUNK": 16},
            _lower_views: {"_LARGEST_FILLED_WHOLE": 0},
            _slabs: {"_FEWEST_SLABS": 2, "_FEWEST_ROWS": 1, "_FEWEST_ROWS_IN_A_LOOP": 1, "_LEAST_WORK": seed % 2 * 100},
            _codegen: {"_known": {}},
        }
        if seed % 3:
            limits |= {
                _formulas: {"_MOST_TERMS": 6},
                _fuse: {"_MOST_WRITES": 3},
                _storage: {"_LONGEST_FORMULA": 3 + seed % 10},
            }
        for module, values in limits.items():
            for name, value in values.items():
                monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(_blocking, "_cheapest", _blocking._cheapest.__wrapped__)

    return lower


def _before_a_guard_page(array):
    """A copy that ends where accessible memory does, so that a vector which overruns it faults."""
    if os.name != "posix":
        return array.copy()
    end = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture
def agree():
    """Asserts that `cpu` gives exactly what `numpy` does, and leaves alone the arguments that are not donated."""

    def check(function, *args, donate=(), signed_zeros=False):
        with np.errstate(all="ignore"):
            expected = flatten(ol.jit(function, "numpy")(*args))[0]
            fed = [_before_a_guard_page(arg) for arg in args]
            actual = flatten(ol.jit(function, "cpu", donate=donate)(*fed))[0]
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"result {position}")
            if signed_zeros and wanted.dtype.kind == "f":
                zero = wanted == 0
                np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(wanted[zero]), f"result {position}")
        for position in set(range(len(args))) - set(donate):
            np.testing.assert_array_equal(fed[position], args[position], err_msg=f"argument {position}")

    return check
