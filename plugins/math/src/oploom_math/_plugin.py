"""The hooks."""

import sys
from collections.abc import Callable

import oploom as ol

from . import _contract, _creation, _elementwise, _gather, _manipulation, _reduce, _scalar, _scan, _views

_MODULES = (_contract, _creation, _elementwise, _gather, _manipulation, _reduce, _scalar, _scan, _views)


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for module in _MODULES for value in vars(module).values() if isinstance(value, ol.Op)))


@ol.hookimpl
def oploom_register_namespace(register: Callable[..., None]) -> None:
    register(sys.modules[__package__])
