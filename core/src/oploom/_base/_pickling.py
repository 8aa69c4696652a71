"""Sending compiled functions and ops to other processes. Plans stay behind, and are made again there."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar, cast

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


class _Function(functools.partial[Any]):
    """A function that `recipe` can make again. As a `partial`, it adds no Python frame to a call."""

    _recipe: Callable[[], Any]
    __qualname__: str

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__ if _is_named(self, self.__qualname__) else (self._recipe, ())

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<compiled function {self.__qualname__}>"


def picklable(transform: Callable[P, F]) -> Callable[P, F]:
    """What `transform` returns pickles by name if it replaced a `def`, and otherwise as the call that made it."""

    @functools.wraps(transform)
    def recorded(*args: P.args, **kwargs: P.kwargs) -> F:
        made = transform(*args, **kwargs)
        function = made if isinstance(made, _Function) else functools.update_wrapper(_Function(made), made)
        vars(function).update(vars(made), _recipe=functools.partial(recorded, *args, **kwargs))
        return cast(F, function)

    return recorded


def global_name(value: Any) -> str:
    """The name that `pickle` finds `value` under in its module. If there is none, `pickle` says so."""
    own: str = value.__qualname__
    names: dict[str, Any] = getattr(sys.modules.get(value.__module__), "__dict__", {})
    return next((name for name in [own, *names] if _is_named(value, name)), own)


def _is_named(value: Any, name: str) -> bool:
    found = sys.modules.get(value.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value
