"""Workers draw apart from each other, and repeatably from their parent's seed."""

import importlib.util
import json
import multiprocessing
import os
import pickle
from pathlib import Path

import pytest

import oploom as ol
import oploom_math as xp

from .amount import FULL

SCRIPT = Path(__file__).parent / "children" / "workers.py"
METHODS = multiprocessing.get_all_start_methods()
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def scenario(run_python):
    def run(name, method, device="numpy", **environment):
        done = run_python(SCRIPT, name, method, OPLOOM_DEVICE=device, **environment)
        assert not done.stderr
        return json.loads(done.stdout)

    return run


def all_differ(rows):
    return len(set(map(str, rows))) == len(rows) > 1


@pytest.mark.parametrize(
    ("method", "device"),
    [*((method, "numpy") for method in METHODS), pytest.param("os", "cpu", marks=needs_fork)],
)
def test_workers_draw_apart_and_repeatably_and_share_the_seed(scenario, method, device):
    found = scenario("family", method, device, SEED_AT_TOP="1")
    first, second = found["rounds"]
    assert first == second
    assert all_differ([drawn for process in first for drawn in process["drawn"]])
    assert [process["shared"] for process in first] == [[7, 7, found["childless"]["shared"][2]]] * 4
    assert first[-1] == found["childless"]
    assert found["seeded"][0] == found["seeded"][1]


@pytest.mark.parametrize("method", METHODS)
def test_pools_draw_apart_though_no_seed_was_set(scenario, method):
    found = scenario("pools", method)
    assert all_differ(found)
    assert {seed for seed, *_ in found} == {0}
    assert not FULL or found == scenario("pools", method)


def test_a_seed_that_is_set_between_making_a_process_and_starting_it_counts(scenario):
    assert scenario("seeded_late", "spawn")[0] == 9


def test_a_command_is_no_worker(scenario):
    theirs, unseeded = scenario("command", "")
    assert theirs == unseeded


@pytest.mark.parametrize(("method", "device"), [("spawn", "numpy"), pytest.param("fork", "cpu", marks=needs_fork)])
def test_fit_in_a_worker_gives_the_bits_that_it_gives_in_the_parent(scenario, method, device):
    worker, parent, unseeded = scenario("fits", method, device)
    assert worker == parent != unseeded


@needs_fork
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_data_loaders_workers_draw_afresh_in_each_epoch(scenario):
    first, second = scenario("loader", "fork")
    assert first == second
    assert all_differ(first)
    assert [seed for seed, *_ in first] == [7] * 8


def test_an_executors_seed_takes_the_place_of_a_programs(device):
    unseeded = ol.trace(lambda: xp.random.uniform(3))
    ol.seed(4)
    expected = ol.Executor(device).run(ol.trace(lambda: xp.random.uniform(3)))["out"].tolist()
    executor = pickle.loads(pickle.dumps(ol.Executor(device, seed=4)))
    assert executor.run(unseeded)["out"].tolist() == expected != ol.Executor(device).run(unseeded)["out"].tolist()
    with pytest.raises(ol.OploomError, match="a seed is a whole number"):
        ol.Executor(device, seed=-1)


def test_importing_oploom_imports_nothing_for_workers(run_python):
    run_python(code="import sys, oploom; assert not {'multiprocessing', 'logging'} & sys.modules.keys()")
