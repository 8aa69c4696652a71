"""Optimizers, and their updates as ops."""
