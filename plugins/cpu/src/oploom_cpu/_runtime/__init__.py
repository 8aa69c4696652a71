"""The native interpreter of a schedule, its threads, and its ways in and out of Python."""

from ._assemble import Assembly
from ._entry import entry_point
from ._setup import set_up
