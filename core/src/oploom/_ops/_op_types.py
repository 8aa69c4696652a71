"""How a type checker sees a call to an op.

The first overload is the defining function's own signature, which is what editors show. The others let its leading
inputs be anything that an op accepts, arrays and variables alike, while the attributes are still checked.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, overload

from .._tracing import Operand

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
In: TypeAlias = Operand | Sequence[Operand] | None


class Typed(Generic[P, R_co]):
    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self: Typed[Concatenate[Any, Q], R], a: In, /, *args: Q.args, **kwargs: Q.kwargs) -> R: ...
    @overload
    def __call__(self: Typed[Concatenate[Any, Any, Q], R], a: In, b: In, /, *args: Q.args, **kwargs: Q.kwargs) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Q], R], a: In, b: In, c: In, /, *args: Q.args, **kwargs: Q.kwargs
    ) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Any, Q], R],
        a: In,
        b: In,
        c: In,
        d: In,
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Any, Any, Q], R],
        a: In,
        b: In,
        c: In,
        d: In,
        e: In,
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Any, Any, Any, Q], R],
        a: In,
        b: In,
        c: In,
        d: In,
        e: In,
        f: In,
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Any, Any, Any, Any, Q], R],
        a: In,
        b: In,
        c: In,
        d: In,
        e: In,
        f: In,
        g: In,
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> R: ...
    @overload
    def __call__(
        self: Typed[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, Q], R],
        a: In,
        b: In,
        c: In,
        d: In,
        e: In,
        f: In,
        g: In,
        h: In,
        /,
        *args: Q.args,
        **kwargs: Q.kwargs,
    ) -> R: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)
