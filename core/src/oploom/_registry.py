"""Looking up ops, grad makers and kernels in the enabled plugins."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _catalog, _selection
from ._catalog import LOCAL, Plugin
from ._errors import OploomError, suggest
from ._spec import as_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from ._op import AnyOp
    from ._spec import DType

_local_ops: dict[str, AnyOp] = {}


class Kernel(NamedTuple):
    function: Callable[..., Any]
    device: str
    dtypes: frozenset[DType] | None
    provider: str

    def __str__(self) -> str:
        dtypes = ", ".join(sorted(map(str, self.dtypes))) if self.dtypes else "any dtype"
        return f"{self.device} ({dtypes}) from {self.provider}"


def op(type: str) -> AnyOp:
    """The op of that type, such as `"activations.softplus"`. Its plugin is loaded if need be."""
    return _op(type, _selection.current())


@functools.lru_cache(maxsize=4096)
def _op(type: str, selection: _selection.Selection) -> AnyOp:
    family, dot, name = type.partition(".")
    if not dot:
        raise OploomError(f"unknown op {type!r}: a type has the form 'plugin.name'. `oploom ops` lists them.")
    if family == LOCAL:
        table = _local_ops
    elif family not in _catalog.plugins():
        raise OploomError(
            f"the op {type!r} needs the plugin {family!r}, which is not installed. "
            f"Install the package oploom-{family.replace('_', '-')}. Installed: {', '.join(_catalog.plugins())}."
        )
    elif reason := selection.why_off(family, ops=True):
        raise OploomError(f"the op {type!r} is not available: {reason}")
    else:
        table = ops_of(_catalog.plugins()[family])
    if name not in table:
        raise OploomError(f"unknown op {type!r}. {suggest(type, (f'{family}.{known}' for known in table))}")
    return table[name]


def ops_of(plugin: Plugin) -> dict[str, AnyOp]:
    from ._op import Op

    def register(table: dict[str, AnyOp], *ops: AnyOp) -> None:
        for new in ops:
            if not isinstance(new, Op):
                raise OploomError(f"{new!r} is not an op; decorate it with composite, kernel or structural")
            if table.setdefault(new.name, new) is not new:
                raise OploomError(f"two ops are named {new.name!r}")

    table = plugin.table("oploom_register_ops", register)
    for name, registered in table.items():
        registered._type = registered._type or f"{plugin.name}.{name}"
    return table


def assign_type(new: AnyOp) -> str:
    """Give an op that was imported directly its type: its plugin's, or else a local one."""
    package = new.function.__module__.partition(".")[0]
    for plugin in _catalog.plugins().values():
        if plugin.module.partition(".")[0] == package:
            ops_of(plugin)
    if new._type is None:
        # A redefinition gets a type of its own, so that programs made with the earlier one keep their meaning.
        names = itertools.chain([new.name], (f"{new.name}_{n}" for n in itertools.count(2)))
        new._type = f"{LOCAL}.{next(name for name in names if _local_ops.setdefault(name, new) is new)}"
    return new._type


def grad_maker(type: str) -> Any:
    """The op's maker, or None."""
    claims = [] if (own := op(type).grad) is None else [(type.partition(".")[0], own)]

    def register(table: dict[str, list[Any]], op_type: str, maker: Any) -> None:
        table.setdefault(op_type, []).append(maker)

    for plugin in _extenders(type, _selection.current()):
        claims += [
            (plugin.name, maker) for maker in plugin.table("oploom_register_grad_makers", register).get(type, ())
        ]
    if len(claims) > 1:
        raise OploomError(f"the plugins {claims[0][0]!r} and {claims[1][0]!r} both give {type} a gradient; disable one")
    return claims[0][1] if claims else None


def kernels(type: str) -> list[Kernel]:
    """The kernels that plugins have registered for an op, which come before the op's own."""
    return _kernels(type, _selection.current())


@functools.lru_cache(maxsize=4096)
def _kernels(type: str, selection: _selection.Selection) -> list[Kernel]:
    def register(
        provider: str,
        table: dict[str, list[Kernel]],
        op_type: str,
        function: Callable[..., Any],
        *,
        device: str = "numpy",
        dtypes: Iterable[DTypeLike] | None = None,
    ) -> None:
        keys = None if dtypes is None else frozenset(map(as_dtype, dtypes))
        table.setdefault(op_type, []).append(Kernel(function, device, keys, provider))

    return [
        kernel
        for plugin in _extenders(type, selection)
        for kernel in plugin.table("oploom_register_kernels", functools.partial(register, plugin.name)).get(type, ())
    ]


def _extenders(type: str, selection: _selection.Selection) -> Iterator[Plugin]:
    family = type.partition(".")[0]
    for plugin in _catalog.plugins().values():
        extends = plugin.name == family or family in map(_catalog.normalized, plugin.offers.get("extends", ()))
        if extends and not selection.why_off(plugin.name, ops="devices" not in plugin.offers):
            yield plugin
