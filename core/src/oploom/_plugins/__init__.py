"""Finding, selecting and loading plugins."""

from ._catalog import CORE, LOCAL, Plugin
from ._selection import select_plugins
from ._services import namespace
