"""The loop over epochs and steps."""

import functools
import math
import time
from dataclasses import dataclass

import numpy as np

import oploom as ol

from .._checkpoints import DivergedError, Position, Saver
from .._distributing import Ranks
from .._feeding import Examples
from .._stepping import Batches, Options, Steps
from ._reporting import Advance, progress_bar, write_log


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

    def _epoch(self, position: Position, advance: Advance) -> dict[str, float]:
        start, metrics = time.perf_counter() - position.seconds, self.steps.metrics
        key = f"epoch {self.options.seed} {position.epoch}" if self.options.shuffle else ""
        so_far = functools.partial(metrics.of_an_epoch, position)
        for share in self.batches.shares(self.training, self.ranks, key, position.step, self.steps.previewed):
            if (taken := self.steps.take(share)) is None or share.step is None:
                continue
            position.step += 1
            if not math.isfinite(taken[0]):
                raise _diverged(taken[0], position, self.training)
            metrics.record(position, *taken, len(share.step))
            position.seconds = time.perf_counter() - start
            advance(position.epoch, so_far, len(share.step))
            self.saver.pause(position, stepped=True)
        if (totals := metrics.recorded(position)) is not None:
            metrics.check_counted(totals, "training")
        validation = self._validation(self.held_out, position) if self.held_out else {}
        return {"epoch": position.epoch} | so_far() | validation | {"seconds": time.perf_counter() - start}

    def _validation(self, examples: Examples, position: Position) -> dict[str, float]:
        metrics = self.steps.metrics
        mine = np.zeros(metrics.size)
        for feed in self.batches.in_turn(examples, self.ranks):
            if self.saver.signal:
                break
            mine += self.steps.evaluate(feed)
        self.saver.pause(position, stepped=False)
        totals = np.sum(self.ranks.gathered(mine, "the validation metrics"), axis=0)
        metrics.check_counted(totals, "validation")
        return {f"val_{name}": value for name, value in metrics.of(totals).items()}


def _diverged(loss: float, position: Position, examples: Examples) -> ol.OploomError:
    """All the data is searched: an infinity can give a finite loss, and spoil the weights for a later step."""
    cause = examples.not_finite() or "Try a lower learning rate, or clip the gradients."
    value = "NaN" if math.isnan(loss) else loss
    return DivergedError(f"the loss became {value} at {position}, so training has stopped. {cause}")
