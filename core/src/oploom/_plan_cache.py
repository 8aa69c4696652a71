"""A bounded cache of plans that warns when they are made again and again."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
_KEPT = 64
_WARN_AT = 32


class PlanCache(Generic[T]):
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._plans: OrderedDict[Hashable, T] = OrderedDict()
        self._last: tuple[Hashable, T | None] = None, None
        self._made = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        last_key, plan = self._last
        if plan is not None and key == last_key:  # Comparing is quicker than hashing.
            return plan
        with self._lock:
            if (plan := self._plans.get(key)) is not None:
                self._plans.move_to_end(key)
                self._last = key, plan
                return plan
        plan = make()
        with self._lock:
            self._plans[key] = plan
            if len(self._plans) > _KEPT:
                self._plans.popitem(last=False)
            self._made += 1
            warn = self._made == _WARN_AT
        if warn:
            warnings.warn(
                f"{self._owner} has been compiled {_WARN_AT} times, once for each new combination of input shapes. "
                "Padding the inputs to a few sizes would be faster.",
                RuntimeWarning,
                stacklevel=3,
            )
        return plan
