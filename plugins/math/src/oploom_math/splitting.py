"""Primitives on complex numbers, as primitives on their two parts. So a device needs no complex arithmetic.

`real`, `imag` and `complex` remain, and cancel wherever they meet. A primitive with no rule here keeps its kernel.
"""

from collections.abc import Callable
from typing import Any

import oploom as ol
from oploom.dtypes import DType, is_complex, part_of, promoted
from oploom.internal import alone

from ._elementwise import _scalar as s
from ._elementwise import complex_op, imag_op, real_op
from ._elementwise._composed import hypot
from ._shapes import broadcast_to, full

__all__ = ["cancelled", "in_parts", "paired", "paired_spec"]

_Parts = tuple[ol.Var, ol.Var]
_MOVES = "reshape permute_dims broadcast_to slice flip windows fold concat gather scatter pad"
_LINEAR = {
    "core.accumulate",
    "core.barrier",
    *(f"math.{n}" for n in f"{_MOVES} add subtract negative rint where sum_to".split()),
}


def paired_spec(spec: ol.Spec) -> ol.Spec:
    """As it is in memory: a complex value is floats, with a last axis of 2."""
    return ol.Spec((*spec.shape, 2), part_of(spec)) if is_complex(spec) else spec


def paired(array: ol.Array) -> ol.Array:
    return array.reshape(-1).view(part_of(array)).reshape(*array.shape, 2) if is_complex(array) else array


def in_parts(block: ol.BlockDesc, op: ol.OpDesc) -> ol.BlockDesc | None:
    """A block from the op's inputs to its output, if it has complex values and a rule."""
    casts_to = [op.attrs["dtype"]] if op.type == "math.astype" else []
    if not any(map(is_complex, [*map(block.spec, op.input_vars), *casts_to])):
        return None
    is_linear = op.type in _LINEAR or (op.type in ("math.reduce", "math.cumulate") and op.attrs["function"] == "sum")
    if not is_linear and op.type not in _RULES:
        return None
    single = alone(block, op)
    (out,) = map(single.spec, single.results)

    def split(*xs: ol.Var) -> list[ol.Var]:
        made = _each_part(op, out.dtype, xs) if is_linear else _RULES[op.type](out, *xs, **op.attrs)
        return [complex_op(*(broadcast_to(x, out.shape) for x in made)) if is_complex(out) else made]

    return ol.trace_block(split, list(map(block.spec, op.input_vars)))[0]


def cancelled(op: ol.OpDesc, maker: Callable[[str], ol.OpDesc | None]) -> str | None:
    """The variable that the op gives back, if it only undoes the making of its inputs."""
    if op.type in ("math.real", "math.imag"):
        whole = maker(op.input_vars[0])
        return whole.input_vars[op.type == "math.imag"] if whole and whole.type == "math.complex" else None
    first, second = map(maker, op.input_vars) if op.type == "math.complex" else (None, None)
    if first and second and (first.type, second.type) == ("math.real", "math.imag"):
        return first.input_vars[0] if first.input_vars == second.input_vars else None
    return None


def _parts(x: ol.Var, dtype: Any) -> _Parts:
    if not is_complex(x):
        return s.astype(x, part_of(dtype)), full(x.shape, 0, dtype=part_of(dtype))
    return s.astype(real_op(x), part_of(dtype)), s.astype(imag_op(x), part_of(dtype))


def _each_part(op: ol.OpDesc, dtype: DType, xs: tuple[ol.Var, ...]) -> Any:
    definition, given = ol.op(op.type), iter(xs)
    values = {slot: [next(given) for _ in names] for slot, names in op.inputs.items()}

    def part(which: int) -> Any:
        inputs = {
            slot: held if slot in ("indices", "condition") else [_parts(x, dtype)[which] for x in held]
            for slot, held in values.items()
        }
        attrs = {**op.attrs, "value": 0} if which and op.type == "math.pad" else op.attrs
        return definition(*definition.arguments(inputs), **attrs)

    return part(0), part(1)


def _bilinear(product: Callable[..., ol.Var]) -> Callable[..., _Parts]:
    def rule(out: ol.Spec, x1: ol.Var, x2: ol.Var, **attrs: Any) -> _Parts:
        def times(a: ol.Var, b: ol.Var) -> ol.Var:
            return product(a, b, **attrs)

        (a, b), (c, d) = _parts(x1, out), _parts(x2, out)
        if not is_complex(x1) or not is_complex(x2):
            return times(a, c), times(b, c) if is_complex(x1) else times(a, d)
        return times(a, c) - times(b, d), times(a, d) + times(b, c)

    return rule


def _divide(out: ol.Spec, x1: ol.Var, x2: ol.Var) -> _Parts:
    """Smith's way, in which no square can overflow."""
    (a, b), (c, d) = _parts(x1, out), _parts(x2, out)
    if not is_complex(x2):
        return a / c, b / c
    is_flat = abs(c) >= abs(d)
    large, small = s.where(is_flat, c, d), s.where(is_flat, d, c)
    ratio = s.where(large == 0, 0, small / large)
    p, q, length = s.where(is_flat, 1, ratio), s.where(is_flat, ratio, 1), large + small * ratio
    return (a * p + b * q) / length, (b * p - a * q) / length


def _exp(out: ol.Spec, x: ol.Var) -> _Parts:
    a, b = _parts(x, out)
    return s.exp(a) * s.cos(b), s.where(b == 0, b, s.exp(a) * s.sin(b))


def _sign(out: ol.Spec, x: ol.Var) -> _Parts:
    a, b = _parts(x, out)
    length = s.where((a == 0) & (b == 0), 1, hypot(a, b))
    return a / length, b / length


def _equal(out: ol.Spec, x1: ol.Var, x2: ol.Var) -> ol.Var:
    (a, b), (c, d) = (_parts(x, promoted(x1, x2)) for x in (x1, x2))
    return (a == c) & (b == d)


def _cast(out: ol.Spec, x: ol.Var, dtype: DType) -> Any:
    return _parts(x, dtype) if is_complex(dtype) else (real_op(x) != 0) | (imag_op(x) != 0)


def _filled(value: int) -> Callable[..., _Parts]:
    return lambda out, x: (full((), value, dtype=part_of(out)), full((), 0, dtype=part_of(out)))


_RULES: dict[str, Callable[..., Any]] = {
    "math.multiply": _bilinear(s.multiply),
    "math.contract": _bilinear(lambda a, b, **attrs: ol.op("math.contract")(a, b, **attrs)),
    "math.divide": _divide,
    "math.exp": _exp,
    "math.abs": lambda out, x: hypot(*_parts(x, x)),
    "math.sign": _sign,
    "math.equal": _equal,
    "math.not_equal": lambda *args: ~_equal(*args),
    "math.astype": _cast,
    "core.zeros_like": _filled(0),
    "core.ones_like": _filled(1),
}
