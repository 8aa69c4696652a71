"""What makes a run the run that it is: all that a checkpoint, or another rank, must agree with."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import oploom as ol

from ._examples import Data, Examples
from ._facts import WHOLE, Facts, array_facts, differences, digest, interface_facts, op_facts
from ._options import Options

_SCHEDULE = "the schedule (which may depend on the number of epochs)"


@dataclass(frozen=True)
class Identity:
    release: str
    settings: Facts
    model: Facts
    data: Facts
    weights: Facts
    ops: Facts

    @classmethod
    def of(cls, objective: ol.ProgramDesc, training: Examples, held_out: Examples | None, options: Options) -> Self:
        sets = {"the array": training}
        if held_out and isinstance(options.validation, Mapping):
            sets["the validation array"] = held_out
        data: Facts = {}
        for kind, examples in sets.items():
            for name, array, spec in examples.arrays():
                data |= array_facts(f"{kind} {name!r}", array, spec.dtype)
        ops = op_facts(objective) | _schedule_facts(options)
        return cls(ol.__version__, _settings(options), interface_facts(objective), data, _weights(objective.state), ops)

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
        pairs += [(saved.model, self.model), (saved.data, data)]
        if own_weights and saved.weights != self.weights:  # The run may have saved its result over its model.
            reached = _weights(state)
            accepted = {name: fact for name, fact in self.weights.items() if fact == reached.get(name)}
            pairs.append((saved.weights | accepted, self.weights))
        places = "in the checkpoint", "now"
        for old, new in pairs:
            if found := differences(old, new, *places):
                return found
        return differences(saved.ops, self.ops, *places)[:1] if saved.release == self.release else []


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
