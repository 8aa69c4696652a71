"""The conformance kit and a training step through the host shim. On a card, tests/test_every_op.py runs the kit.

OPLOOM_TEST_ALL=1 runs every check of every op, and every workload.
"""

import os
import zlib

import numpy as np
import pytest
import workloads
from with_oploom import trainer

from oploom import testing
from oploom.testing._suite import cases

EVERYTHING = bool(os.environ.get("OPLOOM_TEST_ALL"))
# An op's name decides whether it is in the sample, so adding an op changes nothing for the others.
OPS = [op for op in testing.ops_of() if op.outputs and (EVERYTHING or zlib.crc32(op.type.encode()) % 24 == 0)]
WORKLOADS = ["mlp_small", "cell", *["lenet", "lstm", "transformer", "formula", "mlp_large"] * EVERYTHING]


@pytest.mark.filterwarnings("ignore:.* runs on the host")
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.type)
def test_conformance_on_the_host_shim(op, shim, monkeypatch):
    for case in cases([op], [shim.install(monkeypatch)]):
        if EVERYTHING or case.check in ("device", "gradient"):
            case()


@pytest.mark.parametrize("name", WORKLOADS)
def test_training_on_the_host_shim_follows_the_cpu(name, shim, monkeypatch):
    given = workloads.WORKLOADS[name].model, *workloads.arrays(workloads.WORKLOADS[name], 3)
    ours, theirs = trainer(*given, shim.install(monkeypatch, optimized=True)), trainer(*given, "cpu")
    np.testing.assert_allclose([ours(step) for step in range(3)], [theirs(step) for step in range(3)], rtol=1e-5)
    assert shim.cupy.counts["graph"] == 2
