"""Which of a user's arrays is meant for which input, when a model's names cannot be written as keywords."""

import re
import unicodedata
from collections.abc import Iterable

from .._ir import MODE

UNNAMED = re.compile(r"arr_\d+")
"""What np.savez calls the arrays that it is given with no keyword."""


def match_inputs(inputs: Iterable[str], arrays: Iterable[str]) -> dict[str, str]:
    """The name of the array behind each input that has one.

    It has the input's own name, or else that name as an identifier: `input_1` for `input.1`, and `x_0` or `x` for
    `x:0`. A lone input takes the only unnamed array, or if its name is no identifier, the only array.
    """
    inputs, arrays = list(inputs), list(arrays)
    found = {name: name for name in inputs if name in arrays}
    spare = {unicodedata.normalize("NFC", name): name for name in arrays if name not in found}  # macOS splits accents
    spellings = {name: {spare[form] for form in _forms(name) if form in spare} for name in inputs if name not in found}
    for name, candidates in spellings.items():
        if len(candidates) == 1 and sum(candidates <= others for others in spellings.values()) == 1:
            found[name] = min(candidates)
    wanted = [name for name in inputs if name != MODE]
    if len(wanted) == 1 and wanted[0] not in found:
        others = list(spare.values())
        lone = others if len(others) == 1 and not wanted[0].isidentifier() else list(filter(UNNAMED.fullmatch, others))
        if len(lone) == 1:
            found[wanted[0]] = lone[0]
    return found


def _forms(name: str) -> set[str]:
    name = unicodedata.normalize("NFC", name)
    return {name, *(re.sub(r"\W", "_", form) for form in (name, name.removesuffix(":0")))}
