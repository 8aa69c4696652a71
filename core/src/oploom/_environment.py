"""Settings that are looked up on every call of a compiled function."""

import os
from collections.abc import Callable


def setting(name: str) -> Callable[[], str]:
    """A function that gives the variable's value now, or empty text.

    `os.environ.get` takes microseconds for a variable that is not set, which is a third of a small call.
    """
    values, key = os.environ._data, os.environ.encodekey(name)  # type: ignore[attr-defined]
    return lambda: os.environ[name] if key in values else ""
