"""The hooks through which other plugins add converters. A module that has them is named in the group `oploom.onnx`."""

import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, TypeVar

import pluggy

T = TypeVar("T")
_hookspec = pluggy.HookspecMarker("oploom_onnx")
hookimpl = pluggy.HookimplMarker("oploom_onnx")


class _Hooks:
    @staticmethod
    @_hookspec
    def oploom_onnx_register_importers(register: Callable[..., None]) -> None:
        """`register(op_type, converter, domain="", since=1)`, for that opset of the domain and later ones."""

    @staticmethod
    @_hookspec
    def oploom_onnx_register_exporters(register: Callable[..., None]) -> None:
        """`register(op_type, converter)`, for an oploom op such as `"snake.snake"`."""


def registrations(hook: str, record: Callable[..., T]) -> list[tuple[str, T]]:
    """Each plugin's name with `record(...)` of each call that its hook makes. A broken plugin is left out whole."""
    found: list[tuple[str, T]] = []
    for point in sorted(entry_points(group="oploom.onnx"), key=lambda point: point.name):
        try:
            found += [(point.name, entry) for entry in _called(point.load(), hook, record)]
        except Exception as error:
            message = (
                f"the ONNX converters of the plugin {point.name!r} failed to load: {type(error).__name__}: {error}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return found


def _called(module: ModuleType, hook: str, record: Callable[..., T]) -> list[T]:
    entries: list[T] = []

    def register(*args: Any, **options: Any) -> None:
        entries.append(record(*args, **options))

    for name, value in vars(module).items():
        if name.startswith("oploom_onnx_register_") and not hasattr(value, "oploom_onnx_impl"):
            raise TypeError(f"{name} lacks the decorator @oploom_onnx.hookimpl")
    manager = pluggy.PluginManager("oploom_onnx")
    manager.add_hookspecs(_Hooks)
    manager.register(module)
    manager.check_pending()
    getattr(manager.hook, hook)(register=register)
    return entries
