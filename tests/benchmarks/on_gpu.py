"""Check the device `cuda` on a real card, then time it beside PyTorch and JAX: `python tests/benchmarks/on_gpu.py`.

It runs from a plain copy of the tree, installs nothing, needs no network and ends within 8 minutes.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
PLUGINS = ["math", "activations", "recurrent", "nn", "train", "compiler", "cuda", "torch"]
PLUGINS += ["cpu"] if importlib.util.find_spec("llvmlite") else []
MEMBERS = [ROOT / "core", *(ROOT / "plugins" / name for name in PLUGINS), *sorted(ROOT.glob("contrib_ops/*/"))]
SMALL_PACKAGES = [
    "importlib_metadata",
    "zipp",
    "platformdirs",
]  # GPU images often lack them, but setuptools has copies.
NEEDED = [
    "cupy",
    "ml_dtypes",
    "pluggy",
    "pytest",
    "safetensors",
    "click",
    "rich",
    "xxhash",
    "filelock",
    *SMALL_PACKAGES,
]
WITHOUT = {
    "llvmlite": "the tests in test_cuda_kernels.py are skipped",
    "xdist": "the conformance suite runs on one core, and is unlikely to finish",
    "torch": "PyTorch is not timed",
    "jax": "JAX is not timed",
}
ENDS_BY = {"basics": 45, "conformance": 240, "benchmark": 380}
"""Seconds from the start, so a stage has the time that those before it left. The benchmark's turns come after its."""
START = time.monotonic()


def seconds_left(stage):
    return max(START + ENDS_BY[stage] - time.monotonic(), 0)


def expose_members(folder):
    """Make the tree's packages and their entry points importable here and in child processes."""
    for member in MEMBERS:
        project = tomllib.loads((member / "pyproject.toml").read_text("utf-8"))["project"]
        info = folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
        info.mkdir()
        fields = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
        (info / "METADATA").write_text("\n".join(fields + [f"Requires-Dist: {d}" for d in project["dependencies"]]))
        groups = project.get("entry-points", {}).items()
        lines = [line for group, points in groups for line in [f"[{group}]", *map(" = ".join, points.items())]]
        (info / "entry_points.txt").write_text("\n".join(lines))
    setuptools = importlib.util.find_spec("setuptools")
    for name in SMALL_PACKAGES:
        if setuptools and not importlib.util.find_spec(name):
            (folder / name).symlink_to(Path(setuptools.origin).parent / "_vendor" / name)
    paths = [str(folder), *(str(member / "src") for member in MEMBERS)]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))


def check_packages():
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(f"Nothing was run: Python cannot import {', '.join(missing)}. With no network, bring wheels.")
    for name, effect in WITHOUT.items():
        if not importlib.util.find_spec(name):
            print(f"{name} is not installed, so {effect}")


def run_tests(stage, *arguments):
    """At the time limit pytest is interrupted, so it still reports what it has run."""
    command = [sys.executable, "-m", "pytest", "-p", "oploom._pytest_plugin", "-p", "no:cacheprovider", "--tb=short"]
    # Other versions of NumPy, CuPy or PyTorch may warn of things that say nothing about the device.
    command += [f"-Wdefault::{kind}Warning" for kind in ("Deprecation", "Future", "User")]
    command += ["-rfEs", "-k", "cuda and not host_shim and not test_cuda_setup", *arguments]
    environment = os.environ | dict.fromkeys(
        ["PYTEST_DISABLE_PLUGIN_AUTOLOAD", "OPLOOM_TEST_ALL", "OPLOOM_TEST_CARD"], "1"
    )
    process = subprocess.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, process_group=0)
    try:
        return process.wait(seconds_left(stage)) == 0
    except subprocess.TimeoutExpired:
        print(f"\n{stage} ran out of time, and so is incomplete")
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        return False
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # A worker stuck in a kernel would hold the card.
        process.wait()


def basics(options):
    return run_tests("basics", "-v", "plugins/cuda/tests/test_cuda_basics.py")


def conformance(options):
    workers = ["-p", "xdist.plugin", "-n", str(min(os.cpu_count(), 16))] if importlib.util.find_spec("xdist") else []
    return run_tests("conformance", "-q", "--maxfail=25", *workers, "plugins/cuda/tests", "tests/test_every_op.py")


def benchmark(options, device="cuda"):
    """Every contender of every workload compiles at once. They are then timed one at a time, in turns."""
    import rows
    import training
    from turns import take_turns

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    names, labels = options.workload or WORKLOADS, training.installed()
    started = {name: {label: training.start(label, name, device) for label in labels} for name in names}
    everyone = [contender for contenders in started.values() for contender in contenders.values()]
    measured = []
    try:
        for contender in everyone:
            if "error" in contender.ready(seconds_left("benchmark")).result:
                contender.close()  # It must not go on compiling while the others are timed.
        for name, contenders in started.items():
            try:
                measured.append(training.gpu_row(name, take_turns(name, contenders, 5, 0.2, pause=0)))
                print(f"{name}, ms: {measured[-1]['values']}")  # A run that is cut short still shows these.
            except Exception as error:  # The other workloads are still worth their figures.
                print(f"{name} has no figure: {type(error).__name__}: {error}")
    finally:
        for contender in everyone:
            contender.close()
    rows.show(measured)
    if options.json:
        options.json.write_text(json.dumps({"machine": options.machine, "rows": measured}, indent=2), "utf-8")
    met = sum(bool(row["met"]) for row in measured)
    print(f"{met} of {len(started)} targets were met")
    return met == len(started)


def describe_machine():
    import oploom

    try:
        oploom.get_device("cuda")
    except oploom.OploomError as error:
        sys.exit(f"Nothing was run: {error}")
    import cupy

    versions = {d.name: d.version for d in importlib.metadata.distributions() if d.name in ("numpy", "torch", "jax")}
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return {"card": card, "cuda_driver": cupy.cuda.runtime.driverGetVersion(), "cupy": cupy.__version__, **versions}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", action="append", choices=list(ENDS_BY), help="run only this; may be repeated")
    parser.add_argument("--workload", action="append", choices=list(WORKLOADS), help="time only this; may be repeated")
    parser.add_argument("--json", type=Path, help="write the benchmark's figures to this file too")
    options, outcomes = parser.parse_args(), {}
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        expose_members(Path(folder))
        check_packages()
        options.machine = describe_machine()
        print(options.machine)
        for stage in (basics, conformance, benchmark):
            if options.stage and stage.__name__ not in options.stage:
                continue
            start = time.monotonic()
            passed = outcomes[stage.__name__] = stage(options)
            print(f"{stage.__name__}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
            if stage is basics and not passed:
                sys.exit("Everything else rests on these. Mend the first that failed, or choose stages with --stage.")
    print(options.machine, outcomes)
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
