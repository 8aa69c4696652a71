"""The process's seed, and the count of the calls that have drawn from it.

A worker has its parent's seed, and a branch of its own that its draws mix into that. The branch follows from how many
workers the parent had started since it was seeded, so it is the same in every run. Other processes have the branch 0.
"""

import itertools
import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base import OploomError, made_processes, this_process
from .._types import Array, as_array

_HANDED_DOWN = "oploom.seed"
_SPACING = 0x9E3779B97F4A7C15  # odd, so that no two workers wrap round to one branch


class _Draws:
    def __init__(self, seed: int, branch: int = 0) -> None:
        self.seed, self.branch = seed, branch
        self.steps, self._workers = itertools.count(), itertools.count(1)

    def for_worker(self) -> "_Draws":
        return _Draws(self.seed, _branched(self.branch, next(self._workers)))


class _Heirloom:
    """Pickled when `multiprocessing` starts a worker. It arrives as numbers, so the worker need not import oploom."""

    def __reduce__(self) -> Any:
        draws = _own().for_worker()
        return tuple, ((draws.seed, draws.branch, len(this_process()[1]) + 1),)


# By the process's parent, as `multiprocessing` has it. That is None until a spawned worker has imported the main script
# again, so a seed that the script sets at its top level is not taken for the worker's own choice.
_draws: dict[object, _Draws] = {None: _Draws(0)}
_forking = threading.local()


def seed(value: int) -> None:
    """Restart the draws that are given no key, in calls and in programs traced from now on.

    It is 0 until it is set. Initial weights and `fit` depend on it too. A program keeps its own, as `random.seed`.
    Worker processes inherit it, and each draws other numbers from it, until it sets one itself.
    """
    _own()
    _hand_down()
    _draws[_parent()] = _Draws(as_seed(value))


def as_seed(value: object) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= (whole := operator.index(value)) < 2**64:
        raise OploomError(f"a seed is a whole number from 0 to 2**64 - 1, got {value!r}")
    return whole


def get_seed() -> int:
    """The value that `seed` last set, in this process or else in the one that it is a worker of."""
    return _own().seed


def next_step() -> list[Array]:
    """The seed and a new step, for a call outside any program. Programs count from 0, so these count down."""
    draws = _own()
    return [np.array(draws.seed ^ draws.branch, np.uint64), np.array(~next(draws.steps), np.int64)]


def reseeded(
    plan: Callable[[Sequence[Array]], list[Array]], position: int, seed: int | None, place: Callable[[Any], Array]
) -> Callable[[Sequence[Array]], list[Array]]:
    """A plan whose argument at `position`, a program's seed, becomes `seed`, or else this worker's variant of it."""
    fixed = None if seed is None else place(np.array(seed, np.uint64))

    def run(args: Sequence[Array]) -> list[Array]:
        if not (branch := _own().branch) and fixed is None:
            return plan(args)
        args = list(args)
        args[position] = place(np.array(as_array(args[position]) ^ np.uint64(branch))) if fixed is None else fixed
        return plan(args)

    return run


def generator(name: str) -> "np.random.Generator":
    """For the initial value of the parameter `name`, so that no other parameter or order of declaring changes it."""
    return np.random.default_rng([get_seed(), *name.encode(errors="surrogatepass")])


def _branched(branch: int, number: int) -> int:
    return (branch + number) * _SPACING % 2**64


def _own() -> _Draws:
    parent = _parent()
    return _draws.get(parent) or _draws.setdefault(parent, _inherited())


def _parent() -> object:
    parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", None)
    return parent_process and parent_process()


def _inherited() -> _Draws:
    """Those of a worker of `multiprocessing`."""
    inherited, generations = this_process()
    if isinstance(handed := inherited.get(_HANDED_DOWN, (0, 0, 0)), _Heirloom):  # not pickled, so forked
        return list(_draws.values())[-1]
    value, branch, depth = handed
    for number in generations[depth:]:  # the generations whose parents had handed nothing down
        branch = _branched(branch, -number)
    draws = _draws.setdefault(_parent(), _Draws(value, branch))
    _hand_down()
    return draws


def _hand_down() -> None:
    """`multiprocessing` has no public way to give every worker a value. The environment would miss a fork server's."""
    if not isinstance((own := this_process()[0]).get(_HANDED_DOWN), _Heirloom):
        for inherited in [*made_processes(), own]:
            inherited[_HANDED_DOWN] = _Heirloom()


def _before_fork() -> None:
    _forking.draws = _own().for_worker()
    _hand_down()


def _in_child() -> None:
    _draws.clear()
    _draws[None] = _draws[_parent()] = _forking.draws


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
