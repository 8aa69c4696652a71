"""Which converter an op has: this plugin's own, or one that another plugin registers."""

from . import (
    _activations,
    _arithmetic,
    _bits,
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


def converter_for(op_type: str) -> Converter | None:
    return _OWN.get(op_type)
