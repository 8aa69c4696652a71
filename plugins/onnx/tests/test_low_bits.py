"""Quantised products, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import oploom as ol
import oploom_math as xp
import oploom_onnx


def n_bits(depth=96, columns=700, bits=4, size=32, zeros=None, groups=False, bias=False, dtype=np.float32):
    rng, blocks = np.random.default_rng(0), -(-depth // size)
    packed_zeros = rng.integers(256, size=(columns, -(-blocks * bits // 8)), dtype=np.uint8)
    arrays = {
        "b": rng.integers(256, size=(columns, blocks, size * bits // 8), dtype=np.uint8),
        "scales": (rng.normal(size=columns * blocks) / 2**bits).astype(dtype),
        "zeros": {"packed": packed_zeros, "float": rng.uniform(0, 15, (columns, blocks)).astype(dtype)}.get(zeros),
        "groups": rng.permutation(np.arange(depth, dtype=np.int32) // size) if groups else None,
        "bias": rng.normal(size=columns).astype(dtype) if bias else None,
    }
    inputs = ["a", *(name if array is not None else "" for name, array in arrays.items())]
    attrs = {"K": depth, "N": columns, "bits": bits, "block_size": size}
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain="com.microsoft", **attrs)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    a, y = (
        helper.make_tensor_value_info(name, kind, ["n", "t", width]) for name, width in [("a", depth), ("y", columns)]
    )
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items() if array is not None]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph([node], "g", [a], [y], stored), opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zeros": "packed", "bias": True},
        {"zeros": "float"},
        {"depth": 70, "size": 16, "zeros": "packed"},
        {"depth": 300, "size": 128},
        {"bits": 8, "zeros": "packed"},
        {"bits": 2},
        {"groups": True},  # With these, ONNX Runtime 1.32 ignores packed zero points.
    ],
    ids=str,
)
def test_matmul_n_bits(options, device, agrees, normal):
    depth = options.get("depth", 96)
    agrees(n_bits(**options), *({"a": normal(*shape, depth) / 4} for shape in [(1, 1), (2, 9)]), device=device)


def test_only_its_bias_is_trained_and_gradients_reach_its_input(peer, normal):
    program, x = oploom_onnx.load(n_bits(bias=True)), normal(1, 3, 96)
    assert program.parameters == ["bias"]
    with program.edit():
        gradient = ol.append_backward(xp.sum(program.var("y")), ["a"])["a"]
    weights = peer(n_bits(), {"a": np.eye(96, dtype=np.float32)[None]})[0][0]
    (found,) = ol.Executor().run(program, {"a": x}, gradient).values()
    np.testing.assert_allclose(found, np.broadcast_to(weights.sum(1), x.shape), atol=1e-4)


def test_a_width_that_does_not_exist_is_refused():
    with pytest.raises(ol.OploomError, match="2, 4 or 8 bits"):
        oploom_onnx.load(n_bits(bits=3))


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
def test_matmul_integer_is_exact(left, right, model):
    rng = np.random.default_rng(0)
    a, a_zero, b, b_zero = (
        rng.integers(256, size=shape).astype(dtype)
        for shape, dtype in [((2, 5, 64), left), ((), left), ((64, 33), right), (33, right)]
    )
    text = f"g ({left}[2, n, 64] a) => (int32[2, n, 33] y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}"
    program = oploom_onnx.load(model(text, a_zero=a_zero, b=b, b_zero=b_zero))
    wanted = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(ol.Executor().run(program, {"a": a})["y"], wanted, strict=True)
