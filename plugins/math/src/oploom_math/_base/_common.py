"""What the op modules share: axes, shapes, and operands that may be arrays or variables."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import oploom as ol
from oploom.dims import Dim, Shape
from oploom.dtypes import is_integer
from oploom.internal import from_producer, suggest

Axes: TypeAlias = int | tuple[int, ...] | None
_RENAMED = {"array": "asarray", "power": "pow", "absolute": "abs", "sigmoid": "logistic", "gammaln": "lgamma"}


def operand(x: Any) -> ol.Var:
    """`x` with a shape and a dtype. Outside a trace that is an array, which every op takes as it takes a Var."""
    if isinstance(x, ol.dims.Symbol):
        x = ol.op("core.dim_value")(value=x)
    return x if isinstance(x, ol.Var) else array(x)  # type: ignore[return-value]


def unchanged(x: ol.Var) -> ol.Var:
    """The result of a function that has nothing to do. As an op's would be, an array's is in new memory."""
    return x if isinstance(x, ol.Var) else np.array(x, order="C")


def check_device(device: Any) -> None:
    """The Array API's `device`, which is NumPy's "cpu" for every array. A whole program runs on one of oploom's."""
    if device not in (None, "cpu"):
        raise ol.OploomError(f"an array cannot be placed on {device!r}; give `device` to `jit` or to an Executor")


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A supported dtype. None is float64, as in NumPy."""
    return ol.Spec((), np.float64 if dtype is None else dtype).dtype


def array(value: Any, dtype: Any = None) -> ol.Array:
    try:
        return np.asarray(from_producer(value), None if dtype is None else as_dtype(dtype))
    except (OverflowError, TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ol.OploomError(f"cannot make an array of this {type(value).__name__}: {error}") from None


def integer(value: Any, what: str) -> int:
    if not isinstance(value, int | np.integer) and not (isinstance(value, np.ndarray) and _is_index(value)):
        raise ol.OploomError(f"{what} must be an integer, got {value!r}")
    return int(value)


def _is_index(value: ol.Array) -> bool:
    return not value.ndim and is_integer(value)


def as_size(value: Any, what: str) -> Dim:
    if not isinstance(value, ol.dims.Symbol) and (value := integer(value, what)) < 0:
        raise ol.OploomError(f"{what} cannot be negative, got {value}")
    return value  # type: ignore[no-any-return]


def one_axis(axis: int, ndim: int) -> int:
    if not -ndim <= (axis := integer(axis, "an axis")) < ndim:
        raise ol.OploomError(f"axis {axis} is out of range for rank {ndim}")
    return axis % ndim


def all_axes(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(one_axis(a, ndim) for a in (axis if isinstance(axis, Sequence) else [axis]))
    if len(set(axes)) < len(axes):
        raise ol.OploomError(f"an axis is repeated in {axis}")
    return axes


def check_axes(axes: Sequence[int], ndim: int) -> None:
    """Primitives take axes in one form only, so that devices need not normalise them."""
    if all_axes(axes, ndim) != tuple(axes):
        raise ValueError(f"a primitive's axes cannot be negative, got {axes}")


def check_at_least(least: int, what: str, values: Sequence[Dim]) -> None:
    if any(ol.dims.is_known(value) and value < least for value in values):
        raise ValueError(f"{what} must be at least {least}, got {ol.dims.format_shape(values)}")


def check_lengths(count: int, **attrs: Sequence[Any]) -> None:
    for name, values in attrs.items():
        if len(values) != count:
            raise ValueError(f"{name} must have {count} entries, got {len(values)}")


def as_shape(shape: Dim | Sequence[Dim]) -> Shape:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def replaced(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def sum_to(x: ol.Operand, /, shape: Sequence[Dim]) -> ol.Var:
    """Sum `x` down to a shape that broadcasts to its own, as the gradient of a broadcast operand needs."""
    x = operand(x)
    # By its type, since the gradients of a sum and of a broadcast each need the other.
    return unchanged(x) if ol.dims.same(x.shape, tuple(shape)) else ol.op("math.sum_to")(x, shape=tuple(shape))


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """Those axes, in an array that has a batch axis before them."""
    return tuple(axis + 1 for axis in axes)


def missing(module: str, name: str, known: Sequence[str]) -> AttributeError:
    """For a name that a namespace lacks."""
    hint = _RENAMED.get(name, name.replace("arc", "a"))
    return AttributeError(f"{module} has no {name!r}. {f'Use {hint!r}.' if hint in known else suggest(name, known)}")
