"""Time the training workloads in oploom, PyTorch and JAX: `python tests/benchmarks/run.py`.

Each contender has its own process. They take turns, so that drift in the machine's speed hits all of them alike.
"""

import importlib
import importlib.metadata
import importlib.util
import json
import math
import multiprocessing
import os
import statistics
import sys
import time

import click
from rich.console import Console
from rich.table import Table
from workloads import GPU_TARGET, GPU_TARGETS, WORKLOADS, arrays

CONTENDERS = {
    "oploom": ("oploom", {}),
    "torch": ("torch", {}),
    "torch.compile": ("torch", {"compiled": True}),
    "jax": ("jax", {}),
}
BATCHES = 4
PAUSE = 0.25  # lets the previous contender's threads stop spinning


def serve(pipe, contender, name, device):
    package, options = CONTENDERS[contender]
    if device == "cuda":
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share the card.
        options = options | {"mode": "reduce-overhead"} if options.get("compiled") else options  # CUDA graphs
    try:
        module, (weights, batches) = importlib.import_module(f"with_{package}"), arrays(WORKLOADS[name], BATCHES)
        start = time.perf_counter()
        step = module.trainer(WORKLOADS[name].model, weights, batches, device, **options)
        pipe.send({"first_loss": step(0), "first_step_s": time.perf_counter() - start})
    except Exception as error:
        return pipe.send({"error": f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"})
    while seconds := pipe.recv():
        times, end = [], time.perf_counter() + seconds
        while len(times) < 4 or time.perf_counter() < end:
            start = time.perf_counter()
            step(len(times) % BATCHES)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))
    return None


def start(contender, name, device):
    """A process that takes its first step and then waits for its turns, and the pipe to it."""
    context = multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    process = context.Process(target=serve, args=(other_end, contender, name, device), daemon=False)
    process.start()
    other_end.close()
    return process, pipe


def first_step(process, pipe, timeout=None):
    try:
        if pipe.poll(timeout):
            return pipe.recv()
    except EOFError:
        return {"error": "the process crashed"}
    process.kill()
    return {"error": "its first step did not end in time"}


def measure(name, contenders, rounds, seconds, device="cpu"):
    started, results = {}, {}
    for contender in contenders:
        started[contender] = start(contender, name, device)
        results[contender] = first_step(*started[contender])
    return take_turns(name, started, results, rounds, seconds, device)


def take_turns(name, started, results, rounds, seconds, device):
    running = {contender: (*pair, []) for contender, pair in started.items() if "error" not in results[contender]}
    try:
        for _ in range(rounds):
            for _, pipe, medians in running.values():
                time.sleep(PAUSE if device == "cpu" else 0)
                pipe.send(seconds)
                medians.append(pipe.recv())
    finally:
        for process, pipe, _ in running.values():
            pipe.send(0)
            process.join()
    if "oploom" not in running:
        raise click.ClickException(f"oploom failed on {name}: {results['oploom']['error']}")
    for contender, (_, _, medians) in running.items():
        results[contender]["step_ms"] = 1e3 * statistics.median(medians)
        if not math.isclose(results[contender]["first_loss"], results["oploom"]["first_loss"], rel_tol=1e-4):
            raise click.ClickException(f"{contender} and oploom compute different losses on {name}: {results}")
    peer, target = (None, WORKLOADS[name].target) if device == "cpu" else GPU_TARGETS.get(name, (None, GPU_TARGET))
    peers = [results[other]["step_ms"] for other in running if other != "oploom" and peer in (None, other)]
    ratio = min(peers) / results["oploom"]["step_ms"] if peers else None
    return {"workload": name, "contenders": results, "peer": peer or "fastest", "ratio": ratio, "target": target}


def show(report, contenders):
    table = Table("workload", *contenders, "peer / oploom", "target", title="Milliseconds for one step")
    for row in report["workloads"]:
        times = [
            f"{result['step_ms']:.3g}" if "step_ms" in result else "failed" for result in row["contenders"].values()
        ]
        ratio = f"{row['ratio']:.2f}x ({row['peer']})" if row["ratio"] else ""
        table.add_row(row["workload"], *times, ratio, f"{row['target']}x")
    if report["geometric_mean"]:
        table.add_row("geometric mean", *[""] * len(contenders), f"{report['geometric_mean']:.2f}x", "2x")
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 120)
    console.print(table)
    for row in report["workloads"]:
        for contender, result in row["contenders"].items():
            if "error" in result:
                console.print(f"{contender} failed on {row['workload']}: {result['error']}")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "--peer", "peers", multiple=True, type=click.Choice(list(CONTENDERS)[1:]), help="[default: all installed]"
)
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]), show_default=True)
@click.option("--rounds", default=7, type=click.IntRange(1), show_default=True, help="Turns for each contender.")
@click.option("--seconds", default=0.6, type=click.FloatRange(0.001), show_default=True, help="The length of a turn.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def main(names, peers, device, rounds, seconds, as_json):
    wanted = ["oploom", *(peers or list(CONTENDERS)[1:])]
    contenders = [name for name in wanted if importlib.util.find_spec(CONTENDERS[name][0])]
    if contenders != wanted:
        click.echo('Some peers are not installed; `pip install ".[peers]"` adds them.', err=True)
    rows = [measure(name, contenders, rounds, seconds, device) for name in names or WORKLOADS]
    ratios = [row["ratio"] for row in rows if row["ratio"]]
    packages = {CONTENDERS[name][0] for name in contenders} - {"oploom"} | {"oploom-core"}
    packages |= {"llvmlite"} if device == "cpu" else set()
    report = {
        "device": device,
        "cores": os.cpu_count(),
        "versions": {package: importlib.metadata.version(package) for package in sorted(packages)},
        "workloads": rows,
        "geometric_mean": statistics.geometric_mean(ratios) if ratios and device == "cpu" else None,
    }
    click.echo(json.dumps(report, indent=2)) if as_json else show(report, contenders)


if __name__ == "__main__":
    main()
