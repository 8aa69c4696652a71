"""The decorators for the three sizes of op. They only build values: `register`, in a plugin's hook, publishes them.

Each decorates a function whose positional parameters are the op's inputs and whose keyword-only ones are its
attributes. They share these options:

- `grad`: a `GradOpDescMakerBase` subclass, or a function of variables.
- `vmap`: how it is batched: `"elementwise"`, `"leading"`, or a function of a `Batch` and the op's arguments.
- `order`: 1 if the gradient cannot be differentiated again, so that trying is an error. By default it can.
- `complex`: true if `grad` holds for complex values too. Otherwise differentiating those is an error.
- `pure`: false if the same inputs can give different outputs. Two uses are then never merged.
- `outputs`: the names of the output slots, `("out",)` by default. `"*name"` holds a list.
- `name`: the op's name, if it is not the function's.
- `samples`, `reference`: inputs to check the op on, and an independent NumPy function to check it against.
- `skip_checks`: the reason for each check that the op is not meant to pass, by the check's name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from .._base import OploomError
from .._ir import Samples, Schema, slot_name
from .._runtime import CompositeOperator, KernelOperator, OperatorBase
from .._types import ShapeSignature, as_dtype
from ._op import Op

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

P = ParamSpec("P")
R = TypeVar("R")
ShapeRule = str | Callable[..., Any]


class Options(TypedDict, total=False):
    grad: Any
    vmap: Literal["elementwise", "leading"] | Callable[..., Any]
    order: Literal[1] | None
    pure: bool
    complex: bool
    skip_checks: Mapping[str, str]
    outputs: Sequence[str]
    name: str
    samples: Samples
    reference: Callable[..., Any]


@overload
def composite(function: Callable[P, R], /) -> Op[P, R]: ...
@overload
def composite(
    *, shape: ShapeRule | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Op[P, R]]: ...
def composite(
    function: Callable[..., Any] | None = None, /, *, shape: ShapeRule | None = None, **options: Unpack[Options]
) -> Any:
    """Define an op as a function of other ops. Its shapes, gradient and kernels are derived unless they are given."""

    def define(function: Callable[..., Any]) -> Any:
        return _define(function, CompositeOperator, shape, options, expansion=function)

    return define if function is None else define(function)


def kernel(
    shape: ShapeRule, /, *, dtypes: Iterable[DTypeLike] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, Any]], Op[P, Any]]:
    """Define an op as a function of NumPy arrays, for the given `dtypes` of its first input or for all.

    `shape` is text such as `"a[n,n], b[n,k] -> out[n,k]"`, or a function with the op's signature from Specs to Specs.
    """
    if isinstance(shape, Op) or not (isinstance(shape, str) or callable(shape)):
        raise OploomError("kernel needs a shape rule first, as in @kernel('x[...] -> out[...]')")
    keys = None if dtypes is None else frozenset(map(as_dtype, dtypes))
    return lambda function: _define(function, KernelOperator, shape, options, kernel=function, dtypes=keys)


def structural(
    operator: type[OperatorBase], /, *, expansion: Callable[..., Any] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, Any]], Op[P, Any]]:
    """Define an op that an `OperatorBase` subclass runs, and that may own blocks. Decorates its shape rule.

    An `expansion` writes the op as other ops, from which its gradient and its native code are derived.
    """
    if not (isinstance(operator, type) and issubclass(operator, OperatorBase)):
        raise OploomError(f"structural needs a subclass of OperatorBase first, got {operator!r}")
    return lambda function: _define(function, operator, function, options, expansion=expansion)


def _define(
    function: Callable[..., Any], operator: type[OperatorBase], shape: ShapeRule | None, options: Options, **parts: Any
) -> Any:
    if unknown := options.keys() - (known := Options.__optional_keys__):
        raise OploomError(f"unknown option {min(unknown)!r}; an op takes {', '.join(sorted(known))}")
    if not callable(function):
        raise OploomError("the decorator needs its arguments, as in @kernel('x[...] -> out[...]')")
    if not callable(options.get("samples", list)):
        raise OploomError("`samples` is a function of a NumPy Generator, as in `lambda rng: [(rng.normal(size=3),)]`")
    name = options.get("name", getattr(function, "__name__", ""))
    if not name.isidentifier():
        raise OploomError(f"an op's name must be an identifier, got {name!r}; pass name=...")
    if not callable(how := options.get("vmap", "leading")) and how not in ("elementwise", "leading"):
        raise OploomError(f"`vmap` is 'elementwise', 'leading' or a function, got {how!r}")
    if options.get("order") not in (1, None):
        raise OploomError("`order` is 1 or None. To stop at the second order, give the gradient's own op `order=1`.")
    rule = ShapeSignature(shape) if isinstance(shape, str) else shape
    signature = rule if isinstance(rule, ShapeSignature) else None
    outputs = options.get("outputs", [entry.name for entry in signature.outputs] if signature else ["out"])
    schema = Schema(function, [outputs] if isinstance(outputs, str) else outputs)
    if signature and [slot_name(e.name) for e in signature.inputs] != [s.name for s in schema.inputs if not s.many]:
        raise OploomError(f"the shape rule {shape!r} must list the inputs of {name}{schema.signature}, in order")
    checks: dict[str, Any] = {key: value for key, value in options.items() if key not in ("name", "outputs")}
    op: Any = functools.update_wrapper(
        Op(name, function, schema, operator, rule, **parts, **checks), function, updated=()
    )
    op.__name__ = name
    return op
