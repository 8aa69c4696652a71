"""Runs a fuzzer's cases in a child process with limits on memory and CPU time, so that each fault has its case.

A fuzzer is a module with `samples()`, and with `case(samples, rng, folder, note)`, which damages one sample, uses it
and returns the outcome's name. To repeat case N, run this in the folder `tests`, with the same OPLOOM_STRESS:
`python -m tests.stress.damaged.fuzzing FUZZER SEED N N+1`.
"""

import collections
import faulthandler
import importlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import pytest

from tests.stress.amount import COUNT, SEED

SECONDS, BYTES = 10, 2**31


def fuzz(fuzzer, count=COUNT):
    """Fails on any fault, and returns how many cases had each outcome."""
    if sys.platform != "linux":
        pytest.skip("the limit on memory needs Linux")
    command = [
        sys.executable,
        "-m",
        "tests.stress.damaged.fuzzing",
        fuzzer.rpartition(".")[2],
        str(SEED),
        "0",
        str(count),
    ]
    environment = os.environ | {"OPLOOM_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True)
    faults = re.findall(r"^case \d+: fault$.*?(?=^case |\Z)", done.stdout, re.MULTILINE | re.DOTALL)
    if done.returncode:
        pytest.fail("".join(faults) + done.stderr, pytrace=False)
    outcomes = collections.Counter(json.loads(done.stdout.splitlines()[-1]))
    print(dict(outcomes))
    assert outcomes.total() == count
    return outcomes


def _run_cases(fuzzer, samples, seed, numbers, folder, pipe):
    import resource

    def send(kind, text):
        print(json.dumps([kind, text]), file=pipe, flush=True)

    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + BYTES, taken + BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(pipe)
    faulthandler.register(signal.SIGPROF, pipe, chain=True)  # It prints the stack, and then the signal kills.
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            with tempfile.TemporaryDirectory(dir=folder) as own:
                outcome = fuzzer.case(samples, random.Random(f"{seed} {number}"), Path(own), lambda t: send("note", t))
        except Exception:
            send("note", traceback.format_exc(-6)[-2500:])
            outcome = "fault"
        send("outcome", outcome)


def _outcomes(fuzzer, seed, numbers, folder):
    """Each case's outcome and notes. A child that dies is replaced, and its last case is a fault."""
    samples = fuzzer.samples()
    while numbers:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                _run_cases(fuzzer, samples, seed, numbers, folder, os.fdopen(writing, "w"))
            finally:
                os._exit(0)
        os.close(writing)
        notes = []
        with os.fdopen(reading) as pipe:
            for line in pipe:
                kind, text = json.loads(line) if line.startswith("[") else ("note", line.rstrip())
                if kind == "note":
                    notes.append(text)
                else:
                    yield numbers[0], text, notes
                    numbers, notes = numbers[1:], []
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if numbers:
            yield numbers[0], "fault", [*notes[:25], "a hang" if status == -signal.SIGPROF else f"status {status}"]
            numbers = numbers[1:]


def main(name, seed, first, stop):
    warnings.simplefilter("ignore")
    sys.stdout.reconfigure(errors="backslashreplace")
    fuzzer, counts = importlib.import_module(f"{__package__}.{name}"), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number, outcome, notes in _outcomes(fuzzer, seed, range(int(first), int(stop)), folder):
            counts[outcome] += 1
            print(f"case {number}: {outcome}", *notes, sep="\n  ", flush=True)
    print(json.dumps(counts))
    return bool(counts["fault"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
