"""What a function's bytecode reads from outside itself."""

import dis
import functools
from collections.abc import Hashable, Sequence
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias


class Step(NamedTuple):
    kind: Literal["attribute", "item", "length"]
    key: Hashable = None


Path: TypeAlias = tuple[Step, ...]
"""What is at once taken from a value, as in `len(data.images["train"])`. Anything may be done with what it gives."""


class Read(NamedTuple):
    """An `attribute` is one of that name on any object. A `reflection` may take any attribute of an object.

    For that, `name` is the object's if it is a global.
    """

    kind: Literal["global", "cell", "attribute", "module", "reflection"]
    name: str
    path: Path = ()


_KINDS: dict[str, Literal["global", "cell", "attribute", "module"]] = {
    "IMPORT_NAME": "module",
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], "global"),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], "cell"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"], "attribute"),
}
_REFLECTING = ("getattr", "vars", "__dict__", "asdict", "astuple")
_NOISE = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "PRECALL")


@functools.lru_cache(maxsize=4096)
def reads(code: CodeType) -> frozenset[Read]:
    """With those of the functions inside it. A pattern that a later Python spells otherwise gives a shorter path."""
    found = {read for inner in code.co_consts if isinstance(inner, CodeType) for read in reads(inner)}
    items = [item for item in dis.get_instructions(code) if item.opname not in _NOISE]
    names_attributes = not {"getattr", "attrgetter"}.isdisjoint(code.co_names)
    start = 0  # of the expression that the instruction goes on with
    for position, item in enumerate(items):
        if item.opname in _KINDS:
            start = start if _KINDS[item.opname] == "attribute" else position
            found.add(Read(_KINDS[item.opname], item.argval, _path(items, position + 1, start)))
            found.update(_reflection(items[position + 1 : position + 3]) if item.argval in _REFLECTING else ())
        elif item.opname.startswith("LOAD_FAST"):
            start = position
        elif names_attributes and item.opname == "LOAD_CONST" and isinstance(item.argval, str):
            found.add(Read("attribute", item.argval))
    return frozenset(found)


def _reflection(arguments: Sequence[dis.Instruction]) -> list[Read]:
    kinds = [item.opname for item in arguments]
    if kinds[1:] == ["LOAD_CONST"] and kinds[0].startswith("LOAD_") and str(arguments[1].argval).isidentifier():
        return []  # The text counts as an attribute.
    is_global = kinds[:1] == ["LOAD_GLOBAL"] and kinds[1:] != ["LOAD_ATTR"]
    return [Read("reflection", arguments[0].argval if is_global else "")]


def _path(items: Sequence[dis.Instruction], position: int, start: int) -> Path:
    if position + 1 >= len(items):
        return ()
    item, following = items[position : position + 2]
    if item.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        calls = [other.arg if other.opname == "CALL" else None for other in items[position + 2 : position + 4]]
        if (item.argval, following.opname) == ("get", "LOAD_CONST") and (calls[:1] == [1] or calls == [None, 2]):
            return (Step("item", following.argval),)
        return Step("attribute", item.argval), *_path(items, position + 1, start)
    subscript = following.opname == "BINARY_SUBSCR" or (following.opname, following.argrepr) == ("BINARY_OP", "[]")
    if item.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(item.argval) in (int, str) and subscript:
        return Step("item", item.argval), *_path(items, position + 2, start)
    after_len = start and (items[start - 1].opname, items[start - 1].argval) == ("LOAD_GLOBAL", "len")
    return (Step("length"),) if after_len and (item.opname, item.arg) == ("CALL", 1) else ()
