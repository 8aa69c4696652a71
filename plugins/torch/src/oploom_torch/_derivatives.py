"""A function of flat arrays and its derivatives, each named by text that can sit in a PyTorch graph."""

import contextlib
import functools
import json
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import oploom as ol

Flat = Callable[..., list[Any]]


def describe(present: Sequence[bool], attrs: dict[str, Any]) -> str:
    """Names the function itself, called with the inputs that are `present`, after a key if it draws."""
    return json.dumps([present, attrs, []]) if attrs else _without_attrs(*present)


@functools.lru_cache(maxsize=256)
def _without_attrs(*present: bool) -> str:
    return json.dumps([present, {}, []])


@functools.lru_cache(maxsize=1024)
def differentiated(name: str, wanted: tuple[bool, ...], seeded: tuple[bool, ...]) -> str:
    """Names the gradient for the `wanted` inputs. It takes the inputs, then a cotangent for each `seeded` output."""
    present, attrs, steps = json.loads(name)
    return json.dumps([present, attrs, [*steps, [wanted, seeded]]])


class Derivatives:
    def __init__(self, function: Callable[..., Any], device: str | None) -> None:
        self._function = function
        self.compiled = functools.lru_cache(maxsize=256)(
            lambda name, card: ol.jit(self.traceable(name), card or device)
        )

    def traceable(self, name: str) -> Flat:
        present, listed, steps = json.loads(name)
        attrs = {key: tuple(value) if isinstance(value, list) else value for key, value in listed.items()}

        def call(*arrays: Any) -> list[Any]:
            given = iter(arrays)
            with ol.draws_from(next(given)) if len(arrays) > sum(present) else contextlib.nullcontext():
                return ol.tree.flatten(self._function(*(next(given) if flag else None for flag in present), **attrs))[0]

        return functools.reduce(lambda function, step: _gradient(function, *step), steps, call)


def _gradient(function: Flat, wanted: list[bool], seeded: list[bool]) -> Flat:
    pull_back = ol.vjp(
        lambda *args: list(compress(function(*args), seeded)), list(compress(range(len(wanted)), wanted))
    )
    return lambda *arrays: list(pull_back(*arrays[: len(wanted)], list(arrays[len(wanted) :]))[1])
