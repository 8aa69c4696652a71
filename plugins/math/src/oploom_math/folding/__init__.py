"""Working out constants and sizes before a program runs, for this project's compiler and model formats."""

from ._arithmetic import Arithmetic, Runtime
from ._folder import Folder, folded

__all__ = ["Arithmetic", "Folder", "Runtime", "folded"]
