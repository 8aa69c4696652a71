"""A bounded cache of plans that warns when they are made again and again."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from .._base import PerProcess, isolated, warn_at_user_line

T = TypeVar("T")
_KEPT = 64
_WARN_AT = 32
_ADVICE = "It is faster to pad the inputs to a few sizes, and to pass the values that change as inputs."


class _Locks:
    """They are reentrant, because a signal handler or a finalizer may call the function that it interrupts."""

    def __init__(self) -> None:
        self.table = threading.RLock()
        self.making: weakref.WeakValueDictionary[Hashable, threading.RLock] = weakref.WeakValueDictionary()


class PlanCache(Generic[T]):
    def __init__(self, owner: str, advice: str = _ADVICE) -> None:
        self._owner, self._advice = owner, advice
        self._plans: OrderedDict[Hashable, T] = OrderedDict()
        self.last: tuple[Hashable, T | None] = None, None
        self._made = 0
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
            plan = isolated(make)()
            self.put(key, plan)
        return plan

    def put(self, key: Hashable, plan: T, *, new: bool = True) -> None:
        """`new` is false if it took no compiling."""
        with self._locks.get().table:
            self._plans[key], self.last = plan, (key, plan)
            while len(self._plans) > _KEPT:
                self._plans.popitem(last=False)
            self._made += new
            warn = new and self._made == _WARN_AT
        if warn:
            warn_at_user_line(
                f"{self._owner} has been compiled {_WARN_AT} times, for new shapes or values. {self._advice}"
            )
