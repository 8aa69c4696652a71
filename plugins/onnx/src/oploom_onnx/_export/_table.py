"""Which converter an op has: this plugin's own, or one that another plugin registers."""

import functools

import oploom as ol

from .._hooks import registrations
from . import (
    _activations,
    _arithmetic,
    _bits,
    _checks,
    _elementary,
    _images,
    _indexing,
    _layers,
    _linalg,
    _order,
    _recurrent,
    _sums,
    _views,
)
from ._use import Converter

_MODULES = (
    _activations,
    _arithmetic,
    _bits,
    _checks,
    _elementary,
    _images,
    _indexing,
    _layers,
    _linalg,
    _order,
    _recurrent,
    _sums,
    _views,
)
_OWN: dict[str, Converter] = {
    op_type: converter for module in _MODULES for op_type, converter in module.CONVERTERS.items()
}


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
