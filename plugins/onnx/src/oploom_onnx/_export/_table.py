"""Which converter an op has: this plugin's own, or one that another plugin registers."""

import functools
import importlib
import pkgutil
from collections import ChainMap

import oploom as ol

from .._hooks import registrations
from . import _converters
from ._use import Converter

_MODULES = [f"{_converters.__name__}.{module.name}" for module in pkgutil.iter_modules(_converters.__path__)]
_OWN: dict[str, Converter] = dict(ChainMap(*(getattr(importlib.import_module(m), "CONVERTERS", {}) for m in _MODULES)))


@functools.cache
def _from_plugins() -> dict[str, dict[str, Converter]]:
    table: dict[str, dict[str, Converter]] = {}
    for plugin, (op_type, converter) in registrations("oploom_onnx_register_exporters", _registration):
        table.setdefault(op_type, {})[plugin] = converter
    return table


def _registration(op_type: str, converter: Converter) -> tuple[str, Converter]:
    if not isinstance(op_type, str) or "." not in op_type or not callable(converter):
        raise TypeError(f"register takes an op's type, such as 'snake.snake', and a function; got {op_type!r} first")
    return op_type, converter


def converter_for(op_type: str) -> Converter | None:
    claims = _from_plugins().get(op_type, {})
    if len(claims) > 1:
        raise ol.OploomError(f"the plugins {' and '.join(map(repr, claims))} each export {op_type}; keep only one")
    return next(iter(claims.values()), _OWN.get(op_type))
