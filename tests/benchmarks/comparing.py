"""Running a job in new processes beside a peer, and the command that does that for several."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import job_sides
import numpy as np
import rows
from models import real_models
from turns import in_new_process

RUNTIME, TORCH = "onnxruntime", "torch"
EMPTY, WARM = "empty cache", "warm cache"


class Options(NamedTuple):
    models: tuple
    repeats: int
    count: int | None
    rounds: int
    seconds: float

    def chosen(self, *models):
        """Those that were asked for, with their files in place and in the system's cache."""
        for model in (model for model in models if model in self.models or not self.models):
            # In a process of its own, since the peak memory of an export would pass to this one's children.
            command = [sys.executable, real_models.__file__, f"{model}.onnx"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            with real_models.path(f"{model}.onnx").open("rb") as file, Path(os.devnull).open("wb") as nowhere:
                shutil.copyfileobj(file, nowhere)
            yield model


class Run(NamedTuple):
    process_s: float
    record: job_sides.Record


class Comparison:
    """The runs of `job(side, *args)`: the peer's, and oploom's with each of `caches`.

    The results of the first `checked` steps, or of all, must agree to a thousandth of their largest element.
    """

    def __init__(self, options, peer, job, *args, caches=(EMPTY,), checked=None):
        self.peer, self.runs = peer, {label: [] for label in (peer, *caches)}
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder:
                for label, runs in self.runs.items():
                    side = peer if label == peer else "oploom"
                    runs.append(Run(*in_new_process(job, side, *args, OPLOOM_CACHE_DIR=folder)))
                    self._check(runs[-1].record.samples[:checked], self.runs[peer][-1].record.samples[:checked])

    def _check(self, ours, theirs):
        for step, results in enumerate(zip(ours, theirs, strict=True)):
            for one, other in zip(*results, strict=True):
                if one.shape != other.shape or not np.allclose(one, other, 0, 1e-3 * abs(other).max() + 1e-6):
                    raise click.ClickException(f"{self.peer} and oploom differ at step {step}: {other} and {one}")

    def median(self, label, figure):
        return statistics.median(map(figure, self.runs[label]))

    def row(self, section, name, figure, target=None, cache=EMPTY):
        """`figure` gives the number for a `Run`."""
        values = {"oploom": self.median(cache, figure), self.peer: self.median(self.peer, figure)}
        return rows.row(section, name, values, values[self.peer] / values["oploom"], target)


def milliseconds(start, stop=None, average=statistics.median):
    return lambda run: 1e3 * average(run.record.step_s[start:stop])


def peak(steps):
    return lambda run: run.record.peak_mb[steps - 1]


def command(description, known, models):
    """`known` has, by name, the functions from `Options` to rows."""

    @click.command(help=description, context_settings={"show_default": True})
    @click.argument("jobs", nargs=-1, type=click.Choice(list(known)))
    @click.option("--model", "models", multiple=True, type=click.Choice(models), help="[default: all]")
    @click.option("--repeats", default=3, type=click.IntRange(1), help="Processes for each figure.")
    @click.option(
        "--count", type=click.IntRange(1), help="Calls, batches, tokens, images or shapes, for a shorter run."
    )
    @click.option("--rounds", default=7, type=click.IntRange(1), help="Turns for each side of general_plan.")
    @click.option("--seconds", default=0.6, type=click.FloatRange(0.001), help="The length of such a turn.")
    def main(jobs, **options):
        failures = []
        for name in jobs or known:
            measured = []
            try:
                for item in known[name](Options(**options)):
                    measured.append(item)
            except click.ClickException as error:
                failures.append(f"{name}: {error.message}")
            rows.show(measured)
        if failures:
            raise click.ClickException("\n".join(failures))

    return main
