"""Finding the weights that a program has been trained to, for one who saves it without saying where they are."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._base import OploomError
from .._types import Array, is_chosen, is_superseded, let_go, supersede
from ._scope import Scope

_updated: weakref.WeakValueDictionary[int, Scope] = weakref.WeakValueDictionary()


class Run(NamedTuple):
    """A scope that a program has run in, and the program's initial state at that time."""

    scope: weakref.ref[Scope]
    initial: dict[str, Array]


def note_update(scope: Scope, name: str, initial: Array) -> None:
    _updated[id(scope)] = scope
    for start in [initial, *scope._initial.get(name, ())]:
        supersede(start)


def trained_state(state: Mapping[str, Array], parameters: Sequence[str], runs: Sequence[Run]) -> dict[str, Array]:
    """The values in the one scope of these runs that has other weights. It is empty if nothing has been trained."""
    found = []
    for scope, initial in ((scope, initial) for reference, initial in runs if (scope := reference()) is not None):
        values = {n: value for n, value in scope._snapshot().items() if n in state and initial.get(n) is state[n]}
        if any(name in values and not _equal(values[name], state[name]) for name in parameters):
            found.append(values)
    if len(found) == 1:
        return found[0]
    if found or _trained_elsewhere({name: state[name] for name in parameters if not is_chosen(state[name])}):
        raise OploomError(
            "this program holds initial weights, which have since been trained somewhere else. Pass the values to "
            "keep: `executor.scope`, `result.program.state` after `fit`, or `program.state` for the initial ones."
        )
    return {}


def _trained_elsewhere(weights: Mapping[str, Array]) -> bool:
    """By a program that shares these arrays, or by another trace of the same model."""
    if any(map(is_superseded, weights.values())):
        return True
    if not _in_a_live_scope(weights):
        return False
    gc.collect()  # The answer must not depend on when garbage was last collected.
    return _in_a_live_scope(weights)


def _in_a_live_scope(weights: Mapping[str, Array]) -> bool:
    for scope in [scope for reference in _updated.valuerefs() if (scope := reference()) is not None]:
        starts = {name: known[0] for name in weights if (known := scope._initial.get(name))}
        if any(map(is_superseded, starts.values())) and all(_equal(starts[name], weights[name]) for name in starts):
            return True
    return False


def _equal(a: Array, b: Array) -> bool:
    equal = a is b or bool(np.array_equal(a, b, equal_nan=True))
    let_go(b)
    return equal
