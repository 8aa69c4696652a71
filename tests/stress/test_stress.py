"""Random programs through every stage."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom.testing import check_gradients

hypothesis = pytest.importorskip("hypothesis")

from .amount import COUNT, SEED  # noqa: E402
from .programs import Exact, Smooth, WithoutHalves, cases  # noqa: E402


def stress(kind):
    settings = hypothesis.settings(
        max_examples=COUNT,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    return lambda test: hypothesis.seed(SEED)(settings(hypothesis.given(case=cases(kind))(test)))


def assert_agree(actual, expected, tolerance=0):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        if tolerance:
            atol = tolerance * np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(actual[name], wanted, 0, atol, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name, strict=True)


def with_gradient(case):
    program, feed = case.traced()
    with program.edit():
        loss = sum(xp.sum(xp.sin(program.var(name))) for name in program.outputs)
        gradients = ol.append_backward(loss, [program.var(name) for name in ("w", *feed)])
    program.outputs |= {f"d{name}": gradient.name for name, gradient in gradients.items()}
    return program, feed


def in_onnx_runtime(program, feed, path):
    onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    ol.save(program, path)
    onnx.checker.check_model(path, full_check=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip(program.outputs, session.run(None, feed), strict=True))


def on(device, program, feed):
    return ol.Executor(device).run(program, feed)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stress")


@stress(Exact)
def test_cpu_gives_exactly_what_numpy_does(case):
    program, feed = case.traced()
    assert_agree(on("cpu", program, feed), on("numpy", program, feed))


@stress(Smooth)
def test_cpu_gives_the_gradients_that_numpy_does(case):
    program, feed = with_gradient(case)
    assert_agree(on("cpu", program, feed), on("numpy", program, feed), 1e-9)


@stress(Smooth)
def test_gradients_match_finite_differences(case):
    check_gradients(case.function, case.arrays, order=1)


@stress(Exact)
def test_a_saved_program_loads_as_it_was(folder, case):
    program, feed = case.traced()
    ol.save(program, folder / "program.oploom")
    loaded = ol.load(folder / "program.oploom")
    assert str(loaded) == str(program)
    assert_agree(on("numpy", loaded, feed), on("numpy", program, feed))


@stress(WithoutHalves)
def test_onnx_runtime_gives_exactly_what_numpy_does(folder, case):
    program, feed = case.traced()
    assert_agree(in_onnx_runtime(program, feed, folder / "program.onnx"), on("numpy", program, feed))


@stress(Smooth)
def test_onnx_runtime_gives_the_gradients_that_numpy_does(folder, case):
    program, feed = with_gradient(case)
    assert_agree(in_onnx_runtime(program, feed, folder / "program.onnx"), on("numpy", program, feed), 1e-9)


@stress(WithoutHalves)
def test_an_exported_program_imports_as_it_was(folder, case):
    pytest.importorskip("oploom_onnx")
    program, feed = case.traced()
    ol.save(program, folder / "program.onnx")
    assert_agree(on("numpy", ol.load(folder / "program.onnx"), feed), on("numpy", program, feed))
