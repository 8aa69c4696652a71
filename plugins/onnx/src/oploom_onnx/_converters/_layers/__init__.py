"""Converters of a network's layers."""
