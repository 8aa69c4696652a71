"""Noticing that a value which a traced function closes over has changed."""

from ._reachable import Search, Watchable
from ._watch import Watch
