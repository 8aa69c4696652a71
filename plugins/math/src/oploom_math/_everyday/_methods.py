"""What a variable has beside its operators: NumPy's methods, with their arguments in NumPy's order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import oploom as ol

from .._base import check_device
from .._elementwise import _complex, _composed, astype
from .._indices import _gather, _indexing, _repeating, _searching, _sorting
from .._reductions import _reduce
from .._shapes import _creation, _manipulation, reshape
from . import _functions


def _reduction(function: Callable[..., ol.Var], *names: str) -> Callable[..., ol.Var]:
    """`names` are NumPy's positional parameters after `axis`. Its own functions call the method with all of them."""

    def method(x: ol.Var, axis: Any = None, *given: Any, **options: Any) -> ol.Var:
        options |= dict(zip(names[: len(given)], given, strict=True))
        if options.pop("out", None) is not None:
            raise ol.OploomError("a variable is assigned once, so there is no `out`")
        if "ddof" in options:
            options["correction"] = options.pop("ddof")
        if function not in (_reduce.sum, _reduce.prod) and (dtype := options.pop("dtype", None)) is not None:
            x = astype(x, dtype)
        return function(x, axis=axis, **options)

    return method


def _listed(values: Sequence[Any]) -> Any:
    """As in `x.reshape(2, 3)` or `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 and (values[0] is None or isinstance(values[0], Sequence)) else values


def _reshape(x: ol.Var, *shape: Any, order: str = "C") -> ol.Var:
    if order != "C":
        raise ol.OploomError(f"a variable is reshaped in C's order, got {order!r}")
    return reshape(x, _listed(shape))


def _squeeze(x: ol.Var, axis: Any = None) -> ol.Var:
    every = tuple(place for place, size in enumerate(x.shape) if size == 1) if axis is None else axis
    return _manipulation.squeeze(x, every)


def _round(x: ol.Var, decimals: int = 0) -> ol.Var:
    return _composed.round(x) if not decimals else astype(_composed.round(x * 10.0**decimals) / 10.0**decimals, x.dtype)


def _to_device(x: ol.Var, device: str, /, *, stream: None = None) -> ol.Var:
    check_device(device)
    return x


_METHODS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(_reduce, name), "dtype", "out", "keepdims") for name in ("sum", "prod", "mean")},
    **{name: _reduction(getattr(_reduce, name), "dtype", "out", "ddof", "keepdims") for name in ("std", "var")},
    **{name: _reduction(getattr(_reduce, name), "out", "keepdims") for name in ("max", "min", "all", "any")},
    **{name: _reduction(getattr(_reduce, name), "out") for name in ("argmax", "argmin")},
    **{
        name: getattr(_functions, name)
        for name in ("cumsum", "cumprod", "diagonal", "dot", "ravel", "swapaxes", "trace")
    },
    "argsort": lambda x, axis=-1: _sorting.argsort(x, axis=axis),
    "astype": astype,
    "clip": lambda x, min=None, max=None: _composed.clip(x, min, max),
    "conj": _complex.conj,
    "copy": _creation.writable,
    "flatten": _functions.ravel,
    "nonzero": _searching.nonzero,
    "repeat": lambda x, repeats, axis=None: _repeating.repeat(x, repeats, axis=axis),
    "reshape": _reshape,
    "round": _round,
    "squeeze": _squeeze,
    "take": lambda x, indices, axis=None: _gather.take(x, indices, axis=axis),
    "to_device": _to_device,
    "transpose": lambda x, *axes: _functions.transpose(x, _listed(axes) if axes else None),
}

VAR_ATTRIBUTES: dict[str, Callable[[ol.Var], Any]] = {
    **{name: functools.partial(functools.partial, method) for name, method in _METHODS.items()},
    "at": _indexing.at,
    "device": lambda x: "cpu",
    "imag": _complex.imag,
    "real": _complex.real,
}
"""For each name, a function from a variable to that attribute. The core's `Var` looks here."""
