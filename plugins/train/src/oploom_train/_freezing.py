"""Which state a run trains, and holding the rest still."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

import oploom as ol

from ._rewriting import added, makers, stepping_back

_MOVES = "@MOVES"
_MOST_LISTED = 20


class Choice(NamedTuple):
    """A program's floating-point state, by what training does with it."""

    trained: list[str]
    frozen: list[str]
    fixed: list[str]
    """Tables that are no parameters, and that the model does not update."""

    held: list[str]
    """State that the model updates, such as running statistics, but that is frozen."""


def as_patterns(given: str | Iterable[str] | None, option: str) -> list[str]:
    """A list, as an iterator would be empty by its second use, and so match nothing."""
    if given is None or isinstance(given, str):
        return [given] if given else []
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, ol.Var) else [given]
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise ol.OploomError(f"{option} takes parameters' names, or patterns such as 'fc1.*'; got {pattern!r}")
    return patterns


def choose(
    block: ol.BlockDesc, state: Sequence[str], updated: Collection[str], freeze: Sequence[str], unfreeze: Sequence[str]
) -> Choice:
    """Where patterns of both kinds match a name, the one that matches fewer names decides."""
    names = [name for name in state if block.spec(name).dtype.kind == "f"]
    parameters = [name for name in names if not block.vars[name].stop_gradient]
    moving = {*updated, *(name for op in _batch_norms(block) for name in _statistics(block, op))}.difference(parameters)
    tables = [name for name in names if block.vars[name].stop_gradient and name not in moving]
    off = _narrowest(freeze, names, "freeze", f"parameter matches; they are: {_listed(parameters)}")
    on = _narrowest(unfreeze, names, "unfreeze", f"fixed table matches; they are: {_listed(tables)}")
    for name in off.keys() & on.keys():
        if off[name] == on[name]:
            raise ol.OploomError(f"{name!r} is both frozen and unfrozen; make one of the patterns narrower")
        del (off if on[name] < off[name] else on)[name]
    held = moving & off.keys()
    for op in _batch_norms(block):
        own, statistics = _scale_and_shift(block, op), _statistics(block, op)
        if not held.isdisjoint(statistics) or (own and off.keys() >= set(own) and on.keys().isdisjoint(statistics)):
            held.update(statistics)
    trained = {*parameters, *on}.difference(off, moving)
    return Choice(
        trained=[name for name in names if name in trained],
        frozen=[name for name in parameters if name in off],
        fixed=[name for name in tables if name not in on],
        held=[name for name in names if name in held],
    )


def _narrowest(patterns: Sequence[str], names: Sequence[str], option: str, otherwise: str) -> dict[str, int]:
    """For each name that matches, the fewest names that a pattern for it matches."""
    found: dict[str, int] = {}
    for pattern in patterns:  # A parameter's own name may have brackets, which a pattern would read as a set.
        if not (matching := [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]):
            raise ol.OploomError(f"cannot {option} {pattern!r}, as no {otherwise}")
        found |= {name: min(len(matching), found.get(name, len(matching))) for name in matching}
    return found


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return ", ".join(names[:_MOST_LISTED]) + more or "none"


def hold_statistics(block: ol.BlockDesc, choice: Choice) -> None:
    """Have each frozen batch norm use its running statistics, as its weights were fitted to those, and keep them.

    A layer that another optimizer in the program trains is not frozen, whichever of the two comes first. So its mode
    passes a switch, which the forward and the backward ops both read.
    """
    for op in _batch_norms(block):
        if not (statistics := _statistics(block, op)):
            continue
        switch = statistics[0] + _MOVES
        if switch in block.vars:
            if statistics[0] not in choice.held and not set(choice.trained).isdisjoint(_scale_and_shift(block, op)):
                _swap(block, makers(block)[switch], [_constant(switch, value=True)])
        elif statistics[0] in choice.held and not _has_another_optimizer(block, op):
            first = len(block.ops)
            block.append(_constant(switch, value=False))
            mode = added(block, "math.logical_and", x1=op.inputs["training"][0], x2=switch)
            before, block.ops[first:] = block.ops[first:], []
            _swap(block, op, [*before, op.replace(inputs={**op.inputs, "training": mode})])


def normalised_by_the_batch(block: ol.BlockDesc) -> list[ol.Spec]:
    """The input of each batch norm that takes the batch's statistics."""
    ops = (op for op in _batch_norms(block) if not _is_false(block, op.inputs["training"][0]))
    return [block.spec(op.inputs["x"][0]) for op in ops]


def _is_false(block: ol.BlockDesc, name: str) -> bool:
    op = makers(block).get(stepping_back(block, name, ["core.identity"]))
    if op is not None and op.type == "math.logical_and":
        return any(_is_false(block, operand) for operand in op.input_vars)
    return op is not None and op.type == "core.constant" and not op.attrs["value"]


def _has_another_optimizer(block: ol.BlockDesc, op: ol.OpDesc) -> bool:
    own = _scale_and_shift(block, op)
    return any(var.gradient_of in own for var in block.vars.values())


def _constant(name: str, *, value: bool) -> ol.OpDesc:
    return ol.OpDesc("core.constant", {}, {"out": name}, {"value": np.array(value)})


def _swap(block: ol.BlockDesc, old: ol.OpDesc, new: list[ol.OpDesc]) -> None:
    place = next(place for place, op in enumerate(block.ops) if op is old)
    block.ops[place : place + 1] = new


def _batch_norms(block: ol.BlockDesc) -> list[ol.OpDesc]:
    """Those that can be in training."""
    return [op for op in block.ops if op.type == "nn.batch_norm" and op.inputs["training"]]


def _state_in(block: ol.BlockDesc, op: ol.OpDesc, *slots: str) -> list[str]:
    held = (name for slot in slots for name in op.inputs[slot])
    names = (
        name if block.vars[name].persistable else stepping_back(block, name, ["core.identity", "math.astype"])
        for name in held
    )
    return [name for name in names if block.vars[name].persistable]


def _statistics(block: ol.BlockDesc, op: ol.OpDesc) -> list[str]:
    return _state_in(block, op, "mean", "var")


def _scale_and_shift(block: ol.BlockDesc, op: ol.OpDesc) -> list[str]:
    return _state_in(block, op, "weight", "bias")
