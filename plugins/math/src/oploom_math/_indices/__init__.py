"""Ops that read or write at computed indices, or compute those."""

from ._gather import gather
