"""Resident memory over many steps and over many input shapes, each case in a process of its own. Linux only.

The disk cache is off, so every new kernel goes through LLVM.
"""

import contextlib
import mmap
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import click
import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import relu
from oploom_nn import layers
from oploom_train import fit

X, W = np.ones((8, 16), "float32"), np.ones((16, 4), "float32")
MARKS = (0.1, 0.25, 0.5, 0.75, 1)


@ol.kernel("x[...] -> out[...]")
def on_host(x):
    return np.sqrt(x)


def loss(w, x):
    return xp.mean(relu(x @ w) ** 2)


def descent(x):
    w = ol.parameter("w", W)
    value, slope = ol.value_and_grad(loss)(w, x)
    ol.update(w, w - 1e-6 * slope)
    return value


def cases():
    """For each name, a function of the step's number."""
    step, scaled, hosted = ol.value_and_grad(loss), ol.jit(lambda x, rate: x * rate), ol.jit(lambda x: on_host(x + 1))
    taken, total = ol.jit(lambda x, i: x[i]), ol.jit(lambda x: xp.sum(relu(x) * 2))
    executor, program = ol.Executor(), ol.trace(descent, x="float32[batch,16]")
    symbolic = ol.trace(total, x="float32[n]")

    def failing(n):
        with contextlib.suppress(ol.OploomError):
            taken(X, np.array(8 + n))

    return {
        "steps: jit": lambda n: step(W, X),
        "steps: executor with updates": lambda n: executor.run(program, {"x": X}),
        "steps: eager op": lambda n: xp.add(X, X),
        "steps: host kernel": lambda n: hosted(X),
        "steps: failing call": failing,
        "steps: changing scalar": lambda n: scaled(X, 1 / n),
        "shapes: jit": lambda n: total(np.ones(n, "float32")),
        "shapes: symbolic program": lambda n: executor.run(symbolic, {"x": np.ones(n, "float32")}),
        "shapes: eager op": lambda n: relu(np.ones(n, "float32")),
        "functions: a fresh lambda": lambda n: ol.jit(lambda x: x * n + 1)(X),
    }


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def repeat(work, count):
    marks = {round(count * mark) for mark in MARKS}
    for n in range(1, count + 1):
        work(n)
        if n in marks:
            yield megabytes()


def train(count):
    """One `fit` of 20 epochs. An op in the model reads the memory."""
    sizes, rows = [], count // 20

    @ol.kernel("x[...] -> out[...]", pure=False)
    def noted(x):
        if next(steps) in marks:
            sizes.append(megabytes())
        return x

    steps, marks = iter(range(1, 2 * count)), {round(count * mark) for mark in MARKS}
    data = {"x": np.ones((rows, 16), "float32"), "labels": np.arange(rows) % 4}
    fit(lambda x: layers.linear(noted(x), 4, name="head"), data, loss="cross_entropy", epochs=20, batch_size=1)
    return sizes


@click.command(help=__doc__)
@click.option("--steps", default=100_000)
@click.option("--shapes", default=1000, help="How many shapes, or functions.")
@click.option("--case", help="Run only this one, in this process.")
def main(steps, shapes, case):
    if case is None:
        print(f"{'resident MiB after':30}{'count':>8}", *(f"{mark:7.0%}" for mark in MARKS), "  CPU s", flush=True)
        for name in ["steps: fit", *cases()]:
            options = [f"--steps={steps}", f"--shapes={shapes}", f"--case={name}"]
            subprocess.run([sys.executable, __file__, *options], env=os.environ | {"OPLOOM_CACHE_MB": "0"}, check=True)
        return
    warnings.filterwarnings("ignore", ".* has been compiled")
    count = steps if case.startswith("steps") else shapes
    sizes = train(count) if case == "steps: fit" else list(repeat(cases()[case], count))
    print(f"{case:30}{count:8}", *(f"{size:7.1f}" for size in sizes), f"{time.process_time():7.1f}")


if __name__ == "__main__":
    main()
