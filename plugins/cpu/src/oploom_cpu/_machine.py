"""The processor that code is generated for, and LLVM's code generator."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from ._ir import Function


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
def host() -> Machine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Library:
    """Functions compiled for this process. Their code is freed with this object."""

    def __init__(self, functions: Iterable[Function]) -> None:
        module = llvm.parse_assembly(host().module_text(functions))
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, host().code_generator())
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def keep_forever(self) -> None:
        """For code that threads may still be running while Python shuts down."""
        self._engine.detach()
