"""Writing files as the built-in commands do: for plugins that add commands."""

from ._atomic import remove_leftovers, written_atomically

__all__ = ["remove_leftovers", "written_atomically"]
