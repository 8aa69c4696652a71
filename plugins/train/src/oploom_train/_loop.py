"""The loop over epochs and steps."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import oploom as ol

from ._batches import Batches
from ._checkpoint import Position
from ._examples import Examples
from ._options import Options
from ._ranks import Ranks
from ._reporting import progress_bar, write_log
from ._saving import DivergedError, Saver
from ._steps import Steps


@dataclass
class Loop:
    training: Examples
    held_out: Examples | None
    batches: Batches
    steps: Steps
    saver: Saver
    ranks: Ranks
    options: Options

    def run(self) -> list[dict[str, float]]:
        """Train to the last epoch, and return the history."""
        options, reports = self.options, self.ranks.rank == 0
        position, count = self.saver.start(), self.batches.step_count(self.training)
        done = (position.epoch - 1) * count + position.step
        log = options.log if reports else None
        write_log(log, position.history, "w")  # A killed run's log may be ahead of its checkpoint.
        with (
            self.saver.watching(),
            progress_bar(done, count * options.epochs, options.epochs, options.progress and reports) as advance,
        ):
            while position.epoch <= options.epochs:
                row = self._epoch(position, advance)
                write_log(log, [row], "a")
                if self.held_out and not math.isfinite(loss := row["val_loss"]):
                    cause = self.held_out.not_finite() or "Check its data, or try a lower learning rate."
                    raise DivergedError(f"the validation loss became {loss} in epoch {position.epoch}. {cause}")
                position = Position(position.epoch + 1, history=[*position.history, row])
            position.finished = True
            self.saver.save(position)
        return position.history

    def _epoch(self, position: Position, advance: Callable[[int, float, int], None]) -> dict[str, float]:
        start = time.perf_counter() - position.seconds
        key = f"epoch {self.options.seed} {position.epoch}" if self.options.shuffle else ""
        for share in self.batches.shares(self.training, self.ranks, key, position.step):
            metrics = self.steps.take(share)
            if share.step is None:
                continue
            position.step += 1
            if not math.isfinite(metrics["loss"]):
                raise _diverged(metrics["loss"], position, self.training)
            _add(position.sums, metrics, len(share.step))
            position.examples += len(share.step)
            position.seconds = time.perf_counter() - start
            advance(position.epoch, position.sums["loss"] / position.examples, len(share.step))
            self.saver.pause(position, stepped=True)
        row = {"epoch": position.epoch} | {name: total / position.examples for name, total in position.sums.items()}
        validation = self._validation(self.held_out, position) if self.held_out else {}
        return row | validation | {"seconds": time.perf_counter() - start}

    def _validation(self, examples: Examples, position: Position) -> dict[str, float]:
        mine: dict[str, float] = {}
        for feed in self.batches.in_turn(examples, self.ranks):
            if self.saver.signal:
                break
            if weight := self.steps.weight(feed):
                _add(mine, self.steps.evaluate(feed) | {"weight": 1}, weight)
        self.saver.pause(position, stepped=False)
        sums: dict[str, float] = {}
        for theirs in self.ranks.gathered(mine, "the validation metrics"):
            _add(sums, theirs, 1)
        if not (counted := sums.pop("weight", 0)):
            raise ol.OploomError("every label in the validation data is ignored, so there is no loss to take")
        return {f"val_{name}": total / counted for name, total in sums.items()}


def _add(sums: dict[str, float], metrics: Mapping[str, float], weight: int) -> None:
    for name, value in metrics.items():
        sums[name] = sums.get(name, 0.0) + value * weight


def _diverged(loss: float, position: Position, examples: Examples) -> ol.OploomError:
    """All the data is searched: an infinity can give a finite loss, and spoil the weights for a later step."""
    cause = examples.not_finite() or "Try a lower learning rate, or clip the gradients."
    value = "NaN" if math.isnan(loss) else loss
    return DivergedError(f"the loss became {value} at {position}, so training has stopped. {cause}")
