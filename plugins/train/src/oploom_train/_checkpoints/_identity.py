"""What makes a run the run that it is: all that a checkpoint, or another rank, must agree with."""

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import oploom as ol
from oploom.inputs import MODE

from .._feeding import WHOLE, Data, Examples, Facts, array_facts, differences, digest, interface_facts, op_facts
from .._optimizing import STATE
from .._stepping import Objective, Options

_SCHEDULE = "the schedule (which may depend on the number of epochs)"
_UNFROZEN = "what is unfrozen"


@dataclass(frozen=True)
class Identity:
    release: str
    settings: Facts
    model: Facts
    data: Facts
    weights: Facts
    ops: Facts

    @classmethod
    def of(cls, objective: Objective, training: Examples, held_out: Examples | None, options: Options) -> Self:
        sets = {"the array": training}
        if held_out and isinstance(options.validation, Mapping):
            sets["the validation array"] = held_out
        data: Facts = {}
        for kind, examples in sets.items():
            for name, array, spec in examples.arrays():
                data |= array_facts(f"{kind} {name!r}", array, spec.dtype)
        program = objective.program
        ops = op_facts(program) | _schedule_facts(options) | {_fixed(name): "there" for name in objective.choice.fixed}
        return cls(ol.__version__, _settings(options), interface_facts(program), data, _weights(program.state), ops)

    def as_mended(self, now: Self) -> Self:
        """With what may cure a run that diverged as it is `now`: the optimizer's settings, and the data's values."""
        settings = {name: fact for name, fact in self.settings.items() if not name.startswith("the optimizer's")}
        specs = {name: fact.partition(" #")[0] for name, fact in self.data.items()}
        data = {name: fact for name, fact in now.data.items() if fact.partition(" #")[0] == specs.get(name)}
        ops = {name: fact for name, fact in self.ops.items() if name != _SCHEDULE}
        ops |= {name: fact for name, fact in now.ops.items() if name == _SCHEDULE}
        return dataclasses.replace(self, settings=settings, data=self.data | data, ops=ops)

    def changes_since(self, saved: Self, state: Data, *, own_weights: bool) -> list[str]:
        """How this differs from that of a checkpoint with `state`. Weights count only if the model came with them."""
        # A later release may have more settings, and may trace the same function to other ops.
        pairs = [(saved.settings, {name: self.settings.get(name, "absent") for name in saved.settings})]
        data = {name: fact for name, fact in self.data.items() if name in saved.data or not name.startswith(WHOLE)}
        mode = {name: fact for name, fact in self.model.items() if name == f"the input {MODE!r}"}  # `fit` may add it.
        pairs += [(mode | saved.model, self.model), (saved.data, data)]
        if own_weights and saved.weights != self.weights:  # The run may have saved its result over its model.
            reached = _weights(state)
            accepted = {name: fact for name, fact in self.weights.items() if fact == reached.get(name)}
            pairs.append((saved.weights | accepted, self.weights))
        places = "in the checkpoint", "now"
        for old, new in pairs:
            if found := differences(old, new, *places):
                return found
        if trained := [name for name in state if _fixed(name) in self.ops and _was_trained(name, saved, state)]:
            flags = " ".join(f"--unfreeze {shlex.quote(name)}" for name in trained)
            return [f"it trained what are now fixed tables, and resumes with {flags}, or unfreeze={trained!r}"]
        same_release = saved.release == self.release and _UNFROZEN in saved.settings
        return differences(saved.ops, self.ops, *places)[:1] if same_release else []


def _fixed(name: str) -> str:
    return f"the fixed table {name!r}"


def _was_trained(name: str, saved: Identity, state: Data) -> bool:
    """An optimizer has state for it, or it has moved."""
    slots = (f"{STATE}{slot}.{name}" for slot in ("mean", "square", "velocity", "residue"))
    return any(slot in state for slot in slots) or not _weights({name: state[name]}).items() <= saved.weights.items()


def _weights(state: Data) -> Facts:
    return {f"the initial value of {name!r}": digest([value]) for name, value in state.items()}


def _settings(options: Options) -> Facts:
    optimizer = options.optimizer
    settings = {
        "the optimizer": type(optimizer).__name__,
        "the loss": "a function" if callable(options.loss) else options.loss or "the model's own",
        "the batch size": options.batch_size,
        "the number of batches in a step": options.accumulate,
        "the validation share": "other data" if isinstance(options.validation, Mapping) else float(options.validation),
        "shuffling": "on" if options.shuffle else "off",
        "the seed": options.seed,
        "what is frozen": ", ".join(sorted(options.freeze)) or "nothing",
        _UNFROZEN: ", ".join(sorted(options.unfreeze)) or "nothing",
    }
    for name in (field.name for field in dataclasses.fields(optimizer) if field.name != "schedule"):
        value = getattr(optimizer, name)
        settings[f"the optimizer's {name}"] = value if isinstance(value, bool | None) else float(value)
    return {name: str(value) for name, value in settings.items()}


def _schedule_facts(options: Options) -> Facts:
    if (schedule := options.optimizer.schedule) is None:
        return {}
    ops = op_facts(ol.trace(lambda taken: schedule(taken), taken="int64[]"))
    return {_SCHEDULE: digest(ops.values())}
