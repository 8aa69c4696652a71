"""Time `fit` on `transformer` in one process and on several MPI ranks, each with one thread.

The batch is the same, so the ranks share it. The two take turns, so that drift in the machine's speed hits both alike.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
from with_oploom import transformer
from workloads import LEARNING_RATE, WORKLOADS, arrays

import oploom as ol
import oploom_mpi
from oploom_train import Adam, fit

STEPS, EPOCHS, TARGET = 10, 8, 1.6


def train():
    weights, batches = arrays(WORKLOADS["transformer"], STEPS)
    x, labels = map(np.concatenate, zip(*batches, strict=True))
    history = fit(
        lambda x: transformer({name: ol.parameter(name, value) for name, value in weights.items()}, x),
        {"x": x, "labels": labels},
        loss="cross_entropy",
        optimizer=Adam(LEARNING_RATE),
        epochs=EPOCHS,
        batch_size=len(x) // STEPS,
        device="cpu",
    ).history
    if oploom_mpi.rank() == 0:  # The first epoch compiles.
        step = statistics.median(row["seconds"] for row in history[1:]) / STEPS
        print(json.dumps({"step_ms": 1e3 * step, "loss": history[0]["loss"]}))


def measure(count):
    # This launcher only forks, and with these transports nothing opens a network port.
    launcher = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)
    if launcher is None:
        raise click.ClickException("this needs the launcher in the package mpich: pip install mpich")
    command = [*([launcher, "-n", str(count)] if count > 1 else []), sys.executable, __file__, "--worker"]
    environment = os.environ | {"OPLOOM_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "UCX_TLS": "self,sm"}
    return json.loads(subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL, timeout=600))


@click.command(help=__doc__)
@click.option("--ranks", default=2, type=click.IntRange(2), show_default=True, help="How many to set against one.")
@click.option("--rounds", default=5, type=click.IntRange(1), show_default=True, help="Turns for each.")
@click.option("--worker", is_flag=True, hidden=True)
def main(ranks, rounds, worker):
    if worker:
        return train()
    turns = [(measure(1), measure(ranks)) for _ in range(rounds)]
    if not all(math.isclose(one["loss"], many["loss"], rel_tol=1e-3) for one, many in turns):
        raise click.ClickException(f"the ranks and the one process compute different losses: {turns}")
    one, many = (statistics.median(turn["step_ms"] for turn in side) for side in zip(*turns, strict=True))
    target = f" (target {TARGET}x)" if ranks == 2 else ""
    return click.echo(
        f"1 process {one:.3g} ms a step\n{ranks} ranks {many:.3g} ms a step\nratio {one / many:.2f}x{target}"
    )


if __name__ == "__main__":
    main()
