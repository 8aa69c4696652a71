"""The installed plugins, as their entry points describe them. Nothing is imported until a hook is needed."""

from __future__ import annotations

import functools
import importlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pluggy

from . import _hooks
from ._errors import OploomError

if TYPE_CHECKING:
    from importlib_metadata import Distribution

CORE = "core"
LOCAL = "local"
_lock = threading.RLock()


def normalized(name: str) -> str:
    """Case, spaces, `-` or `_`, and an `oploom-` prefix make no difference to a plugin's name."""
    return re.sub(r"[-_.\s]+", "_", name.strip().lower()).removeprefix("oploom_")


@dataclass(eq=False)
class Plugin:
    name: str
    module: str
    distribution: Distribution | None = None
    offers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    fault: str | None = None
    _tables: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def package(self) -> str:
        return str(self.distribution.name) if self.distribution else "oploom-core"

    @functools.cached_property
    def requires(self) -> set[str]:
        """The installed plugins that this one's distribution depends on directly."""
        lines = (self.distribution.requires or []) if self.distribution else []
        packages = {normalized(re.split(r"[^\w.-]", line)[0]) for line in lines if "extra ==" not in line}
        return {
            name for name, other in plugins().items() if other.distribution and normalized(other.package) in packages
        }

    def table(self, hook: str, register: Callable[..., None]) -> dict[Any, Any]:
        """What one hook registers, through `register(table, ...)`. It is kept only if the whole hook succeeds."""
        with _lock:
            if hook not in self._tables and self.fault is None:
                staged: dict[Any, Any] = {}
                try:
                    manager = pluggy.PluginManager("oploom")
                    manager.add_hookspecs(_hooks)
                    manager.register(importlib.import_module(self.module), self.name)
                    manager.check_pending()
                    getattr(manager.hook, hook)(register=functools.partial(register, staged))
                except Exception as error:
                    self.fault = f"{type(error).__name__}: {error}"
                    raise self._broken() from error
                self._tables[hook] = staged
            if self.fault is not None:
                raise self._broken()
            return self._tables[hook]  # type: ignore[no-any-return]

    def _broken(self) -> OploomError:
        return OploomError(f"the plugin {self.name!r} ({self.package}) failed to load: {self.fault}")


@functools.cache
def plugins() -> dict[str, Plugin]:
    import importlib_metadata  # slow to import, and `import oploom` does not need it

    found = {CORE: Plugin(CORE, "oploom._core_ops")}
    points = [point for point in importlib_metadata.entry_points() if point.group.partition(".")[0] == "oploom"]
    for point in sorted(points, key=lambda point: (point.group, point.name)):
        if point.group != "oploom":
            for plugin in found.values():
                if plugin.module == point.module:
                    plugin.offers[point.group.removeprefix("oploom.")].add(point.name)
            continue
        plugin = Plugin(normalized(point.name), point.module, point.dist)
        if plugin.name in (CORE, LOCAL):
            plugin.name, plugin.fault = normalized(plugin.package), f"the name {plugin.name!r} is reserved"
        if (first := found.setdefault(plugin.name, plugin)) is not plugin:
            first.fault = f"{first.package} and {plugin.package} both use this name; uninstall one of them"
    return found


def offering(kind: str) -> dict[str, list[Plugin]]:
    """The plugins behind each name in the entry-point group `oploom.<kind>`."""
    found = defaultdict(list)
    for plugin in plugins().values():
        for name in plugin.offers.get(kind, ()):
            found[name].append(plugin)
    return dict(found)
