"""The hooks."""

import sys
from collections.abc import Callable

import oploom as ol


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    register(*(value for module in modules for value in vars(module).values() if isinstance(value, ol.Op)))


@ol.hookimpl
def oploom_register_namespace(register: Callable[..., None]) -> None:
    register(sys.modules[__package__])
