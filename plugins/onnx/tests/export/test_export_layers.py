"""The common layers come out as their ordinary ONNX ops, with the right attributes."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_activations as activations
import oploom_nn as nn
import oploom_recurrent as recurrent

from .test_export_ops import agree

rng = np.random.default_rng(0)


def draw(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def op_types(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_one_node_for_each_layer(dtype):
    def weights(*shape):
        return ol.parameter(f"w{len(shape)}_{shape[0]}", abs(draw(*shape, dtype=dtype)) / 4 + 0.1)

    def model(x):
        images = {
            "Conv": nn.conv(x, weights(3, 4, 3, 3), weights(3), padding="same"),
            "ConvTranspose": nn.conv_transpose(x, weights(4, 2, 2, 2), stride=2),
            "MaxPool": nn.max_pool(x, size=3, stride=2, padding=1),
            "AveragePool": nn.avg_pool(x, size=2),
            "GlobalAveragePool": nn.adaptive_avg_pool(x, size=1),
            "BatchNormalization": nn.batch_norm(x, *[weights(4)] * 4)[0],
            "InstanceNormalization": nn.instance_norm(x),
            "Resize": nn.resize(x, scale=2.0),
            "LayerNormalization": nn.layer_norm(x, weights(6), weights(6)),
            "MatMul": x @ weights(6, 2),
            "Gemm": nn.linear(weights(5, 6), weights(6, 2), weights(2)),
            "Clip": activations.relu6(x),
        }
        names = "Relu Sigmoid Softmax LogSoftmax LeakyRelu Elu Selu Softplus HardSigmoid HardSwish".split()  # noqa: SIM905
        functions = {name.replace("_", ""): getattr(activations, name) for name in activations.__all__}
        return images | {name: functions[name.lower()](x) for name in names}

    program = ol.trace(model, x=f"{dtype}[batch,4,height,6]")
    exported = agree(program, *({"x": draw(n, 4, height, 6, dtype=dtype)} for n, height in [(1, 5), (2, 8)]))
    assert op_types(exported) == list(program.outputs)


def test_window_geometry_at_any_size():
    def model(x):
        weight, ys = ol.parameter("weight", draw(2, 1, 3, 2)), []
        for padding, stride, dilation in itertools.product(["same", "valid", ((0, 2), (1, 0))], [1, (2, 3)], [1, 2]):
            ys.append(nn.conv(x, weight, padding=padding, stride=stride, dilation=dilation, groups=2))
        for stride, padding, extra in [(1, 0, 0), (2, 1, 1), (2, 0, 2), (3, 2, 1)]:
            ys.append(nn.conv_transpose(x, weight, stride=stride, padding=padding, output_padding=extra, dilation=2))
        for size, stride, padding, ceil in itertools.product([2, 3], [2, 3], [0, 1], [False, True]):
            window = {"size": size, "stride": stride, "padding": padding, "ceil_mode": ceil}
            ys += [nn.max_pool(x, dilation=gap, **window) for gap in (1, 2)]
            ys += [nn.avg_pool(x, count_include_pad=flag, **window) for flag in (False, True)]
        return ys + [pool(x, size=(3, 2)) for pool in (nn.adaptive_avg_pool, nn.adaptive_max_pool)]

    agree(ol.trace(model, x="float32[1,2,h,w]"), *({"x": draw(1, 2, h, w)} for h, w in [(5, 6), (7, 8), (9, 10)]))
    agree(ol.trace(model, x="float32[1,2,6,8]"), {"x": draw(1, 2, 6, 8)})


def test_resampling_at_any_size():
    def model(x, grid):
        height, width = x.shape[2:]
        targets = [
            {"scale": 3.0},
            {"scale": 0.7},
            {"size": (1, 7)},
            {"size": (2 * height, width)},
            {"size": (height, 2)},
        ]
        ys = [nn.resize(x, **target) for target in targets]
        for mode, corners in itertools.product(["linear", "cubic"], [False, True]):
            ys += [nn.resize(x, mode=mode, align_corners=corners, **target) for target in targets]
        for edges, corners in itertools.product(["zeros", "border", "reflection"], [False, True]):
            ys.append(nn.grid_sample(x, grid, padding_mode=edges, align_corners=corners))
        return ys

    program = ol.trace(model, x="float32[1,2,h,w]", grid="float32[1,4,5,2]")
    agree(program, *({"x": draw(1, 2, h, w), "grid": draw(1, 4, 5, 2)} for h, w in [(2, 3), (11, 14), (5, 7)]))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
def test_recurrent_layers(reverse, ragged):
    def model(x, h, lengths):
        def weights(gates):
            return [ol.parameter(f"w{gates}{n}", draw(*shape, gates * 3)) for n, shape in enumerate([[2], [3], []])]

        options = {"lengths": lengths if ragged else None, "reverse": reverse}
        return [
            *recurrent.rnn(x, *weights(1), h, nonlinearity="relu", **options),
            *recurrent.lstm(x, *weights(4), None, h, draw(9), **options),
            *recurrent.gru(x, *weights(3), draw(9), h, **options),
            *recurrent.gru(x, *weights(3), draw(9), reset_after=False, **options),
        ]

    program = ol.trace(model, x="float32[time,batch,2]", h="float32[batch,3]", lengths="int64[batch]")
    feeds = [{"x": draw(max(n), len(n), 2), "h": draw(len(n), 3), "lengths": np.array(n)} for n in ([4, 0, 2], [1])]
    found = op_types(agree(program, *feeds))
    assert [name for name in found if name in ("RNN", "LSTM", "GRU", "Loop")] == ["RNN", "LSTM", "GRU", "GRU"]
