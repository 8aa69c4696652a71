"""Giving logits to the ops of a loss that want them. Whatever else reads the probabilities keeps those."""

from collections.abc import Collection

import oploom as ol
from oploom.internal import arrange, downstream, makers, upstream

from ._editing import expansion_if_known, reading, repeated, stepping_back
from ._logits import SELECTING, Activation, logits_behind
from ._probing import Probe

_WANTING: dict[str, Activation] = {
    "nn.cross_entropy": "softmax",
    "activations.log_softmax": "softmax",
    "nn.binary_cross_entropy_with_logits": "sigmoid",
    "activations.logsigmoid": "sigmoid",
}
_GATHERING = (*SELECTING, "math.sum", "math.mean")


def mend_losses(probe: Probe, first: int = 0) -> bool:
    """Give each loss op, from the `first` on, the logits behind an input that is probabilities. True if any was."""
    block, mended = probe.block, dict[int, ol.OpDesc]()
    made_by = makers(block)
    raised = {op.input_vars[0] for op in block.ops if op.type == "math.exp"}
    for place, op in list(enumerate(block.ops))[first:]:
        found = {name: _logits(probe, made_by, name, activation) for name, activation in _wanted(block, op).items()}
        names = {name: new for name, new in found.items() if new}
        if op.type == "math.subtract" and op.output_vars[0] not in raised:  # Raised, it is a softmax or a gradient.
            names = _spelt_by_hand(probe, made_by, op)
        if names:
            mended[place] = reading(op, names)
    if mended:
        arrange(block, (mended.get(place, op) for place, op in enumerate(block.ops)))
    return bool(mended)


def _wanted(block: ol.BlockDesc, op: ol.OpDesc) -> dict[str, Activation]:
    """The inputs that an op takes for logits and for nothing else."""
    if op.type in _WANTING:
        return {op.input_vars[0]: _WANTING[op.type]}
    if not op.type.startswith("local.") or not (body := expansion_if_known(block, op)):
        return {}
    found = {}
    for arg, name in zip(body.args, op.input_vars, strict=False):
        uses = {_wanted(body, inner).get(arg) for inner in body.ops if arg in inner.input_vars}
        if len(uses) == 1 and arg not in body.results and (activation := uses.pop()):
            found[name] = activation
    return found


def _logits(probe: Probe, made_by: dict[str, ol.OpDesc], name: str, activation: Activation) -> str | None:
    block, op = probe.block, made_by.get(name)
    if op is not None and op.type in ("math.divide", "math.multiply") and not block.spec(op.input_vars[1]).ndim:
        found = logits_behind(probe, op.input_vars[0], activation)
        if found and found.axis is not None:  # A temperature is meant for the logits.
            return repeated(block, op, {op.input_vars[0]: found.value.name})[0]
    return found.value.name if (found := logits_behind(probe, name, activation)) else None


def _spelt_by_hand(probe: Probe, made_by: dict[str, ol.OpDesc], difference: ol.OpDesc) -> dict[str, str]:
    """New operands for the difference of `logsumexp(p)` and some of `p`, which is a cross-entropy."""
    block, operands = probe.block, difference.input_vars
    for total, other in (operands, operands[::-1]):
        if (scores := _under_logsumexp(made_by, total)) is None:
            continue
        reached = downstream(block, [scores]) - {scores}
        picking = [op for name in reached & upstream(block, [other]) if (op := made_by.get(name))]
        if (other != scores and not picking) or any(op.type not in (*_GATHERING, "math.multiply") for op in picking):
            continue
        if new := _logits(probe, made_by, scores, "softmax"):
            names, between = {scores: new}, reached & upstream(block, operands)
            for op in [op for op in block.ops if not between.isdisjoint(op.output_vars)]:
                names.update(zip(op.output_vars, repeated(block, op, names), strict=True))
            return names
    return {}


def _under_logsumexp(made_by: dict[str, ol.OpDesc], name: str) -> str | None:
    def back(name: str | None, wanted: str, through: Collection[str]) -> str | None:
        op = made_by.get(stepping_back(made_by, name, through)) if name else None
        return op.input_vars[0] if op is not None and op.type == wanted else None

    added_up = back(back(name, "math.log", _GATHERING), "math.sum", ())
    return back(name, "math.logsumexp", _GATHERING) or back(added_up, "math.exp", ())
