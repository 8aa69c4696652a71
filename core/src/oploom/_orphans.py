"""The imports that other threads had not finished at a fork. In the child, Python would wait for them for ever."""

import importlib
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Orphans:
    """An importer that runs such a module again from its top, in the object that other modules may already hold."""

    def __init__(self, modules: dict[str, Any]) -> None:
        self._modules = modules
        self._specs = {name: module.__spec__ for name, module in modules.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self._modules else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._modules.pop(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__ = spec = self._specs[module.__spec__.name]
        try:
            spec.loader.exec_module(module)
        finally:
            spec._initializing = False


def adopt_imports() -> None:
    """Called in a forked child. Python has no public way to see or drop its modules' locks."""
    locks, modules = importlib._bootstrap._module_locks, {}  # type: ignore[attr-defined]
    for name, held in list(locks.items()):
        if getattr(held(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                modules[name] = sys.modules.pop(name)
    if modules:
        sys.meta_path.insert(0, _Orphans(modules))
