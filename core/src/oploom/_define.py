"""The decorators for the three sizes of op. They only build values: `register`, in a plugin's hook, publishes them.

Each decorates a function whose positional parameters are the op's inputs and whose keyword-only ones are its
attributes. They share these options:

- `grad`: a `GradOpDescMakerBase` subclass, or a function of variables.
- `outputs`: the names of the output slots, `("out",)` by default. `"*name"` holds a list.
- `name`: the op's name, if it is not the function's.
- `samples`, `reference`: inputs to check the op on, and an independent NumPy function to check it against.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from ._errors import OploomError
from ._op import Op, Samples
from ._operator import CompositeOperator, KernelOperator, OperatorBase
from ._schema import Schema, slot_name
from ._shape_signature import ShapeSignature
from ._spec import as_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

P = ParamSpec("P")
R = TypeVar("R")
ShapeRule = str | Callable[..., Any]


class Options(TypedDict, total=False):
    grad: Any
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

    def define(function: Callable[..., Any]) -> Op[..., Any]:
        return _define(function, CompositeOperator, shape, options, expansion=function)

    return define if function is None else define(function)


def kernel(
    shape: ShapeRule, /, *, dtypes: Iterable[DTypeLike] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Any]], Op[..., Any]]:
    """Define an op as a function of NumPy arrays, for the given `dtypes` of its first input or for all.

    `shape` is text such as `"a[n,n], b[n,k] -> out[n,k]"`, or a function with the op's signature from Specs to Specs.
    """
    if isinstance(shape, Op) or not (isinstance(shape, str) or callable(shape)):
        raise OploomError("kernel needs a shape rule first, as in @kernel('x[...] -> out[...]')")
    keys = None if dtypes is None else frozenset(map(as_dtype, dtypes))
    return lambda function: _define(function, KernelOperator, shape, options, kernel=function, dtypes=keys)


def structural(
    operator: type[OperatorBase], /, *, expansion: Callable[..., Any] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Any]], Op[..., Any]]:
    """Define an op that an `OperatorBase` subclass runs, and that may own blocks. Decorates its shape rule.

    An `expansion` writes the op as other ops, from which its gradient and its native code are derived.
    """
    if not (isinstance(operator, type) and issubclass(operator, OperatorBase)):
        raise OploomError(f"structural needs a subclass of OperatorBase first, got {operator!r}")
    return lambda function: _define(function, operator, function, options, expansion=expansion)


def _define(
    function: Callable[..., Any], operator: type[OperatorBase], shape: ShapeRule | None, options: Options, **parts: Any
) -> Op[..., Any]:
    for unknown in options.keys() - Options.__optional_keys__:
        raise OploomError(f"unknown option {unknown!r}; an op takes {', '.join(sorted(Options.__optional_keys__))}")
    name = options.get("name", getattr(function, "__name__", ""))
    if not name.isidentifier():
        raise OploomError(f"an op's name must be an identifier, got {name!r}; pass name=...")
    rule = ShapeSignature(shape) if isinstance(shape, str) else shape
    signature = rule if isinstance(rule, ShapeSignature) else None
    outputs = options.get("outputs", [entry.name for entry in signature.outputs] if signature else ["out"])
    schema = Schema(function, [outputs] if isinstance(outputs, str) else outputs)
    if signature and [slot_name(e.name) for e in signature.inputs] != [s.name for s in schema.inputs if not s.many]:
        raise OploomError(f"the shape rule {shape!r} must list the inputs of {name}{schema.signature}, in order")
    checks: dict[str, Any] = {key: options.get(key) for key in ("grad", "samples", "reference")}
    return Op(name, function, schema, operator, rule, **parts, **checks)
