"""Ctrl-C can stop a `with` before it restores a context variable. A trace left current would spoil later calls."""

import contextvars
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """Whatever the function sets is dropped when it ends, however it ends."""

    @functools.wraps(function)
    def in_own_context(*args: P.args, **kwargs: P.kwargs) -> T:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return in_own_context
