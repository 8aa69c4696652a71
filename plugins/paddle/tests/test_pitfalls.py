"""Fixed tables, float16 and assumed sizes, in files that are put together here."""

import numpy as np
import pytest

import oploom as ol

_proto = pytest.importorskip("oploom_paddle._proto")

CODES = {"float16": 4, "float32": 5, "bfloat16": 22}
RNG = np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    """A model from `x` to `y`. An op is its type, its output, its inputs by slot, and its attributes."""

    def build(shape, ops, dtype="float32", **weights):
        message, data = _proto.CLASSES["Program"](), b""
        block = message.blocks.add()
        for name, sizes in {"x": shape, **{name: np.shape(weights[name]) for name in sorted(weights)}}.items():
            var = block.vars.add(name=name, persistable=name != "x")
            var.type.kind, tensor = _proto.DENSE_TENSOR, var.type.dense.tensor
            tensor.dtype, tensor.dims[:] = CODES[dtype], sizes
            if name != "x":
                head = tensor.SerializeToString()
                data += bytes(16) + len(head).to_bytes(4, "little") + head + np.asarray(weights[name], dtype).tobytes()
        for kind, output, inputs, attrs in [("feed", "x", {}, {}), *ops, ("fetch", "fetched", {"X": "y"}, {})]:
            op = block.ops.add(type=kind)
            op.outputs.add(name="Out", vars=[output])
            for slot, name in inputs.items():
                op.inputs.add(name=slot, vars=[name])
            for name, value in attrs.items():
                number, field = {int: (0, "int"), float: (1, "float"), list: (3, "ints"), bool: (6, "bool")}[
                    type(value)
                ]
                op.attrs.add(name=name, kind=number, **{field: value})
        (tmp_path / "m.pdmodel").write_bytes(message.SerializeToString())
        (tmp_path / "m.pdiparams").write_bytes(data)
        return ol.load(tmp_path / "m.pdmodel")

    return build


def binary(kind, output, x, y):
    return kind if "matmul" in kind else f"elementwise_{kind}", output, {"X": x, "Y": y}, {}


def test_what_was_never_learned_is_not_trained(load):
    ops = [binary("sub", "a", "x", "p.w_0"), binary("div", "b", "a", "p.w_1"), binary("matmul_v2", "c", "b", "first")]
    ops += [binary("add", "d", "c", "bias"), binary("add", "e", "d", "places"), binary("matmul_v2", "y", "e", "last")]
    shapes = {"p.w_0": 3, "p.w_1": 3, "first": (3, 4), "bias": 4, "last": (4, 2)}
    places = np.sin(np.arange(20)[:, None] / [1, 3, 9, 27])
    program = load([-1, 20, 3], ops, places=places, **{name: RNG.normal(size=s) for name, s in shapes.items()})
    assert program.parameters == ["bias", "first", "last"]
    assert "sinusoids" in program.block.vars["places"].reason


def test_a_float16_norm_that_is_spelt_out_does_not_overflow(load, device, tmp_path):
    ops = [
        ("square", "squares", {"X": "x"}, {}),
        ("reduce_mean", "variance", {"X": "squares"}, {"dim": [1], "keep_dim": True}),
        ("scale", "safe", {"X": "variance"}, {"bias": 1e-12}),
        ("sqrt", "spread", {"X": "safe"}, {}),
        binary("div", "normed", "x", "spread"),
        binary("mul", "y", "normed", "gain"),
    ]
    program = load([-1, 4], ops, "float16", gain=np.ones(4))
    found = ol.Executor(device).run(program, {"x": np.float16([[300, -300, 0, 0], [0] * 4])}, ["y", "spread"])
    np.testing.assert_array_equal(found["y"], np.float16([[1.414, -1.414, 0, 0], [0] * 4]), strict=True)
    np.testing.assert_array_equal(found["spread"], np.float16([[45000**0.5], [1e-6]]), strict=True)
    ol.save(program, tmp_path / "tuned.pdmodel", {"gain": np.float16([1, 2, 3, 4])})
    np.testing.assert_array_equal(
        ol.load(tmp_path / "tuned.pdmodel").state["gain"], np.float16([1, 2, 3, 4]), strict=True
    )


def test_a_bfloat16_model_runs_and_is_written_back(load, device, tmp_path):
    program = load(
        [-1, 2], [("square", "s", {"X": "x"}, {}), binary("mul", "y", "s", "gain")], "bfloat16", gain=np.ones(2)
    )
    ol.save(program, tmp_path / "tuned.pdmodel", {"gain": np.array([2, 0.5], "bfloat16")})
    found = ol.Executor(device).run(ol.load(tmp_path / "tuned.pdmodel"), {"x": np.array([[3, 2**40]], "bfloat16")})
    np.testing.assert_array_equal(found["y"], np.array([[18, 2.0**79]], "bfloat16"), strict=True)


def test_a_squeeze_at_a_size_that_changes_the_rank(load, device):
    def run(axes, axis, batch):
        ops = [("squeeze2", "s", {"X": "x"}, {"axes": axes}), ("softmax", "y", {"X": "s"}, {"axis": axis})]
        return ol.Executor(device).run(load([-1, 1, 3], ops), {"x": [[[1, 2, 3]]] * batch})["y"]

    np.testing.assert_allclose(run([], -1, 1), [[0.090, 0.245, 0.665]], atol=1e-3)
    np.testing.assert_allclose(run([0, 1], 0, 1), [0.090, 0.245, 0.665], atol=1e-3)
    np.testing.assert_allclose(run([], 0, 2), np.full((2, 3), 0.5))
    for broken in [([], 0, 1), ([0, 1], 0, 2)]:
        with pytest.raises(ol.OploomError, match=r"another rank.*Export the model again"):
            run(*broken)


@pytest.mark.parametrize(("size", "expected"), [(100, 52), (10, 5)])
def test_a_scaled_size_rounds_as_it_does_in_float32(load, size, expected):
    program = load([1, 1, -1, 2], [("nearest_interp", "y", {"X": "x"}, {"scale": 0.53})])
    assert int(np.float32(size) * np.float32(0.53)) == expected
    assert ol.Executor("numpy").run(program, {"x": np.zeros((1, 1, size, 2), "f")})["y"].shape[2] == expected
