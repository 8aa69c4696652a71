"""Sharing one host's cores and cards between the ranks on it."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Self


class Seat(NamedTuple):
    """What the launcher has let one rank use."""

    cores: frozenset[int]
    cards: str | None

    @classmethod
    def here(cls) -> Self:
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        return cls(frozenset(cores), os.environ.get("CUDA_VISIBLE_DEVICES"))


def thread_share(seats: Sequence[Seat], index: int) -> int:
    """Ranks take equal shares of a batch, so a core that is left over would speed none of the steps."""
    cores = seats[index].cores
    return max(len(cores) // sum(not cores.isdisjoint(seat.cores) for seat in seats), 1)


def card_number(seats: Sequence[Seat], index: int) -> int:
    """The ranks that see the same cards take them in order."""
    return sum(seat.cards == seats[index].cards for seat in seats[:index])
