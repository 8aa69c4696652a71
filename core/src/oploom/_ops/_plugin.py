"""The core's own ops come through the same hook as any plugin's."""

from collections.abc import Callable

from .._plugins._hooks import hookimpl
from . import _core_ops, _printing
from ._op import Op


@hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(*(value for module in (_core_ops, _printing) for value in vars(module).values() if isinstance(value, Op)))
