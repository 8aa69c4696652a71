"""What training needs of several processes. oploom-mpi supplies the rest."""

from ._ranks import Ranks, current_ranks, rank_share
