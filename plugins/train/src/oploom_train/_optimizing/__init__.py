"""Optimizers, and their updates as ops."""

from ._optimizers import SGD, STATE, Adam, AdamW, Optimizer, RMSprop, Schedule
