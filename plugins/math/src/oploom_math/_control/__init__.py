"""Loops and branches: the ops that own blocks."""
