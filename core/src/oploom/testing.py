"""Checks for an op, driven by the `samples` and `reference` that it declares.

A sample is a tuple of the op's inputs, with a dict of attributes last if it needs one. Floating-point inputs are
float64; values are checked in float32 too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import _catalog, _registry
from ._backward import append_backward
from ._block import BlockDesc, owned_blocks
from ._core_ops import identity, zeros_like
from ._descs import OpDesc
from ._errors import OploomError
from ._jit import jit
from ._op import AnyOp
from ._samples import Sample, samples_of
from ._spec import Array, Spec
from ._tracing import trace_block
from .tree import flatten

__all__ = ["check_gradients", "check_op", "ops_of"]

_TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11}
_STEP = 1e-6
_GRADIENT_TOLERANCE = 1e-6


def ops_of(plugin: str) -> list[AnyOp]:
    """The ops that an installed plugin registers."""
    if (name := _catalog.normalized(plugin)) not in _catalog.plugins():
        raise OploomError(f"no plugin named {plugin!r} is installed")
    return list(_registry.ops_of(_catalog.plugins()[name]).values())


def check_op(op: AnyOp, device: str = "numpy", *, order: int = 2) -> None:
    """Raise AssertionError unless, on every sample, the op matches its reference and leaves its inputs alone, and
    its gradients up to `order` match finite differences."""
    if op.samples is None or op.reference is None:
        raise AssertionError(f"{op.type} cannot be checked: give it `samples=` and `reference=`")
    for sample in samples_of(op):
        where = f"{op.type} on {device}, given {sample.arrays} and {sample.attrs}"

        def applied(*values: Any, sample: Sample = sample) -> list[Any]:
            return sample.call(op, values)

        compiled = jit(applied, device)
        for variant in _variants(sample.arrays, fixed_dtypes=bool(owned_blocks(OpDesc(op.type, attrs=sample.attrs)))):
            before = [array.copy() for array in variant]
            with np.errstate(all="ignore"):
                expected = sample.call(
                    op.reference, [a.astype(np.float64) if a.dtype.kind == "f" else a for a in before]
                )
            _assert_match(compiled(*variant), expected, where)
            for array, original in zip(variant, before, strict=True):
                np.testing.assert_array_equal(array, original, err_msg=f"an input was changed by {where}")
        check_gradients(applied, sample.arrays, device, order=order, label=where)


def check_gradients(
    function: Callable[..., Any], args: Sequence[Array], device: str = "numpy", *, order: int = 2, label: str = ""
) -> None:
    """Raise AssertionError unless the gradients for each float64 argument match central differences.

    Each is compared along a random direction, with random weights on the outputs; then so are its own gradients.
    """
    rng = np.random.default_rng(1)
    args = [np.asarray(arg) for arg in args]
    for level in range(1, order + 1):
        results = trace_block(lambda *xs, function=function: _leaves(function(*xs)), list(map(Spec.of, args)))[0]
        weights = {i: rng.normal(size=spec.shape) for i, spec in _float64_results(results)}
        positions = [i for i, arg in enumerate(args) if arg.dtype == np.float64]
        if not weights or not positions:
            return
        forward, function = jit(function, device), _weighted_gradient(function, positions, weights)
        for position, grad in zip(positions, jit(function, device)(*args), strict=True):
            direction = rng.normal(size=args[position].shape)

            def moved(step: float, forward: Any = forward, at: int = position, way: Array = direction) -> list[Array]:
                return _leaves(forward(*args[:at], np.asarray(args[at] + step * way), *args[at + 1 :]))

            after, before = moved(_STEP), moved(-_STEP)
            numeric = sum(np.sum((after[i] - before[i]) * weight) for i, weight in weights.items()) / (2 * _STEP)
            analytic, scale = np.sum(grad * direction), 1 + np.sum(np.abs(grad * direction))
            if not abs(numeric - analytic) <= _GRADIENT_TOLERANCE * scale:
                raise AssertionError(
                    f"the gradient of order {level} for argument {position} gives {analytic} along a random "
                    f"direction, but finite differences give {numeric}. {label}"
                )


def _leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def _float64_results(block: BlockDesc) -> Iterator[tuple[int, Any]]:
    return ((i, block.spec(name)) for i, name in enumerate(block.results) if block.spec(name).dtype == np.float64)


def _weighted_gradient(function: Callable[..., Any], positions: list[int], weights: dict[int, Array]) -> Any:
    def gradient(*args: Any) -> list[Any]:
        args = tuple(map(identity, args))
        outputs, wrt = _leaves(function(*args)), [args[position] for position in positions]
        grads = append_backward([outputs[i] for i in weights], wrt, seeds=list(weights.values()))
        return [grads[var.name] if var.name in grads else zeros_like(var) for var in wrt]

    return gradient


def _variants(arrays: list[Array], *, fixed_dtypes: bool) -> Iterator[list[Array]]:
    yield arrays
    yield [np.repeat(a[..., None], 2, -1)[..., 0] for a in arrays]  # the same values, strided
    if not fixed_dtypes and any(a.dtype == np.float64 for a in arrays):
        yield [a.astype(np.float32) if a.dtype == np.float64 else a for a in arrays]


def _assert_match(actual: Sequence[Array], expected: Sequence[Any], where: str) -> None:
    if len(actual) != len(expected):
        raise AssertionError(f"the reference has {len(expected)} outputs, not {len(actual)}: {where}")
    for value, wanted in zip(actual, map(np.asarray, expected), strict=True):
        if (value.shape, value.dtype.kind) != (wanted.shape, wanted.dtype.kind):
            raise AssertionError(f"the reference gives {Spec.of(wanted)}, not {Spec.of(value)}: {where}")
        tolerance = _TOLERANCE.get(value.dtype.name, 0)
        np.testing.assert_allclose(value, wanted, rtol=tolerance, atol=tolerance, err_msg=where)
