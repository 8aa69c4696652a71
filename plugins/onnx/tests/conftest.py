import numpy as np
import onnx
import pytest

import oploom as ol
import oploom_onnx


@pytest.fixture
def model():
    """Makes a model from a graph in ONNX's text form. Keywords become its initializers."""

    def make(text, opset=17, **initializers):
        made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
        made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), n) for n, v in initializers.items())
        return made

    return make


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.fixture
def peer():
    """Runs a model, or a file, in ONNX Runtime."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def run(model, feed):
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
        return runtime.InferenceSession(source, options).run(None, feed)

    return run


@pytest.fixture
def agrees(peer):
    """Imports a model once, checks it against ONNX Runtime on each feed, and returns the program."""

    def check(model, *feeds, device="numpy"):
        program, executor = oploom_onnx.load(model), ol.Executor(device)
        program.verify()
        for feed in feeds:
            for ours, theirs in zip(executor.run(program, feed).values(), peer(model, feed), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
        return program

    return check
