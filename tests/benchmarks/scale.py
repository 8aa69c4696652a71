"""CPU seconds that each stage takes on programs of 10,000 and 100,000 ops, and their ratio, which is 10 if linear.

The count includes the gradient's ops. Each shape stresses something else: depth, fan-out, width or nesting.
A shape takes about two minutes, so two of them run by default.
"""

import argparse
import functools
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import sigmoid
from oploom_nn import linear

WIDTH = 4


def weight(name, *shape):
    return ol.parameter(name, np.random.default_rng([*name.encode()]).uniform(0.5, 1, shape or WIDTH))


def chain(steps, x):
    w = weight("w")
    for _ in range(steps):
        x = xp.sin(x) + w
    return {"loss": xp.sum(x)}


def fan(steps, x):
    """Every step reads the same value, and has a constant of its own."""
    shared = x * weight("w")
    return {"loss": xp.sum(sum(shared * (1 + step / steps) for step in range(steps)))}


def many(steps, x, **inputs):
    """Each step has an input, a parameter and an output."""
    outputs = {f"{name}_out": value * weight(f"{name}_w") for name, value in inputs.items()}
    return {"loss": xp.sum(sum(outputs.values(), x)), **outputs}


def stack(steps, x):
    w, rows = weight("w"), [x]
    for _ in range(steps):
        rows.append(rows[-1] + w)
    return {"loss": xp.mean(xp.sin(xp.stack(rows)))}


def rnn(steps, x):
    """Composites, on a batch whose size is a symbol."""
    w, bias, h = weight("w", WIDTH, WIDTH), weight("bias"), x
    for _ in range(steps):
        h = sigmoid(linear(h, w, bias) - x)
    return {"loss": xp.sum(h)}


def loop(steps, x):
    """The chain as the body of a scan."""
    return {"loss": xp.scan(lambda total, row: (total + chain(steps, row)["loss"], None), 0.0, x)[0]}


# For each, the ops that one step adds to the program and its gradient.
SHAPES = {chain: 6, fan: 6, many: 6, stack: 6, rnn: 15, loop: 8}


def stages(shape, ops, folder, with_onnx=True):
    """Takes a program through every stage. Yields each stage's name as it ends, and any outputs that it computed."""
    steps = ops // SHAPES[shape]
    names = ["x", *(f"x{step}" for step in range(steps if shape is many else 0))]
    feed = dict(zip(names, np.random.default_rng(0).uniform(size=(len(names), 2, WIDTH)), strict=True))
    spec = f"float64[{'batch' if shape is rnn else 2},{WIDTH}]"
    program = ol.trace(functools.partial(shape, steps), **dict.fromkeys(names, spec))
    yield "trace", None
    gradients = ol.append_backward(program.var("loss"))
    program.outputs |= {f"{name}_grad": var.name for name, var in gradients.items()}
    yield "backward", None
    program = program.prune()
    yield "prune", None
    assert str(program).count("\n") >= steps * SHAPES[shape]
    yield "print", None
    ol.save(program, folder / "large.oploom")
    yield "save", None
    program = ol.load(folder / "large.oploom")
    yield "load", None
    for device in ("numpy", "cpu"):
        yield device, ol.Executor(device).run(program, feed)
    if with_onnx:
        ol.save(program, folder / "large.onnx")
        yield "export", None
        program = ol.load(folder / "large.onnx")
        yield "import", None
        yield "imported", ol.Executor("numpy").run(program, feed)


def seconds(shape, ops, with_onnx):
    """A run on a device includes making its plan. The last stage, which only checks the others, is left out."""
    taken = {}
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        for stage, _ in stages(shape, ops, Path(folder), with_onnx):
            taken[stage], started = time.process_time() - started, time.process_time()
            if stage == "import":
                break
    return taken


def main():
    shapes = {shape.__name__: shape for shape in SHAPES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=["chain", "rnn"])
    parser.add_argument("--ops", type=int, default=100_000, help="the larger size")
    parser.add_argument("--no-onnx", action="store_true")
    options = parser.parse_args()
    os.environ["OPLOOM_CACHE_MB"] = "0"
    sizes = options.ops // 10, options.ops
    print(f"{'shape':8}{'stage':10}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    for name in options.shapes:
        seconds(shapes[name], 100, not options.no_onnx)  # for the imports
        small, large = (seconds(shapes[name], size, not options.no_onnx) for size in sizes)
        for times in (small, large):
            times["all"] = sum(times.values())
        for stage, taken in large.items():
            print(f"{name:8}{stage:10}{small[stage]:10.2f}{taken:10.2f}{taken / small[stage]:8.1f}", flush=True)


if __name__ == "__main__":
    main()
