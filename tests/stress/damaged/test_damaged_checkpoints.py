"""Damaged checkpoints. Most get a checksum that fits the damage, as a program that edits one would give it."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy

import oploom as ol
import oploom_nn as nn
from oploom_train import fit
from oploom_train._checkpoints import _checkpoint
from oploom_train._checkpoints._saving import DivergedError
from tests.stress.amount import COUNT
from tests.stress.programs.trials import attempt

from .damage import damage_bytes, damage_json, json_places
from .fuzzing import fuzz

X = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
DATA = {"x": X, "labels": X[:, :3].argmax(1)}
EPOCHS = 3


def model(x, training):
    return nn.layers.linear(nn.dropout(x, 0.2, training=training), 3, name="fc")


def train(path, device="numpy", **options):
    ol.seed(0)
    options |= {"loss": "cross_entropy", "batch_size": 4, "validation": 0.25, "log": path.with_name("log.jsonl")}
    return fit(model, DATA, epochs=EPOCHS, checkpoint=path, device=device, **options)


def samples():
    """Every checkpoint that one run writes."""
    written, write = [], _checkpoint.write

    def keep(path, *args):
        write(path, *args)
        written.append(path.read_bytes())

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(_checkpoint, "write", keep):
        train(Path(folder, "run.ckpt"), checkpoint_every=1)
    return written


def damage_contents(rng, path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if (key := rng.choice(["oploom.position"] * 4 + ["oploom.run", "tensors"])) == "tensors":
        old = tensors.pop(name := rng.choice(sorted(tensors)))
        new = rng.choice([old[None], old.ravel()[1:], np.float64(old), np.complex64(old), old.astype(bool), -old])
        tensors[rng.choice([name, name, name, "other"])] = np.asarray(new)
        what = f"{name} to {new!r:.60}"
    else:
        root = [json.loads(metadata[key])]
        places = list(json_places(root))
        what = damage_json(rng, root, rng.choice([places, [place for place in places if len(place[0]) < 3]]))
        metadata[key] = json.dumps(root)[1:-1]
    if rng.random() < 0.9:
        metadata["oploom.crc32"] = _checkpoint._checksum([metadata["oploom.run"], metadata["oploom.position"]], tensors)
    return safetensors.numpy.save(tensors, metadata), what


def case(samples, rng, folder, note):
    (path := folder / "run.ckpt").write_bytes(original := rng.choice(samples))
    contents, what = damage_bytes(rng, original) if rng.random() < 0.15 else damage_contents(rng, path)
    path.write_bytes(contents)
    note(what)
    resume = rng.random() < 0.9
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        result = attempt(train, path, rng.choice(["numpy", "cpu"]), resume=resume, progress=rng.random() < 0.3)
    if isinstance(result, ol.OploomError):
        note(f"refused: {result}")
        assert isinstance(result, DivergedError) or (path.name in str(result) and path.read_bytes() == contents), result
        return "refused"
    assert [row["epoch"] for row in result.history] == list(range(1, EPOCHS + 1))
    assert all(type(value) in (int, float) for row in result.history for value in row.values())
    result.program.verify()
    return "ran"


def test_a_damaged_checkpoint_is_refused_or_the_run_ends_well():
    assert fuzz(__name__, max(COUNT // 8, 30)).keys() >= {"refused", "ran"}
