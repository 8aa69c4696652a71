"""Keeping Ctrl-C out of the launches that overwrite state."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from types import FrameType

from ._commands import Callback, Choice, Command, Loop, Repeat


def last_launches(commands: Sequence[Command]) -> int:
    """Where the commands start that take no time to issue. The compiler puts every overwrite among them."""
    slow = (Callback, Choice, Loop, Repeat)
    return max((i + 1 for i, command in enumerate(commands) if isinstance(command, slow)), default=0)


@contextlib.contextmanager
def ctrl_c_held() -> Iterator[None]:
    """Its handler runs when the context ends."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    frames: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if frames:
        handler(signal.SIGINT, frames[0])
