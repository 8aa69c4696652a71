"""Converters of the ops that move elements."""
