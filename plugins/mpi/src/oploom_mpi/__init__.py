"""Data-parallel training for oploom, on MPI."""

OPLOOM_API = 1
