"""Data-parallel training for oploom, on MPI."""

from collections.abc import Callable

import oploom as ol
from oploom_train import Ranks

from ._collectives import all_gather, all_reduce, broadcast, rank_index
from ._data_parallel import data_parallel
from ._ranks import device, rank, size
from ._world import world

_handles_symbols = True
__all__ = ["all_gather", "all_reduce", "broadcast", "data_parallel", "device", "rank", "size"]

OPLOOM_API = 1

if Ranks.launched() > 1:
    world()  # From here on the cores are shared, and this rank's failure or exit reaches the others.


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(all_gather, all_reduce, broadcast, rank_index)
