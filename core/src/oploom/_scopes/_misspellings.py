"""Telling a mistyped name of state from that of another program's state."""

import re
from collections.abc import Iterable, Mapping

from .._base import OploomError
from .._types import Array


def check_spelling(given: Mapping[str, Array], state: Mapping[str, Array], advice: str = "") -> None:
    """Refuse a value that is for none of the state, if it looks like a slip for some that is given no value."""
    lacking = {name: value for name, value in state.items() if name not in given}
    for name, value in ((name, value) for name, value in given.items() if lacking and name not in state):
        if near := slip_for(str(name), (other for other, held in lacking.items() if held.shape == value.shape)):
            raise OploomError(f"a value is given for {name!r}, which is no state. Did you mean {near!r}?{advice}")


def slip_for(name: str, known: Iterable[str]) -> str | None:
    return next((other for other in known if _is_slip(name.lower(), other.lower())), None)


def _is_slip(typed: str, meant: str) -> bool:
    """`fc1` and `fc2`, or `encoder` and `decoder`, are different layers. `wieght`, and `lr` for a rate, are slips."""
    if re.sub(r"[\W_]", "", typed) == re.sub(r"[\W_]", "", meant) or meant.endswith(f".{typed}"):
        return True
    parts = [re.split(r"[./]", name) for name in (typed, meant)]
    if len(parts[0]) != len(parts[1]) or len(unlike := [(a, b) for a, b in zip(*parts, strict=True) if a != b]) != 1:
        return False
    ((a, b),) = unlike
    if a[:1] != b[:1] or len(b) < 3 or re.sub(r"\d", "", a) == re.sub(r"\d", "", b):
        return False
    return a == "".join(word[:1] for word in b.split("_")) or not _one_less(a).isdisjoint(_one_less(b))


def _one_less(word: str) -> set[str]:
    return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}
