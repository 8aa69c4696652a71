"""Saving changes a file's contents, and leaves it the file that it was."""

import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oploom as ol

from .linear_models import WEIGHT, onnx_model, program, write_model

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")
SIDES = {".oploom": [], ".onnx": [".onnx.data"], ".pdmodel": [".pdiparams"]}
TRAIN = ["train", "model.oploom", "data.npz", "--loss", "cross_entropy", "--epochs", "1", "--device", "numpy"]
WRITERS = {
    "out.oploom": [*TRAIN, "-o"],
    "out.ckpt": [*TRAIN, "--checkpoint"],
    "out.jsonl": [*TRAIN, "--log"],
    "out.png": [*TRAIN, "--plot"],
    "out.npz": ["run", "model.oploom", "data.npz", "--device", "numpy", "-o"],
    "out.svg": ["show", "model.oploom", "--svg"],
    "out.onnx": ["convert", "model.oploom"],
}


@pytest.fixture(autouse=True)
def usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def stored(path):
    """Writes the model with its weights in a second file, if the format has one. Returns it as loaded."""
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".onnx":
        options = {"save_as_external_data": True, "location": f"{path.name}.data", "size_threshold": 0}
        pytest.importorskip("onnx").save(onnx_model(), path, **options)
    else:
        write_model(path)
    return ol.load(path)


def weight(path):
    return ol.load(path).state["w"].tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_writes_through_a_link_and_keeps_the_mode(cli, name):
    if name == "out.svg" and not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    if needed := {"out.png": "matplotlib", "out.onnx": "oploom_onnx", "out.svg": "graphviz"}.get(name):
        pytest.importorskip(needed)
    write_model(Path("model.oploom")), np.savez("data.npz", x=np.eye(4), labels=np.arange(4) % 3)
    (real := Path("store", f"real-{name}")).parent.mkdir()
    Path(name).symlink_to(real)
    cli(*WRITERS[name], name)  # The link leads nowhere yet.
    assert mode(real) == 0o644
    real.chmod(0o600)
    os.utime(real, (0, 0))
    cli(*WRITERS[name], name)
    assert (Path(name).readlink(), mode(real), list(real.parent.iterdir())) == (real, 0o600, [real])
    assert real.stat().st_mtime > 0
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("suffix", SIDES)
def test_each_file_keeps_its_mode_and_a_new_one_gets_the_models(suffix):
    model, sides = stored(path := Path(f"m{suffix}")), [Path(f"m{side}") for side in SIDES[suffix]]
    path.chmod(0o640)
    for side in sides:
        side.chmod(0o600)
    ol.save(model, path, {"w": -WEIGHT})
    assert (weight(path), mode(path), [*map(mode, sides)]) == ((-WEIGHT).tolist(), 0o640, [0o600] * len(sides))
    for side in sides:
        side.unlink()
    ol.save(model, path, {"w": WEIGHT})
    assert (weight(path), [*map(mode, sides)]) == (WEIGHT.tolist(), [0o640] * len(sides))


def test_the_owner_and_the_group_are_kept_or_else_the_group_gains_nothing(monkeypatch):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    model = stored(path := Path("m.oploom"))
    os.chown(path, 1234, 4321)
    path.chmod(0o660)
    ol.save(model, path)
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1234, 4321, 0o660)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    ol.save(model, path)
    assert (path.stat().st_gid, mode(path)) == (os.getegid(), 0o600)


@pytest.mark.parametrize("suffix", SIDES)
@pytest.mark.parametrize("folder", [".", "runs"])
def test_a_model_that_is_saved_through_a_link_opens_by_both_names(suffix, folder):
    first, second, link = Path(folder, f"a{suffix}"), Path(folder, f"b{suffix}"), Path(f"latest{suffix}")
    for real, factor in [(first, 2), (second, 3)]:
        model = stored(real)
        for old in Path().glob("latest.*"):
            old.unlink()
        link.symlink_to(real)
        ol.save(model, link, {"w": factor * WEIGHT})
        assert link.readlink() == real
        assert weight(link) == weight(real) == (factor * WEIGHT).tolist()
    assert weight(first) == (2 * WEIGHT).tolist()


def test_a_link_to_one_model_beside_the_weights_of_another_is_refused():
    model, _ = stored(Path("a.pdmodel")), stored(Path("b.pdmodel"))
    Path("latest.pdmodel").symlink_to("a.pdmodel")
    Path("latest.pdiparams").symlink_to("b.pdiparams")
    with pytest.raises(ol.OploomError, match="two models would be mixed"):
        ol.save(model, "latest.pdmodel", {"w": -WEIGHT})
    assert weight("a.pdmodel") == weight("b.pdmodel") == WEIGHT.tolist()


@pytest.mark.parametrize("suffix", SIDES)
def test_the_blobs_of_a_download_cache_are_never_changed(suffix):
    stored(path := Path("snapshot", f"m{suffix}"))
    Path("blobs").mkdir()
    for number, file in enumerate(sorted(path.parent.iterdir())):
        file.symlink_to(Path("..", file.rename(f"blobs/{number:064x}")))
    blobs = {blob: blob.read_bytes() for blob in Path("blobs").iterdir()}
    ol.save(ol.load(path), path, {"w": -WEIGHT})
    assert weight(path) == (-WEIGHT).tolist()
    assert {blob: blob.read_bytes() for blob in Path("blobs").iterdir()} == blobs


def test_a_read_only_file_and_a_loop_of_links_are_refused(monkeypatch):
    model = stored(path := Path("m.pdmodel"))
    monkeypatch.setattr(os, "access", lambda file, _: mode(file) & 0o200)  # as for any user but root
    for file in (path, path.with_suffix(".pdiparams")):
        file.chmod(0o444)
        with pytest.raises(ol.OploomError, match=f"{file}: it is read-only"):
            ol.save(model, path, {"w": -WEIGHT})
        file.chmod(0o644)
    assert weight(path) == WEIGHT.tolist()
    Path("loop.oploom").symlink_to("loop.oploom")
    with pytest.raises(ol.OploomError, match=r"cannot write loop\.oploom: Too many levels"):
        ol.save(program(), "loop.oploom")


def test_a_pipe_is_given_the_contents_and_stays_a_pipe():
    os.mkfifo(pipe := Path("pipe.oploom"))
    with ThreadPoolExecutor(1) as thread:
        received = thread.submit(pipe.read_bytes)
        ol.save(program(), pipe)
        Path("copy.oploom").write_bytes(received.result())
    assert pipe.is_fifo()
    assert weight("copy.oploom") == WEIGHT.tolist()
    os.mkfifo("pipe.pdmodel")
    with pytest.raises(ol.OploomError, match="needs a second file"):
        ol.save(stored(Path("m.pdmodel")), "pipe.pdmodel")
