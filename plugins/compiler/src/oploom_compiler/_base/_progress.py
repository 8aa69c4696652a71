"""Saying on a terminal that a compilation is under way, once it has taken long."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar

_QUIET_SECONDS, _WIDTH = 1.5, 48
_started: ContextVar[float | None] = ContextVar("oploom_compiling_since", default=None)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """The line is erased at the end. A stream that has been replaced, as by a progress bar, is left alone."""
    if _started.get() is not None or sys.stderr is not sys.__stderr__ or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    token = _started.set(time.monotonic())
    try:
        yield
    finally:
        _show("")
        _started.reset(token)


def progress(stage: str) -> None:
    """Inside `showing_progress`, what is being done now."""
    _show(f"oploom is compiling: {stage}")


def _show(line: str) -> None:
    if (started := _started.get()) is not None and time.monotonic() - started > _QUIET_SECONDS:
        print(f"\r{line:{_WIDTH}}\r", end="", file=sys.stderr, flush=True)
