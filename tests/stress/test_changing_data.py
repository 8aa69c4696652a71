"""Mapped data is read from its file, so a file that changes during a run is an error, and not the process's end."""

import mmap
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oploom as ol
from oploom._data import _mapped, _rows
from oploom.inputs import read_data
from oploom.internal import Rows

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody cut a mapped file")

X = np.random.default_rng(0).normal(size=(60, 1500)).astype(np.float32)
DATA = {"x": X, "labels": X[:, :3].argmax(1)}
NET = """
import os, oploom as ol, oploom_nn as nn
from oploom._data import _rows

if "LARGE" in os.environ:
    _rows._SMALL_BYTES = _rows._MOST_IN_MEMORY = 0

def meddling(*args, calls=[], run=ol.Executor.run, **options):
    calls.append(None)
    if len(calls) == int(os.environ["AT"]):
        with open(os.environ["FILE"], "r+b") as file:
            file.truncate(200) if os.environ["HOW"] == "cut short" else (file.seek(-4, 2), file.write(b"1234"))
    return run(*args, **options)

if "AT" in os.environ:
    ol.Executor.run = meddling

def model(x):
    return nn.layers.linear(x, 3, name="fc")
"""
FIT = """
import sys, numpy as np, net, oploom.inputs, oploom_train
data = {data}
try:
    oploom_train.fit(net.model, data, loss="cross_entropy", batch_size=6, checkpoint="run.ckpt", checkpoint_every=1)
except oploom.OploomError as error:
    sys.exit(str(error))
"""
LOADED = "{name: np.load(f'data/{name}.npy', mmap_mode='r') for name in ('x', 'labels')}"
TRAIN = "train net.py:model {} --loss cross_entropy --batch-size 6 --checkpoint run.ckpt --checkpoint-every 1"
RUNS = {
    "train": ["-m", "oploom", *TRAIN.format("data").split()],
    "train safetensors": ["-m", "oploom", *TRAIN.format("data.safetensors").split()],
    "run": ["-m", "oploom", "run", "net.py:model", "data", "--batch-size", "6"],
    "read_data": ["-c", FIT.format(data="oploom.inputs.read_data('data')")],
    "np.load": ["-c", FIT.format(data=LOADED)],
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    Path("data").mkdir()
    for name, array in DATA.items():
        np.save(f"data/{name}.npy", array)
    safetensors.numpy.save_file(DATA, "data.safetensors")
    for file in ("data/x.npy", "data.safetensors"):
        os.utime(file, (0, 0))  # The clock may not tick before the test changes it.


@pytest.mark.parametrize(("how", "size"), [("cut short", "LARGE"), ("changed", "SMALL")])
@pytest.mark.parametrize("run", RUNS)
def test_a_file_that_changes_during_a_run_is_named(run_python, cli, run, how, size):
    file = "data.safetensors" if "safetensors" in run else "data/x.npy"
    before = Path(file).read_bytes()
    done = run_python(*RUNS[run], check=False, AT="4", FILE=file, HOW=how, OPLOOM_DEVICE="numpy", **{size: "1"})
    assert (done.returncode, f"{file} was {how} while" in done.stderr) == (1, True), done.stderr
    assert Path("run.ckpt").exists() == (run != "run")
    if run == "train":
        Path(file).write_bytes(before)
        cli(*RUNS[run][2:], "--epochs", 1, "--device", "numpy", "--resume")
        cli(*RUNS[run][2:-4], "--epochs", 1, "--device", "numpy", "-o", "whole.oploom")
        assert (ol.load("trained.oploom").state["fc.weight"] == ol.load("whole.oploom").state["fc.weight"]).all()


@pytest.mark.parametrize("size", ["LARGE", "SMALL"])
def test_one_batch_of_all_the_data_is_out_of_reach_of_its_file(run_python, cli, size):
    cli("run", "net.py:model", "data", "-o", "whole.npz")
    meddled = {"AT": "1", "FILE": "data/x.npy", "HOW": "cut short", size: "1"}
    run_python("-m", "oploom", "run", "net.py:model", "data", "-o", "cut.npz", **meddled)
    assert Path("data/x.npy").stat().st_size == 200
    with np.load("whole.npz") as whole, np.load("cut.npz") as cut:
        np.testing.assert_array_equal(cut["out"], whole["out"])


@pytest.fixture(params=["listed", "named"])
def as_if_large(request, monkeypatch):
    """Both on a system that lists a process's maps and on one that does not."""
    for name, size in {"_SMALL_BYTES": 0, "_PART_BYTES": 9000, "_GAP_BYTES": 40}.items():
        monkeypatch.setattr(_rows, name, size)
    if request.param == "named":
        monkeypatch.setattr(_mapped, "_MAPS", Path("absent"))


VIEWS = [
    lambda a: a,
    lambda a: a[7:-3:2],
    lambda a: a[::-1, ::-3],
    lambda a: a[:, 5],
    lambda a: a[:1],
    lambda a: a.T,
    lambda a: a.reshape(60, 30, 50).transpose(1, 2, 0)[::-2],
    lambda a: np.broadcast_to(a[3], (9, 1500)),
    lambda a: np.lib.stride_tricks.sliding_window_view(a, 4, 0),
]


@pytest.mark.parametrize("order", "CF")
def test_rows_are_what_numpy_reads_in_any_layout(as_if_large, order):
    Path("raw").write_bytes(bytes(70_001) + X.astype(">f4").tobytes(order))
    stored = np.memmap("raw", ">f4", "r", 70_001, X.shape, order)
    for view in VIEWS:
        rows, expected = Rows(view(stored)), view(X)
        numbers = np.random.default_rng(0).integers(len(expected), size=25)
        assert rows._file.readable == _mapped._MAPS.exists()
        np.testing.assert_array_equal(rows[numbers], expected[numbers])
        np.testing.assert_array_equal(rows.whole(), expected)
        np.testing.assert_array_equal(np.concatenate([*rows.parts(3)]), expected[::3])


def test_a_file_that_is_cut_in_the_middle_of_a_read(as_if_large, monkeypatch):
    rows, read = Rows(read_data("data")["x"]), os.preadv
    monkeypatch.setattr(os, "preadv", lambda *args: (read(*args), os.truncate("data/x.npy", 200))[0])
    with pytest.raises(ol.OploomError, match=r"x\.npy was cut short"):
        rows[np.arange(0, 60, 2)]


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_file_that_was_cut_before_its_first_use(as_if_large, mode):
    array = np.load("data/x.npy", mmap_mode=mode)
    os.truncate("data/x.npy", 200)
    with pytest.raises(ol.OploomError, match=r"x\.npy was cut short"):
        Rows(array)[np.array([59])]


def test_a_file_that_is_replaced_by_renaming_goes_on_giving_its_old_data(as_if_large):
    array = read_data("data")["x"]
    before = Rows(array)
    np.save("new.npy", -X)
    Path("new.npy").replace("data/x.npy")
    for rows in (before, Rows(array)):
        np.testing.assert_array_equal(rows[np.arange(60)], X)


def test_memory_that_is_mapped_from_no_file_is_an_ordinary_array():
    array = np.frombuffer(mmap.mmap(-1, 64), np.int64)
    array[:] = range(8)
    assert Rows(array)[np.array([5, 2])].tolist() == [5, 2]
