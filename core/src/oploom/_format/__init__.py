"""Model files."""

from ._files import load, save
