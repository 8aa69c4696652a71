"""Whole programs: names, state, modes, control flow, random draws and errors."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import oploom as ol
import oploom_math as xp
import oploom_onnx
import oploom_train
from oploom_activations import relu
from oploom_nn import dropout, layers
from oploom_onnx import export

from .test_export_layers import draw, op_types
from .test_export_ops import agree, assert_close, session

EXAMPLES = Path(__file__).parents[4] / "docs" / "examples"


def shapes(values):
    return {v.name: [d.dim_param or d.dim_value or None for d in v.type.tensor_type.shape.dim] for v in values}


def classifier(images, training):
    x = relu(layers.batch_norm(layers.conv(images, 4, 3, name="conv"), training=training, name="norm"))
    return {"scores": layers.linear(dropout(xp.mean(x, axis=(2, 3)), training=training), 5, name="head")}


def test_a_model_keeps_its_names_and_is_in_evaluation_mode():
    program = ol.trace(classifier, images="float32[batch,1,8,8]", training="bool[]")
    program.state["norm.mean"] = draw(4)
    model = agree(program, *({"images": draw(batch, 1, 8, 8)} for batch in (0, 1, 3)))
    assert op_types(model) == ["Conv", "BatchNormalization", "Relu", "ReduceMean", "Gemm"]
    assert shapes(model.graph.input) == {"images": ["batch", 1, 8, 8]}
    assert shapes(model.graph.output) == {"scores": ["batch", 5]}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for name in [*program.parameters, "norm.mean", "norm.var"]:
        np.testing.assert_array_equal(stored[name], program.state[name])
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert model == export(program)


def test_outputs_may_be_inputs_constants_parameters_or_each_other():
    def model(x, Add_0, unused):
        y = x + Add_0
        return {"y": y, "again": y, "x": x, "copy": x, "one": 1.5, "w": ol.parameter("w", draw(2)), "größe:0": y * y}

    program = ol.trace(model, x="float32[n]", Add_0="float32[]", unused="int8[2]")
    exported = agree(program, {"x": draw(3), "Add_0": draw(), "unused": np.zeros(2, np.int8)})
    assert list(shapes(exported.graph.output)) == list(program.outputs)


def test_sizes_that_are_computed():
    def model(x, y):
        n = x.shape[0]
        return [xp.concat([x, y])[1:-1:2], xp.roll(y, 3), xp.eye(n)[: n // 2], xp.asarray((n - 7) // 3), x[x > 0] / n]

    program = ol.trace(model, x="float32[n]", y="float32[2*n + 1]")
    exported = agree(program, *({"x": draw(n), "y": draw(2 * n + 1)} for n in (0, 1, 2, 9)))
    assert shapes(exported.graph.output)["out4"] == [None]


def test_nested_control_flow_and_its_gradient():
    def loss(xs, w):
        def step(h, x):
            h = xp.cond(xp.sum(x) > 0, lambda: xp.tanh(h * w + x), lambda: h)
            h = xp.while_loop(lambda h: xp.max(abs(h)) > 0.4, lambda h: h * 0.7 * xp.cos(w), h)
            return h, (h * x, w)

        last, (ys, ws) = xp.scan(step, xp.zeros_like(w), xs, reverse=True)
        return xp.sum(last) + xp.sum(ys * ws)

    def model(xs, w):
        return ol.tree.flatten(ol.value_and_grad(loss, (0, 1))(xs, w))[0]

    feeds = [{"xs": draw(time, n, dtype=float), "w": draw(n, dtype=float)} for time, n in [(0, 2), (1, 1), (6, 3)]]
    agree(ol.trace(model, xs="float64[time,n]", w="float64[n]"), *feeds)


def test_a_size_found_in_a_loop_is_found_anew_each_time():
    def model(x):
        return xp.while_loop(lambda x: xp.mean(x[x > 0]) > 1, lambda x: x - xp.mean(x[x > 0]) / 2, x)

    agree(ol.trace(model, x="float64[n]"), {"x": np.array([-1.0, 0.5, 3, 20, 9])})


def test_only_the_branch_that_is_taken_runs():
    program = ol.trace(
        lambda x, i: xp.cond(i < x.shape[0], lambda: x[i], lambda: xp.sum(x)), x="float32[n]", i="int64[]"
    )
    agree(program, *({"x": draw(3), "i": np.array(i)} for i in (1, 99)))


def test_a_key_gives_the_same_draws():
    def model(x, key):
        n = x.shape[0]
        return [
            xp.random.bits(n, key=key),
            xp.random.integers(n, low=-5, high=1000, key=key),
            xp.random.uniform(n, low=-1, high=3, key=key),
            xp.random.normal((n, 2), key=key),
        ]

    agree(ol.trace(model, x="float32[n]", key="uint64[]"), {"x": draw(50), "key": np.array(2**63 + 5, np.uint64)})


def run_with_state(program, feeds, state=()):
    """Runs both sides several times, feeding each `NAME.next` back. Returns the names of that state."""
    runner, executor, state = session(export(program)), ol.Executor("numpy"), dict(state)
    names = [output.name for output in runner.get_outputs()]
    for feed in feeds:
        results = dict(zip(names, runner.run(None, feed | state), strict=True))
        state = {name.removesuffix(".next"): value for name, value in results.items() if name.endswith(".next")}
        for name, expected in (executor.run(program, feed) | {f"{n}.next": executor.scope[n] for n in state}).items():
            assert_close(results[name], expected, name)
    return set(state)


def test_draws_with_no_key_advance_with_the_step():
    program = ol.trace(lambda x: xp.scan(lambda c, _: (c, xp.random.uniform(x.shape)), x, length=2)[1], x="float32[n]")
    assert run_with_state(program, [{"x": draw(3)}] * 3, {"random.step": np.array(0)}) == {"random.step"}


def test_draws_are_fresh_on_each_run_unless_the_step_is_fed():
    model = export(ol.trace(lambda x: x + xp.random.uniform(x.shape), x="float32[n]"))
    runner, executor, feed = session(model), ol.Executor("numpy"), {"x": np.zeros(50, np.float32)}
    loaded = oploom_onnx.load(model)
    for run in (lambda: runner.run(["out"], feed)[0], lambda: executor.run(loaded, feed)["out"]):
        draws = np.array([run() for _ in range(20)])
        assert len(np.unique(draws[:, 0])) == 20
        assert abs(draws.mean() - 0.5) < 0.06


def test_state_is_carried_if_it_reaches_an_output_in_any_later_run():
    def model(x):
        last, older, runs = (ol.parameter(name, np.zeros(2, np.float32)) for name in ("last", "older", "runs"))
        ol.update(last, x)
        ol.update(older, last)
        ol.update(runs, runs + 1)
        return older

    assert run_with_state(ol.trace(model, x="float32[2]"), [{"x": draw(2)} for _ in range(4)]) == {"last", "older"}


def test_a_training_step_trains_in_onnx_runtime():
    program = ol.trace(
        lambda x, y: {"loss": xp.mean((layers.linear(x, 1, name="fit") - y) ** 2)}, x="float32[n,3]", y="float32[n,1]"
    )
    with program.edit():
        oploom_train.Adam(0.1).minimize(program.var("loss"))
    assert run_with_state(program, [{"x": draw(n, 3), "y": draw(n, 1)} for n in (4, 7, 2)]) > set(program.parameters)


@pytest.mark.parametrize("name", ["char_lstm", "custom_cell", "digits_cnn", "transformer"])
def test_the_examples_models(name, monkeypatch):
    class Found(Exception):
        pass

    def intercept(model, data, **options):
        raise Found(model, data)

    monkeypatch.setattr(oploom_train, "fit", intercept)
    with pytest.raises(Found) as found:
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
    model, data = found.value.args
    code = model.__code__
    arrays = {key: data[key] for key in code.co_varnames[: code.co_argcount] if key in data}
    arrays = {key: a.astype(np.float32) if a.dtype.kind == "f" else a for key, a in arrays.items()}
    specs = {key: ol.Spec(("batch", *a.shape[1:]), a.dtype) for key, a in arrays.items()}
    program = ol.trace(model, **specs, **({"training": "bool[]"} if "training" in code.co_varnames else {}))
    agree(program, *({key: a[:batch] for key, a in arrays.items()} for batch in (1, 5)))


@ol.kernel("x[n] -> out[n]")
def smoothed(x):
    return np.convolve(x, [0.25, 0.5, 0.25], "same")


@ol.kernel("x[n] -> out[n]")
def ranked(x):
    return np.sort(x)


def test_every_op_without_a_converter_is_named_at_once():
    program = ol.trace(
        lambda x: [smoothed(smoothed(x)), xp.scan(lambda c, _: (ranked(c), None), x, length=2)[0], -x], x="float64[n]"
    )
    with pytest.raises(ol.OploomError) as error:
        export(program)
    assert str(error.value).splitlines()[1:3] == [f"  {op.type} has no ONNX converter" for op in (ranked, smoothed)]
    assert op_types(export(program.prune("out2"))) == ["Neg"]


def test_an_op_that_only_training_uses_needs_no_converter():
    program = ol.trace(lambda x, training: xp.where(~training, -x, smoothed(x)), x="float64[n]", training="bool[]")
    assert op_types(export(program)) == ["Neg"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: ol.trace(lambda x: {"x": x + 1}, x="float32[2]"), "the output 'x' has the name of an input"),
        (lambda: ol.trace(lambda x: None, x="float32[2]"), "no outputs"),
        (lambda: ol.trace(lambda x: xp.arange(x.shape[0]), x="float32[2*n]"), "no input has an axis of size 'n'"),
        (lambda: relu, "takes a ProgramDesc"),
    ],
)
def test_what_cannot_be_exported(program, message):
    with pytest.raises(ol.OploomError, match=message):
        export(program())
