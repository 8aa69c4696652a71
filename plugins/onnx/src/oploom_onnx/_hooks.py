"""The hooks through which other plugins add converters. A module that has them is named in the group `oploom.onnx`."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import pluggy

import oploom as ol
from oploom.internal import extensions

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

    def register(table: dict[int, T], *args: Any, **options: Any) -> None:
        table[len(table)] = record(*args, **options)

    found: list[tuple[str, T]] = []
    for plugin in extensions("oploom.onnx"):
        try:
            found += [(plugin.name, entry) for entry in plugin.table(hook, register, _Hooks).values()]
        except ol.OploomError:
            message = f"the ONNX converters of the plugin {plugin.name!r} failed to load: {plugin.fault}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return found
