"""The processor that code is generated for, and LLVM's code generator."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

import oploom as ol
from oploom_compiler import KernelCache

from ._ir import Function
from ._llvm import uninterrupted

_CAPS = {"sse4": "avx|fma|f16c|xop|vaes|vpclmul|amx|evex|sha512|sm[34]", "avx2": "avx512|avx10|amx|evex", "avx512": ""}
"""For each cap, the start of the names of the features that it turns off."""


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @functools.cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @functools.cached_property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86

    @functools.cached_property
    def converts_half(self) -> bool:
        return self.has("f16c") or self.is_arm

    def module_text(self, functions: Iterable[Function]) -> str:
        functions = list(functions)
        declarations = {name: text for function in functions for name, text in function.declarations.items()}
        bits = self.vector_bytes * 8
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        parts = [f'target triple = "{self.triple}"', *declarations.values(), *map(Function.text, functions), attributes]
        return "\n".join(parts)

    def code_generator(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=2, jit=True)


@functools.cache
@uninterrupted
def host() -> Machine:
    """This processor, or with OPLOOM_CPU_ISA, a plainer one whose code it can run."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    if not (cap := os.environ.get("OPLOOM_CPU_ISA", "").strip().lower()):
        return machine
    if cap not in _CAPS:
        raise ol.OploomError(f"OPLOOM_CPU_ISA must be one of {', '.join(_CAPS)}; got {cap!r}")
    return capped(machine, cap)


def capped(machine: Machine, cap: str) -> Machine:
    if not machine.is_x86 or not _CAPS[cap]:
        return machine
    features = re.sub(rf"\+(?={_CAPS[cap]})", "-", machine.features)
    return dataclasses.replace(machine, features=features)


_shared_generator = functools.cache(Machine.code_generator)
"""One that has been used holds large tables, which each library would otherwise keep."""

_unused_engines: list[Any] = []


class Library:
    """Modules of IR text, compiled for this process or taken from the disk, and the address of each of `names`.

    Once this object has gone, its code is freed when the next is made.
    """

    def __init__(self, modules: Iterable[str], names: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        machine, cache, fresh, codes = host(), KernelCache("cpu"), {}, []
        for text in modules:
            key = f"{llvmlite.__version__} {llvm.llvm_version_info} {machine} {text}"
            if (code := cache.read(key)) is None:
                code = fresh[key] = _object_code(machine, text)
            codes.append(code)
        self._engine, self.addresses = _linked(machine, codes, names, imports or {})
        weakref.finalize(self, _unused_engines.append, self._engine)
        cache.write(fresh)

    def keep_forever(self) -> None:
        """For code that threads may still be running while Python shuts down."""
        self._engine.detach()


@uninterrupted
def _object_code(machine: Machine, text: str) -> bytes:
    """A context keeps every constant that it has seen, so each module gets its own."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        return bytes(_shared_generator(machine).emit_object(module))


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
    engine.finalize_object()
    return engine, {name: int(engine.get_function_address(name)) for name in names}
