"""A model's weights are in memory once, and an open model does not depend on its file."""

import subprocess
import sys

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom._types import _frozen, _spilling

onnx = pytest.importorskip("onnx")
X = {"x": np.ones((3, 256), np.float32)}


def layers(count, width=256):
    def model(x):
        for number in range(count):
            weight = np.random.default_rng(number).standard_normal((width, width), np.float32) / 16
            x = xp.tanh(x @ ol.parameter(f"w{number}", weight))
        return {"y": x}

    return ol.trace(model, x=f"float32[n,{width}]")


@pytest.fixture(params=["in memory", "spilled", "no room"])
def keeping(request, monkeypatch):
    if request.param != "in memory":
        monkeypatch.setattr(_frozen, "SMALLEST_SPILLED", 1)
    if request.param == "no room":
        monkeypatch.delenv("TMPDIR", raising=False)
        monkeypatch.setattr(_spilling, "_ON_DISK", __file__)


def in_float_data(path):
    model = onnx.load(path)
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name.startswith("w")):
        tensor.float_data.extend(np.frombuffer(tensor.raw_data, np.float32))
        tensor.ClearField("raw_data")
    onnx.save(model, path)


FORMS = {
    "oploom": ("m.oploom", lambda path: None),
    "onnx": ("m.onnx", lambda path: None),
    "float data": ("m.onnx", in_float_data),
    "external": ("m.onnx", lambda path: onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.bin")),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_open_model_survives_its_file(form, keeping, tmp_path):
    name, rewrite = FORMS[form]
    ol.save(original := layers(3), path := tmp_path / name)
    rewrite(path)
    program, before = ol.load(path), path.read_bytes()
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    np.testing.assert_allclose(*(ol.Executor().run(each, X)["y"] for each in (program, original)), 1e-5)
    ol.save(program, path)
    assert form == "external" or path.read_bytes() == before
    ol.save(program, path, {"w1": original.state["w0"]})
    np.testing.assert_array_equal(ol.load(path).state["w1"], original.state["w0"])
    np.testing.assert_array_equal(program.state["w1"], original.state["w1"])
    if form != "oploom":
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
        np.testing.assert_array_equal([stored["w1"], stored["w2"]], [original.state["w0"], original.state["w2"]])


def test_a_file_that_is_cut_short_anywhere_is_refused(tmp_path):
    ol.save(layers(2), path := tmp_path / "m.onnx")
    whole = path.read_bytes()
    for size in (1, 50, 3000, len(whole) // 2, len(whole) - 70_000):
        path.write_bytes(whole[:size])
        with pytest.raises(ol.OploomError, match="truncated"):
            ol.load(path)


_GROWTH = """
import re, sys, numpy as np, oploom as ol

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

def job(path):
    program, executor = ol.load(path), ol.Executor("cpu")
    for rows in (1, 5, 40):
        executor.run(program, {"x": np.ones((rows, program.inputs["x"].shape[1]), np.float32)})
    ol.save(program, path, executor.scope)

job(sys.argv[1])
before = peak()
job(sys.argv[2])
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize("suffix", [".oploom", ".onnx"])
def test_loading_running_and_saving_hold_one_copy(suffix, tmp_path):
    paths = [tmp_path / f"{name}{suffix}" for name in ("small", "large")]
    for program, path in zip([layers(2), layers(48, 1024)], paths, strict=True):
        ol.save(program, path)
    assert int(subprocess.check_output([sys.executable, "-c", _GROWTH, *paths])) < 1.3 * paths[1].stat().st_size
