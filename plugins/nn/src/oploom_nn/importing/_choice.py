"""Choosing an imported program's parameters. In doubt a tensor is left alone, which costs far less than the reverse."""

import re
from collections.abc import Mapping

import oploom as ol
from oploom.dtypes import is_float
from oploom.internal import let_go

from ._flow import Flow, Value
from ._patterns import formula, is_uniform, is_vector
from ._roles import LAYER_WEIGHTS, Role, Roles

_WEIGHT_NAME = re.compile(r"([._/](weight|bias|kernel|gamma|beta|lambda|tokens?|embed(dings?)?)|\.[wb])[_:#\d]*$")
_BUFFER_NAME = re.compile(r"(running|moving)_(mean|var)|inv_freq|(?<![a-z])anchors?(_grid)?[._:#\d]*$")
_NEVER = list(Role)[: list(Role).index(Role.AFTER)]
_SMALLEST_JUDGED = {Role.FILTER: 3, Role.WEIGHT: 32, Role.TABLE: 32}  # In fewer values, a pattern may be chance.


def is_named_as_weight(name: str) -> bool:
    """Whether frameworks give such a name to what they train, as with `fc.bias` or `linear_0.w_0`."""
    return bool(_WEIGHT_NAME.search(name))


def choose_parameters(program: ol.ProgramDesc, known: Mapping[str, tuple[bool, str]]) -> None:
    """Decide for all of a program's state whether it is trained, and record the reason.

    That goes by how the ops use a tensor, by its values and, in doubt, by its name. `known` has the answer and the
    reason for the tensors of which the format tells more.
    """
    flow = Flow(program)
    stored = {name: array for name, array in program.state.items() if array.size and name not in program.updates}
    vectors = [flow.state[name] for name, array in stored.items() if is_vector(array)]
    floats = {name: array for name, array in stored.items() if is_float(array)}

    def verdicts(weights: list[Value]) -> dict[str, tuple[bool, str]]:
        roles = Roles(flow, weights, vectors).of
        found = {}
        for name, array in floats.items():
            found[name] = known.get(name) or _verdict(name, array, roles[flow.state[name]], made)
            let_go(array)
        return found

    # Which products are layers depends on which weights were learned, and the rest depends on where the layers are.
    made: dict[str, str | None] = {}
    first = verdicts([flow.state[name] for name in stored])
    final = verdicts([flow.state[name] for name in stored if name not in floats or first[name][0]])
    for name, array in program.state.items():
        plain = "each run updates it" if name in program.updates else "not floating-point" if array.size else "empty"
        trained, program.block.vars[name].reason = final.get(name, (False, plain))
        program.block.vars[name].stop_gradient = not trained


def _verdict(name: str, array: ol.Array, roles: set[Role], made: dict[str, str | None]) -> tuple[bool, str]:
    """`made` keeps what the values of each tensor have shown."""
    if not roles:
        return False, "no gradient reaches it, or it only divides or is subtracted"
    ranked = [role for role in Role if role in roles]
    if ranked[0] in _NEVER:
        return False, ranked[0].value
    if _BUFFER_NAME.search(name):
        return False, "its name is a buffer's"
    role = ranked[1] if ranked[0] == Role.AFTER and ranked[1:] and ranked[1] in LAYER_WEIGHTS else ranked[0]
    if role != Role.OWN and array.size >= _SMALLEST_JUDGED.get(role, 0):
        if name not in made:
            made[name] = formula(array, is_filter=role == Role.FILTER and array.ndim > 2)
        if (pattern := made[name]) is not None:
            return False, pattern
    if role == Role.AFTER or (role == Role.OPERAND and is_uniform(array)) or (role, array.size) == (Role.GAIN, 1):
        if is_named_as_weight(name):
            return True, "its name is a weight's"
        return False, role.value if role == Role.AFTER else "one value throughout, and no layer's own"
    return True, role.value
