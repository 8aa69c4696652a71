"""The benchmark's workloads, checked for their results. Nothing here is timed."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import oploom as ol
from oploom_compiler import schedule, steps
from oploom_cpu._device import CpuDevice
from oploom_cpu._machine import host

BENCHMARKS = Path(__file__).parent / "benchmarks"
NAMES = ["mlp_small", "mlp_large", "lenet", "lstm", "cell", "transformer", "formula"]


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


class NativeOnly(CpuDevice):
    def compile(self, block, donate=None):
        pending = list(schedule(block, self.target(host()), donate).steps)
        for step in pending:
            assert not isinstance(step, steps.HostCall), step.block
            pending += [
                inner for part in vars(step).values() if isinstance(part, steps.Schedule) for inner in part.steps
            ]
        return super().compile(block, donate)


@pytest.mark.parametrize("name", NAMES)
def test_losses_follow_pytorch_for_20_steps_with_no_fallback(name, benchmark_module):
    pytest.importorskip("torch")
    workloads = benchmark_module("workloads")
    assert list(workloads.WORKLOADS) == NAMES
    model, arrays = workloads.WORKLOADS[name].model, workloads.arrays(workloads.WORKLOADS[name], 20)
    ours = benchmark_module("with_oploom").trainer(model, *arrays, device=ol.get_device(NativeOnly("cpu")))
    theirs = benchmark_module("with_torch").trainer(model, *arrays)
    np.testing.assert_allclose([ours(step) for step in range(20)], [theirs(step) for step in range(20)], rtol=1e-3)


def test_the_benchmark_command_reports_json(run_python):
    pytest.importorskip("jax")
    options = "cell --peer jax --rounds 1 --seconds 0.01 --json"
    (row,) = json.loads(run_python(BENCHMARKS / "run.py", *options.split()).stdout)["workloads"]
    assert row["ratio"] == row["contenders"]["jax"]["step_ms"] / row["contenders"]["oploom"]["step_ms"]


def test_the_pytorch_benchmark_runs_and_agrees_with_eager_pytorch(run_python):
    pytest.importorskip("oploom_torch")
    assert "selective scan" in run_python(BENCHMARKS / "from_torch.py", "--rounds", "1", "--seconds", "0.01").stdout
