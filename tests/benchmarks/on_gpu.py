"""Check the device `cuda` on a real card, then time it beside PyTorch and JAX: `python tests/benchmarks/on_gpu.py`.

It runs from a plain copy of the tree, installs nothing, needs no network and ends within 8 minutes.
"""

import argparse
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

ROOT = Path(__file__).resolve().parents[2]
PLUGINS = ["math", "activations", "recurrent", "nn", "train", "compiler", "cpu", "cuda", "torch"]
MEMBERS = [ROOT / "core", *(ROOT / "plugins" / name for name in PLUGINS), *sorted(ROOT.glob("contrib_ops/*/"))]
SMALL_PACKAGES = ["importlib_metadata", "zipp", "platformdirs"]  # GPU images often lack them
SECONDS = {"basics": 45, "conformance": 190, "benchmark": 150}
"""For the benchmark this is the wait for every first step. Its turns then take about half a minute."""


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


def run_tests(stage, *arguments):
    """At the time limit pytest is interrupted, so it still reports what it has run."""
    command = [sys.executable, "-m", "pytest", "-p", "oploom._pytest_plugin", "-p", "no:cacheprovider", "--tb=short"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPLOOM_TEST_ALL": "1"}
    process = subprocess.Popen(
        [*command, "-k", "cuda and not host_shim and not test_cuda_setup", *arguments], cwd=ROOT, env=environment
    )
    try:
        return process.wait(SECONDS[stage]) == 0
    except subprocess.TimeoutExpired:
        print(f"\n{stage} was stopped after {SECONDS[stage]} s, and so is incomplete")
        process.send_signal(signal.SIGINT)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
        return False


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
    from workloads import WORKLOADS

    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    names, labels = options.workload or WORKLOADS, training.installed()
    started = {name: {label: training.start(label, name, device) for label in labels} for name in names}
    everyone = [contender for contenders in started.values() for contender in contenders.values()]
    deadline, measured = time.monotonic() + SECONDS["benchmark"], []
    try:
        for contender in everyone:
            if "error" in contender.ready(max(deadline - time.monotonic(), 0)).result:
                contender.close()  # It must not go on compiling while the others are timed.
        for name, contenders in started.items():
            try:
                measured.append(training.gpu_row(name, take_turns(name, contenders, 5, 0.2, pause=0)))
            except Exception as error:  # The other workloads are still worth their figures.
                print(f"{name} has no figure: {type(error).__name__}: {error}")
    finally:
        for contender in everyone:
            contender.close()
    rows.show(measured)
    if options.json:
        options.json.write_text(json.dumps({"machine": options.machine, "rows": measured}, indent=2), "utf-8")
    return len(measured) == len(started)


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
    parser.add_argument("--stage", action="append", choices=list(SECONDS), help="run only this; may be repeated")
    parser.add_argument("--workload", action="append", help="time only this; may be repeated")
    parser.add_argument("--json", type=Path, help="write the benchmark's figures to this file too")
    options, outcomes = parser.parse_args(), {}
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        expose_members(Path(folder))
        options.machine = describe_machine()
        print(options.machine)
        for stage in (
            stage for stage in (basics, conformance, benchmark) if stage.__name__ in (options.stage or SECONDS)
        ):
            start = time.monotonic()
            passed = outcomes[stage.__name__] = stage(options)
            print(f"{stage.__name__}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
            if stage is basics and not passed:
                sys.exit("Everything else rests on these. Mend the first that failed, or choose stages with --stage.")
    print(options.machine, outcomes)
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
