"""Arguments that a compiled function is given as they are, and compiled again for."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._base import OploomError
from .._runtime import PlanCache
from .._tracing import current_trace

Function = Callable[..., Any]


def with_static(function: Function, static: Sequence[int | str], compiled: Callable[[Function], Function]) -> Function:
    """A static argument may be given by position or by name, however it was listed."""
    places, versions = _places(function, static), PlanCache[Function]()

    def fixed(values: dict[int | str, Any]) -> Function:
        @functools.wraps(function, updated=())
        def with_values(*args: Any, **kwargs: Any) -> Any:
            named = {name: values.get(name, value) for name, value in kwargs.items()}
            return function(*(values.get(place, value) for place, value in enumerate(args)), **named)

        return compiled(with_values)

    @functools.wraps(function, updated=())
    def called(*args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            return function(*args, **kwargs)
        values = {place: value for place, value in (*enumerate(args), *kwargs.items()) if place in places}
        version = versions.get(
            tuple((place, _key(place, value)) for place, value in values.items()), lambda: fixed(values)
        )
        named = {name: None if name in values else value for name, value in kwargs.items()}
        return version(*(None if place in values else value for place, value in enumerate(args)), **named)

    return called


def _places(function: Function, static: Sequence[int | str]) -> set[int | str]:
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    kinds, places = {p.kind for p in parameters}, set(static)
    for place in static:
        if isinstance(place, int) and 0 <= place < len(positional):
            places.add(positional[place])
        elif place in positional:
            places.add(positional.index(str(place)))
        elif isinstance(place, int) and place >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            continue
        elif not isinstance(place, str) or not (
            inspect.Parameter.VAR_KEYWORD in kinds or any(p.name == place for p in parameters)
        ):
            raise OploomError(f"static has {place!r}, but the function's parameters are {[p.name for p in parameters]}")
    return places


def _key(place: int | str, value: Any) -> Hashable:
    """1, 1.0 and True are equal, as are 0.0 and -0.0, but they compute differently."""
    if isinstance(value, tuple | list):
        return type(value), *(_key(place, item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise OploomError(f"the static argument {place!r} must be hashable, got {type(value).__name__}") from None
    kind: Any = type(value)
    return kind, repr(value) if isinstance(value, float) else value
