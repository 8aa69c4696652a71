"""The peak memory of `oploom train` for one shuffled epoch, on data that then grows tenfold. Linux only.

The figure is the resident size, which counts the mapped pages of the data files too.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np

FEATURES, CLASSES, ROWS_AT_ONCE = 784, 10, 1000
MODEL = f"""
from oploom_activations import relu
from oploom_nn import layers

def model(x):
    return layers.linear(relu(layers.linear(x, 200, name="hidden")), {CLASSES}, name="head")
"""


def contents(count):
    """Each array's name, dtype, shape and bytes. They come in pieces, as a child's peak counts this process's too."""
    rng, pieces = np.random.default_rng(0), range(count // ROWS_AT_ONCE)
    yield "labels", "<i8", (count,), (rng.integers(0, CLASSES, ROWS_AT_ONCE).tobytes() for _ in pieces)
    yield "x", "<f4", (count, FEATURES), (rng.random((ROWS_AT_ONCE, FEATURES), np.float32).tobytes() for _ in pieces)


def write_folder(folder, count):
    (path := folder / "data").mkdir()
    for name, dtype, shape, pieces in contents(count):
        with (path / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
            file.writelines(pieces)
    return path


def write_safetensors(folder, count):
    header, end = {}, 0
    for name, dtype, shape, _ in contents(count):
        start, end = end, end + math.prod(shape) * np.dtype(dtype).itemsize
        header[name] = {"dtype": {"<i8": "I64", "<f4": "F32"}[dtype], "shape": shape, "data_offsets": [start, end]}
    with (path := folder / "data.safetensors").open("wb") as file:
        file.write((1024).to_bytes(8, "little") + json.dumps(header).encode().ljust(1024))
        file.writelines(piece for *_, pieces in contents(count) for piece in pieces)
    return path


def measure(write, count, parent):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        data = write(folder := Path(name).resolve(), count)
        (folder / "net.py").write_text(MODEL)
        options = ["--loss", "cross_entropy", "--epochs", "1", "--batch-size", "256", "--validation", "0.1"]
        command, start = [sys.executable, "-m", "oploom", "train", "net.py:model", data, *options], time.perf_counter()
        with (printed := folder / "printed.txt").open("w") as file:
            process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise click.ClickException(printed.read_text())
        return usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--megabytes", default=200, type=click.IntRange(4), show_default=True, help="The smaller data's size.")
@click.option(
    "--folder", type=click.Path(exists=True, file_okay=False), help="Where to write it.  [default: temporary]"
)
def main(megabytes, folder):
    count = round(megabytes * 1e6 / (4 * FEATURES) / ROWS_AT_ONCE) * ROWS_AT_ONCE
    for form, write in [("folder of .npy", write_folder), (".safetensors", write_safetensors)]:
        for examples in (count, 10 * count):
            peak, seconds = measure(write, examples, folder)
            click.echo(
                f"{form:15} data {examples * 4 * FEATURES / 1e6:7,.0f} MB   peak {peak:5.0f} MB   {seconds:.1f} s"
            )


if __name__ == "__main__":
    main()
