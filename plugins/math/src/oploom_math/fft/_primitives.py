"""The three transforms along one axis."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

import oploom as ol
from oploom import dims
from oploom.dims import Dim
from oploom.dtypes import is_complex, part_of, promoted

from .._base import Draw, check_at_least, check_axes, imaginary, real, replaced
from .._elementwise import astype, where
from .._shapes import arange, reshape

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
OPPOSITE: dict[str, Any] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The scale that the transform the other way needs, to be the adjoint."""


def _check(x: ol.Spec, axis: int, size: Dim | None = None, *, complex: bool) -> None:
    check_axes([axis], x.ndim)
    check_at_least(1, "the length of a transform", [x.shape[axis] if size is None else size])
    if is_complex(x) != complex or part_of(x) not in (np.float32, np.float64):
        raise ValueError(f"expected {'complex numbers' if complex else 'float32 or float64'}, got {x.dtype}")


def _primitive(name: str, rule: Any, grad: Any, reference: Any, draw: Draw, *cases: Any) -> Callable[..., Any]:
    def batched(batch: ol.Batch, x: ol.Var, axis: int, **attrs: Any) -> Any:
        return ol.op(f"math.{name}")(x, axis=axis + 1, **attrs)

    def samples(rng: Any) -> Any:
        shared = [((2, 7), 1, "backward"), ((6, 3), 0, "ortho"), ((1,), 0, "forward")]
        pairs: Any = zip(shared, cases or [{}] * 3, strict=True)
        return [(draw(rng, shape), {"axis": axis, "norm": norm, **more}) for (shape, axis, norm), more in pairs]

    return ol.kernel(rule, name=name, grad=grad, complex=True, vmap=batched, samples=samples, reference=reference)


def _by_definition(x: ol.Array, axis: int, norm: str, inverse: bool = False) -> Any:
    size = x.shape[axis]
    matrix = np.exp((2j if inverse else -2j) * np.pi * np.outer(*[np.arange(size)] * 2) / size)
    scale = size ** {"backward": 0, "ortho": -0.5, "forward": -1}[OPPOSITE[norm] if inverse else norm]
    return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix * scale, -1, axis)


def _fft_spec(x: ol.Spec, *, axis: int, norm: Norm, inverse: bool) -> ol.Spec:
    _check(x, axis, complex=True)
    return x


def _fft_grad(out_grad: ol.Var, axis: int, norm: Norm, inverse: bool) -> Any:
    return fft_op(out_grad, axis=axis, norm=OPPOSITE[norm], inverse=not inverse)


@_primitive(
    "fft",
    _fft_spec,
    _fft_grad,
    _by_definition,
    imaginary,
    *({"inverse": flag} for flag in (False, True, True)),
)
def fft_op(x: ol.Array, *, axis: int, norm: Norm, inverse: bool) -> ol.Array:
    """From complex numbers to complex ones."""
    return (np.fft.ifft if inverse else np.fft.fft)(x, axis=axis, norm=norm)


def _copies(half: ol.Var, axis: int, size: Dim) -> ol.Var:
    """How often each frequency of a real signal's half spectrum stands in the whole one."""
    bins = reshape(arange(half.shape[axis]), replaced((1,) * half.ndim, axis, half.shape[axis]))
    return astype(where((bins == 0) | (2 * bins == size), 1, 2), part_of(half))


def _rfft_spec(x: ol.Spec, *, axis: int, norm: Norm) -> ol.Spec:
    _check(x, axis, complex=False)
    return ol.Spec(replaced(x.shape, axis, x.shape[axis] // 2 + 1), promoted(x, 1j))


def _rfft_grad(x: ol.Var, out_grad: ol.Var, axis: int, norm: Norm) -> Any:
    size = x.shape[axis]
    return irfft_op(out_grad / _copies(out_grad, axis, size), axis=axis, norm=OPPOSITE[norm], size=size)


@_primitive(
    "rfft",
    _rfft_spec,
    _rfft_grad,
    lambda x, axis, norm: _by_definition(x, axis, norm).take(range(x.shape[axis] // 2 + 1), axis),
    real,
)
def rfft_op(x: ol.Array, *, axis: int, norm: Norm) -> ol.Array:
    """From real numbers to the frequencies that are not negative."""
    return np.fft.rfft(x, axis=axis, norm=norm)


def _irfft_spec(x: ol.Spec, *, axis: int, norm: Norm, size: Dim) -> ol.Spec:
    _check(x, axis, size, complex=True)
    dims.unify(size // 2 + 1, x.shape[axis], f"the frequencies of {size} samples and those given")
    return ol.Spec(replaced(x.shape, axis, size), part_of(x))


def _irfft_grad(x: ol.Var, out_grad: ol.Var, axis: int, norm: Norm, size: Dim) -> Any:
    return reshape(rfft_op(out_grad, axis=axis, norm=OPPOSITE[norm]), x.shape) * _copies(x, axis, size)


def _irfft_reference(x: ol.Array, axis: int, norm: str, size: int) -> Any:
    mirrored = x.conj().take(range((size - 1) // 2, 0, -1), axis)
    return _by_definition(np.concatenate([x, mirrored], axis), axis, norm, inverse=True).real


@_primitive("irfft", _irfft_spec, _irfft_grad, _irfft_reference, imaginary, *({"size": n} for n in (12, 11, 1)))
def irfft_op(x: ol.Array, *, axis: int, norm: Norm, size: Dim) -> ol.Array:
    """The inverse of `rfft`, for so many samples."""
    return np.fft.irfft(x, int(size), axis, norm)
