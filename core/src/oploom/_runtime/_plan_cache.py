"""A bounded cache of plans, and a warning for when they are made again and again."""

import contextlib
import contextvars
import itertools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from .._base import PerProcess, warn_at_user_line
from .._watching import Watch

T = TypeVar("T")
KEPT = 64
_WARN_AT = 32
_ADVICE = (
    "It is faster to pass the values that change as inputs, and to use sizes in ops and not as Python's integers. "
    "A device that needs fixed sizes is faster with the inputs padded to a few."
)


class _Locks:
    """They are reentrant, because a signal handler or a finalizer may call the function that it interrupts."""

    def __init__(self) -> None:
        self.table = threading.RLock()
        self.making: weakref.WeakValueDictionary[Hashable, threading.RLock] = weakref.WeakValueDictionary()


class Tally:
    """Counts how often something is compiled, and warns once that is often. Compiling reads what `watch` is over."""

    def __init__(self, owner: str, advice: str = "", watch: Watch | None = None) -> None:
        self._owner, self._advice, self.watch, self._counts = owner, advice or _ADVICE, watch, itertools.count(1)

    def counted(self, compile: Callable[[], T]) -> T:
        """What `compile` gives."""
        with self.watch.reading() if self.watch else contextlib.nullcontext():
            made = compile()
        if next(self._counts) == _WARN_AT:
            warn_at_user_line(
                f"{self._owner} has been compiled {_WARN_AT} times, for new shapes or values. {self._advice}"
            )
        return made


class PlanCache(Generic[T]):
    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, T] = OrderedDict()
        self.last: tuple[Hashable, T | None] = None, None
        self._locks = PerProcess(_Locks)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Threads that want the same new plan wait for one of them to make it. No other thread waits."""
        last_key, plan = self.last
        if plan is not None and key == last_key:  # Comparing is quicker than hashing.
            return plan
        locks = self._locks.get()
        with locks.table:
            if (plan := self._plans.get(key)) is not None:
                self._plans.move_to_end(key)
                self.last = key, plan
                return plan
            making = locks.making.setdefault(key, threading.RLock())
        with making:
            if (plan := self._plans.get(key)) is not None:
                return plan
            plan = contextvars.copy_context().run(make)
            self.put(key, plan)
        return plan

    def kept(self, key: Hashable) -> T | None:
        return self._plans.get(key)

    def put(self, key: Hashable, plan: T) -> None:
        with self._locks.get().table:
            self._plans[key], self.last = plan, (key, plan)
            while len(self._plans) > KEPT:
                self._plans.popitem(last=False)
