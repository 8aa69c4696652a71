"""Every length of a vector's tail, by dtype, way of reading and use, on each instruction set that the host has.

LLVM picks instructions by patterns, and a wrong pattern shows in few of these combinations. So each gets a kernel of
its own, which is checked against NumPy. A seeded sample runs by default, and OPLOOM_SWEEP=all runs every one.
"""

import itertools
import os
import random
import re
import weakref

import llvmlite.binding as llvm
import numpy as np
import pytest

import oploom as ol
import oploom_compiler
import oploom_math as xp
from oploom_cpu import _device
from oploom_cpu._kernels import _codegen, _elements
from oploom_cpu._llvm import _generating, _library, _machine
from plugins.cpu.tests.llvm.test_other_machines import MACHINES

DTYPES = [np.dtype(code).name for code in "?bhiqBHIQefd"] + ["bfloat16"]
READS = {  # the elements stored for each one read, and how to read them along the last axis
    "contiguous": (1, lambda xp, x, index: x),
    "broadcast": (1, lambda xp, x, index: xp.broadcast_to(x[..., :1], x.shape)),
    "reversed": (1, lambda xp, x, index: x[..., ::-1]),
    "every second": (2, lambda xp, x, index: x[..., ::2]),
    "every third, reversed": (3, lambda xp, x, index: x[..., ::-3]),
    "every fifth": (5, lambda xp, x, index: x[..., 1::5]),
    "gathered": (1, lambda xp, x, index: x[..., index]),
}
USES = {  # functions of a namespace, what was read, another array like it, and a condition
    "where else 0": lambda xp, x, y, c: xp.where(c, x, x.dtype.type(0)),
    "where else another": lambda xp, x, y, c: xp.where(c, y, x),
    "where on itself": lambda xp, x, y, c: xp.where(x > y, x, x.dtype.type(1)),
    "less": lambda xp, x, y, c: x < y,
    "equal": lambda xp, x, y, c: x == y,
    "maximum": lambda xp, x, y, c: xp.maximum(x, y),
    **{f"to {name}": lambda xp, x, y, c, name=name: xp.astype(x, name) for name in DTYPES},
    "sum": lambda xp, x, y, c: xp.sum(x, axis=-1),
    "max": lambda xp, x, y, c: xp.max(x, axis=-1),
    "masked min": lambda xp, x, y, c: xp.min(xp.where(c, x, y), axis=-1),
    "column sum": lambda xp, x, y, c: xp.sum(x, axis=0),
    "column running sum": lambda xp, x, y, c: xp.cumulative_sum(x, axis=0),
    "product": lambda xp, x, y, c: xp.where(c, np.ones((3, 3), x.dtype) @ x, y),
}
WITH_MORE_LANES = ("sum", "max", "masked min")
WITH_ROWS = ("max", "column sum", "column running sum", "product")
SAMPLED = 14


def instruction_sets():
    host = _machine.host()
    caps = [cap for cap, feature in [("sse4", "sse4.2"), ("avx2", "avx2"), ("avx512", "avx512f")] if host.has(feature)]
    return {cap: _machine.capped(host, cap) for cap in caps} or {"host": host}


def combinations():
    every = [(d, read, use) for d, read, use in itertools.product(DTYPES, READS, USES) if use != f"to {d}"]
    for name in instruction_sets():
        chosen = every if os.environ.get("OPLOOM_SWEEP") == "all" else random.Random(name).sample(every, SAMPLED)
        yield from ((name, *combination) for combination in chosen)


def generate_for(machine, monkeypatch):
    for module in (_codegen, _device, _generating, _library):
        monkeypatch.setattr(module, "host", lambda: machine)
    monkeypatch.setattr(_codegen, "_known", weakref.WeakValueDictionary())


def lengths(lanes, use):
    """Each tail alone and after a whole vector. A long reduction takes four vectors at a time."""
    longer = range(32 * lanes + 1, 36 * lanes) if use in WITH_MORE_LANES else ()
    return [*range(1, 2 * lanes), *longer]


def check(machine, dtype, read, use, masked=False):
    """`masked` tails are those of a plan for any length."""
    (stored, reading), function = READS[read], USES[use]
    narrowest = 4 if use.startswith("to ") else max(np.dtype(dtype).itemsize, 4)
    sizes, rows = lengths(machine.vector_bytes // narrowest, use), (3,) * (use in WITH_ROWS)

    def drawn(seed, n):
        """Small whole numbers, which every dtype holds, and whose sums are exact. An odd seed flips the condition."""
        rng, count = np.random.default_rng([seed // 2, n]), 2 if dtype == "bool" else 100 if n < 64 else 4
        low = -count if dtype.startswith(("int", "float", "bfloat")) and not use.startswith("to uint") else 0
        x, y = (rng.integers(low, count, (*rows, size)).astype(dtype) for size in (stored * n, n))
        return x, rng.integers(-n, n, n), y, rng.integers(0, 2, (*rows, n)) == seed % 2

    def applied(namespace, cases):
        return [function(namespace, reading(namespace, x, index), y, c) for x, index, y, c in cases]

    def reference(cases):
        """NumPy's own sums of bfloat16 round at each term."""
        if dtype != "bfloat16" or not any(word in use for word in ("sum", "product")):
            return applied(np, cases)
        wide = [(x.astype("f"), index, y.astype("f"), c) for x, index, y, c in cases]
        return [result.astype(dtype) for result in applied(np, wide)]

    compiled = ol.jit(lambda cases: applied(xp, cases), "cpu")
    if masked:
        shapes = {"x": (*rows, f"{stored}*n"), "index": ["n"], "y": (*rows, "n"), "c": (*rows, "n")}
        specs = {name: ol.Spec(shape, x.dtype) for (name, shape), x in zip(shapes.items(), drawn(0, 1), strict=True)}
        program, executor = (
            ol.trace(lambda x, index, y, c: applied(xp, [(x, index, y, c)])[0], **specs),
            ol.Executor("cpu"),
        )
        sizes = [*range(2, 12), *range(64, 128), *(range(512, 576) if use in WITH_MORE_LANES else ())]

        def compiled(cases):
            return [executor.run(program, dict(zip(specs, case, strict=True)))["out"] for case in cases]

    for seed in range(2 if masked else 4):
        cases = [drawn(seed, n) for n in sizes]
        for n, actual, expected in zip(sizes, compiled(cases), reference(cases), strict=True):
            np.testing.assert_array_equal(actual, expected, f"length {n}", strict=True)


@pytest.mark.parametrize(("instructions", "dtype", "read", "use"), list(combinations()))
@pytest.mark.parametrize("tails", ["fixed", "masked"])
def test_tails(tails, instructions, dtype, read, use, monkeypatch):
    monkeypatch.setenv("OPLOOM_CACHE_MB", "0")
    generate_for(machine := instruction_sets()[instructions], monkeypatch)
    check(machine, dtype, read, use, tails == "masked")


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_two_lanes_of_64_bits_under_a_select(dtype):
    check(_machine.host(), dtype, "contiguous", "where else 0")


def spare_lanes_repeat_the_first(self, loaded, dtype, picks):
    value = loaded.shuffle(picks + picks[:1] * (self._lanes - len(picks)) if len(picks) > 1 else picks)
    return value.differs(0) if dtype.kind == "b" else value


@pytest.mark.parametrize("name", ["avx512", "avx512fp16"])
@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_no_tail_is_loaded_as_its_first_element_twice(name, dtype, monkeypatch):
    """The fault that LLVM 22 has on AVX-512, as any host can see it."""
    machine = MACHINES[name][0]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    block, _ = ol.trace_block(lambda c, x: [xp.where(c, x, 0)], [ol.Spec([10], bool), ol.Spec([10], dtype)])
    (step,) = oploom_compiler.schedule(block, _device.CpuDevice("cpu").target(machine)).steps

    def duplicates():
        text = machine.module_text([_codegen.kernel_function("kernel", step.kernel, machine)[0]])
        return re.search(
            r"vmovddup|vpbroadcastq\s+\d*\(", machine.code_generator().emit_assembly(llvm.parse_assembly(text))
        )

    assert not duplicates()
    monkeypatch.setattr(_elements.Elements, "_in_registers", spare_lanes_repeat_the_first)
    assert duplicates(), "this LLVM no longer shows the fault in this way"


def test_code_that_was_cached_with_the_fault_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("OPLOOM_CACHE_DIR", str(tmp_path))

    def selected():
        generate_for(_machine.host(), monkeypatch)
        return ol.jit(lambda c, x: xp.where(c, x, 0), "cpu")(np.ones(10, bool), np.arange(1, 11))

    with monkeypatch.context() as faulty:
        faulty.setattr(_elements.Elements, "_in_registers", spare_lanes_repeat_the_first)
        selected()
    assert any(path.is_file() for path in tmp_path.rglob("*"))
    assert selected().tolist() == list(range(1, 11))
