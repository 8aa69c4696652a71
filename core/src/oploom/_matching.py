"""Which of a user's arrays is meant for which input, when a model's names cannot be written as keywords."""

import re
from collections.abc import Iterable

from ._feeds import MODE


def match_inputs(inputs: Iterable[str], arrays: Iterable[str]) -> dict[str, str]:
    """The name of the array behind each input that has one.

    It has the input's own name, or else that name as an identifier: `input_1` for `input.1`, and `x_0` or `x` for
    `x:0`. A lone array fills a lone input whose name is no identifier.
    """
    inputs, arrays = list(inputs), list(arrays)
    found = {name: name for name in inputs if name in arrays}
    spellings = {
        name: {re.sub(r"\W", "_", form) for form in (name, name.removesuffix(":0"))}.intersection(arrays) - {*inputs}
        for name in inputs
        if name not in found
    }
    for name, candidates in spellings.items():
        if len(candidates) == 1 and sum(candidates <= others for others in spellings.values()) == 1:
            found[name] = min(candidates)
    wanted = [name for name in inputs if name != MODE]
    if len(wanted) == len(arrays) == 1 and not found and (arrays == ["arr_0"] or not wanted[0].isidentifier()):
        return {wanted[0]: arrays[0]}
    return found
