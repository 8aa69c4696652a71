"""Cutting an epoch into steps, a step into batches, and a batch into the ranks' shares."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import oploom as ol

from ._examples import Examples
from ._ranks import Ranks
from ._reading import prefetched


class Share(NamedTuple):
    """This rank's part of one batch: `feed` has the examples from `start` of its `total`, or is empty."""

    feed: dict[str, ol.Array]
    start: int
    total: int
    step: ol.Array | None
    """With a step's last batch, the numbers of all the step's examples."""


class Batches(NamedTuple):
    size: int
    in_a_step: int
    divisible: bool
    """Whether the model takes a part of a batch. If not, the ranks take whole batches in turn."""

    def step_count(self, examples: Examples) -> int:
        return -(-examples.count // (self.size * self.in_a_step))

    def shares(self, examples: Examples, ranks: Ranks, key: str, skip: int) -> Iterator[Share]:
        """Those of an epoch that `key` shuffles, after `skip` steps."""

        def read() -> Iterator[Share]:
            for step in examples.groups(self.size * self.in_a_step, key, skip):
                for turn, first in enumerate(range(0, len(step), self.size)):
                    batch = step[first : first + self.size]
                    start, stop = self._span(len(batch), turn, ranks)
                    feed = examples.read(batch[start:stop]) if start < stop else {}
                    yield Share(feed, start, len(batch), step if first + self.size >= len(step) else None)

        return prefetched(read()) if examples.mapped else read()

    def in_turn(self, examples: Examples, ranks: Ranks) -> Iterator[dict[str, ol.Array]]:
        """The feeds that fall to this rank in a pass that takes no steps. None is larger than a share of a batch."""
        groups = examples.groups(-(-self.size // ranks.size) if self.divisible else self.size)
        feeds = map(examples.read, itertools.islice(groups, ranks.rank, None, ranks.size))
        return prefetched(feeds) if examples.mapped else feeds

    def _span(self, count: int, turn: int, ranks: Ranks) -> tuple[int, int]:
        if not self.divisible:
            return 0, count if turn % ranks.size == ranks.rank else 0
        each, spare = divmod(count, ranks.size)
        start = ranks.rank * each + min(ranks.rank, spare)
        return start, start + each + (ranks.rank < spare)
