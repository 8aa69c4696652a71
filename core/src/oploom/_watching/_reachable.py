"""Finding the values that a function can read without being given them, with a guard on each that could change.

The search is of the code, not of a run, and calls nothing of the user's. It errs towards finding too much, which costs
a trace at worst. It does not enter the module-level values of other people's installed packages.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import site
import sys
import sysconfig
import types
from collections import ChainMap, UserDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base import handles_symbols
from ._code_reads import Path, Step, reads
from ._contents import contents_reader

Place: TypeAlias = tuple[int, Hashable]
"""The identity of what holds a value, and where in that."""

ABSENT = object()
_PLAIN = frozenset([type(None), bool, int, float, complex, str, bytes, range, slice])
_MAPPINGS = (dict, types.MappingProxyType, UserDict, ChainMap)
_METADATA = [Step("length"), *(Step("attribute", name) for name in ("shape", "ndim", "size", "dtype"))]
_UNUSED_IN_TRACES = {
    f"__{name}__"
    for name in "del eq ge getstate gt hash le lt ne reduce replace repr setattr setstate str".split()  # noqa: SIM905
}
"""Methods that a dataclass makes from all of its fields, among others."""
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_WRAPPED = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")


class Guard(NamedTuple):
    """`read()` must still give `value`."""

    read: Callable[[], Any]
    value: Any
    by_identity: bool

    def agrees(self, other: Guard) -> bool:
        return self.value is other.value if self.by_identity else bool(self.value == other.value)


class Watchable:
    """Base of the core's classes that say for themselves what a trace can take from them."""

    def _watched(self, search: Search) -> None:
        raise NotImplementedError


class _Identities(list[Any]):
    """Equal to a list of the very same objects."""

    def __eq__(self, other: Any) -> bool:
        return len(self) == len(other) and all(map(operator.is_, self, other))


class Search:
    def __init__(self, roots: list[object]) -> None:
        self.guards: dict[Place, Guard] = {}
        self.compares_types = False
        """Whether some code may ask `type(n) is int`, which no symbol can pass."""
        self._home = {_package(root) for root in roots}
        self._pending: list[tuple[Any, Path]] = [(root, ()) for root in roots]
        self._seen: dict[tuple[int, Path], Any] = {}  # which keeps each alive, and so its identity its own
        self._attributes: defaultdict[str, set[Path]] = defaultdict(set)
        self._owners: defaultdict[str, list[Any]] = defaultdict(list)  # the objects found that have each attribute
        self._objects: list[Any] = []
        self._every_attribute = False
        while self._pending:
            value, path = self._pending.pop()
            if type(value) not in _PLAIN and (id(value), path) not in self._seen:
                self._seen[id(value), path] = value
                self._follow(value, path) if path else self._whole(value)

    def enter(self, *values: Any) -> None:
        """Anything may be done with these."""
        self._pending += [(value, ()) for value in values]

    def compare(self, holder: object, key: Hashable, read: Callable[[], Any], value: Any = ABSENT) -> None:
        """`read()` must go on giving what equals its present result, or `value`."""
        with contextlib.suppress(Exception):  # What cannot be read, a trace cannot have read either.
            self.guards[id(holder), key] = Guard(read, read() if value is ABSENT else value, False)

    def bind(self, holder: object, key: Hashable, read: Callable[[], Any], path: Path = ()) -> None:
        """`read()` must go on giving the same object, from which `path` is taken."""
        self.guards[id(holder), key] = Guard(read, value := read(), True)
        self._pending.append((value, path))

    def _entry(self, table: Mapping[Any, Any], key: Hashable, path: Path, holder: object = None) -> None:
        self.bind(
            table if holder is None else holder, Step("item", key), functools.partial(table.get, key, ABSENT), path
        )

    def _follow(self, value: Any, path: Path) -> None:
        (kind, key), rest = path[0], path[1:]
        if isinstance(value, np.ndarray) and path[0] in _METADATA:
            self.compare(value, "shape", functools.partial(operator.attrgetter("shape", "dtype"), value))
        elif kind == "length" and type(value) in (list, tuple, dict):
            self.compare(value, "length", value.__len__)
        elif kind == "item" and type(value) is dict:
            self._entry(value, key, rest)
        elif kind == "item" and type(value) in (list, tuple) and type(key) is int and -len(value) <= key < len(value):
            self.bind(value, path[0], functools.partial(value.__getitem__, key), rest)
        elif kind == "attribute" and isinstance(value, types.ModuleType):
            self._global(value, str(key), rest)
        elif not (kind == "attribute" and self._attribute(value, str(key), rest)):
            self.enter(value)

    def _global(self, module: types.ModuleType, name: str, path: Path) -> None:
        table = vars(module)
        if self._is_own(module.__name__, table.get("__file__")):
            self._entry(table, name, path)
        elif not _is_fixed(module.__name__) and name in table:  # A setting of a library may change, but not its code.
            is_code = callable(table[name]) or isinstance(table[name], types.ModuleType)
            self._pending.append((table[name], path)) if is_code else self._entry(table, name, path)

    def _attribute(self, value: Any, name: str, path: Path) -> bool:
        """Returns whether it is plain data. Otherwise code runs for it, which may do anything with `value`."""
        own, classes = _own_table(value), (value if isinstance(value, type) else type(value)).__mro__
        if own is not None:
            self._entry(own, name, path)
            if name in own:
                return True
        definitions = [kind for kind in classes if name in vars(kind)]
        if not definitions:  # As with a PyTorch module's weights, `__getattr__` usually looks in a dict.
            for table in (own or {}).values() if hasattr(type(value), "__getattr__") else ():
                if isinstance(table, dict) and name in table:
                    self._entry(table, name, path)
            return False
        first = vars(definitions[0])[name]
        if isinstance(first, types.MemberDescriptorType) and not _is_fixed(definitions[0].__module__):
            self.bind(value, Step("attribute", name), functools.partial(getattr, value, name, ABSENT), path)
            return True
        is_data = not hasattr(type(first), "__get__")
        # An earlier class may come to define it, and `super` reaches the later ones.
        watched = [*classes[: classes.index(definitions[0])], *definitions]
        for kind in (kind for kind in watched if not _is_fixed(kind.__module__)):
            self._entry(vars(kind), name, path if is_data else (), kind)
        return is_data

    def _whole(self, value: Any) -> None:
        if isinstance(value, Watchable):
            value._watched(self)
        elif reader := contents_reader(value):
            self.compare(value, "contents", functools.partial(reader, value))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType | functools.partial | property | staticmethod | classmethod):
            self.enter(*(getattr(value, name, None) for name in _WRAPPED))
        elif isinstance(value, types.BuiltinMethodType):
            self.enter(None if isinstance(value.__self__, types.ModuleType) else value.__self__)
        elif isinstance(value, _VIEWS):
            self.enter(value.mapping)
        elif isinstance(value, functools.cached_property | functools.partialmethod):
            self.enter(value.func)
        elif not isinstance(value, np.ndarray | np.generic | np.dtype) and value is not ABSENT:
            self._container(value)
            self._object(value)

    def _container(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self.enter(*value)
        elif isinstance(value, (*_MAPPINGS, list, set, deque)):
            self.compare(value, "items", functools.partial(_members, value))
            self.enter(*_members(value))

    def _object(self, value: Any) -> None:
        """It is searched for each attribute that any code which has been found names, now or later."""
        classes = (value if isinstance(value, type) else type(value)).__mro__
        if isinstance(value, types.ModuleType | type) and _is_fixed(_package(value)):
            return
        names = set(_own_table(value) or ())
        for kind in (kind for kind in classes if not _is_fixed(kind.__module__)):
            names.update(vars(kind))
            own = self._is_own(kind.__module__, getattr(sys.modules.get(kind.__module__), "__file__", None))
            special = [name for name, item in vars(kind).items() if name[:2] == "__" and callable(item)]
            constructing = () if isinstance(value, type) else ("__init__", "__post_init__")
            for name in special if own else {"__call__", "__getitem__"}.intersection(special):
                if name not in constructing and name not in _UNUSED_IN_TRACES:
                    self._attribute(value, name, ())
        if hasattr(type(value), "__getattr__"):
            names.update(key for table in (_own_table(value) or {}).values() if type(table) is dict for key in table)
        if "__wrapped__" in names:
            self._attribute(value, "__wrapped__", ())
        self._objects.append(value)
        for name in names:
            self._owners[name].append(value)
            for path in self._attributes.get(name, ()):
                self._pending.append((value, (Step("attribute", name), *path)))
        if self._every_attribute:
            self._all_attributes(value)

    def _all_attributes(self, value: Any) -> None:
        if not isinstance(value, types.ModuleType | type | types.FunctionType):
            slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
            self._pending += [(value, (Step("attribute", name),)) for name in [*(_own_table(value) or ()), *slots]]

    def _all_globals(self, module: types.ModuleType) -> None:
        if self._is_own(module.__name__, vars(module).get("__file__")):
            self._pending += [(module, (Step("attribute", name),)) for name in vars(module) if name[:2] != "__"]

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        module = function.__globals__.get("__name__", "")
        if _is_fixed(module):  # A wrapper, such as `grad` makes.
            self.enter(*(_cell_contents(cell) for cell in cells.values()))
            return
        if own := self._is_own(module, code.co_filename):
            self.bind(function, "code", functools.partial(getattr, function, "__code__"))
            self.enter(function.__defaults__, function.__kwdefaults__)
        if not handles_symbols(str(module)):
            self.compares_types |= {"type", "int"} <= {name for kind, name, _ in reads(code) if kind == "global"}
        for kind, name, path in reads(code):
            if kind == "cell" and name in cells:
                self.bind(cells[name], None, functools.partial(_cell_contents, cells[name]), path)
            elif kind == "global" and own and name in function.__globals__:
                self._entry(function.__globals__, name, path)
            elif kind == "attribute" and path not in self._attributes[name]:
                self._attributes[name].add(path)
                self._pending += [(owner, (Step("attribute", name), *path)) for owner in self._owners[name]]
            elif kind == "module" and own:
                self.enter(*map(sys.modules.get, [name, f"{function.__globals__.get('__package__')}.{name}"]))
            elif kind == "reflection" and isinstance(function.__globals__.get(name), types.ModuleType):
                self._all_globals(function.__globals__[name])
            elif kind == "reflection" and own and not self._every_attribute:
                self._every_attribute = True
                for value in self._objects:
                    self._all_attributes(value)

    def _is_own(self, module: str, file: str | None) -> bool:
        """Whether the user may have written it: it is not installed, or it is of the same package as a root."""
        package = module.partition(".")[0]
        if _is_fixed(package) or package.startswith("oploom_"):
            return False
        return package in self._home or not (file or "").startswith(_installed())


def _members(container: Any) -> _Identities:
    return _Identities([*container, *container.values()] if isinstance(container, _MAPPINGS) else container)


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _own_table(value: Any) -> dict[str, Any] | None:
    try:
        return table if isinstance(table := object.__getattribute__(value, "__dict__"), dict) else None
    except AttributeError:
        return None


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


def _is_fixed(module: str) -> bool:
    package = str(module).partition(".")[0]
    return package in ("oploom", "numpy") or (package in sys.stdlib_module_names and not _is_shadowed(package))


@functools.cache
def _is_shadowed(package: str) -> bool:
    """A user's module may be called `code` or `test`."""
    file = getattr(sys.modules.get(package), "__file__", None)
    return isinstance(file, str) and not file.startswith((sys.base_prefix, sys.base_exec_prefix))


@functools.cache
def _installed() -> tuple[str, ...]:
    found = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return (*found, *site.getsitepackages(), sysconfig.get_path("purelib"))
