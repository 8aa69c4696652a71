"""Errors, limits, atomic files and locks: what everything else stands on."""
