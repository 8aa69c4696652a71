"""Writes fixtures.npz: small models that Paddle saved, with what Paddle computes from them at two sizes.

Run it in an environment of its own, with paddlepaddle==2.6.2, numpy<2 and setuptools.
"""

import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.base.proto import framework_pb2

IMAGE, ROWS, SEQUENCE = (-1, 4, -1, -1), (-1, 6), (-1, -1, 8)
SIZES = [(2, 5, 7, 6), (1, 3, 8, 9)]  # of each dynamic axis, in each run
rng = np.random.default_rng(0)


def raw(kind, inputs, outputs=("Out",), **attrs):
    """An op by its type, for those that the Python API no longer makes. The first outputs are returned."""
    helper, dtype = LayerHelper(kind), next(iter(inputs.values())).dtype
    made = {slot.lstrip("-"): helper.create_variable_for_type_inference(dtype) for slot in outputs}
    helper.append_op(type=kind, inputs=inputs, outputs=made, attrs=attrs)
    return [made[slot] for slot in outputs if slot in made]


def weight(*shape):
    return paddle.static.create_parameter(shape, "float32", default_initializer=nn.initializer.Normal(std=0.5))


def activations(x):
    names = """sigmoid tanh exp reciprocal square abs sin cos logsigmoid softplus softsign tanh_shrink ceil floor round
    relu relu6 brelu leaky_relu soft_relu elu thresholded_relu hard_shrink softshrink hard_sigmoid pow stanh swish
    hard_swish gelu selu celu mish silu erf sign expm1 atan asinh sinh cosh tan softmax log_softmax mean""".split()  # noqa: SIM905
    changed = {
        "brelu": {"t_min": -1.0, "t_max": 2.0},
        "leaky_relu": {"alpha": 0.3},
        "soft_relu": {"threshold": 2.0},
        "elu": {"alpha": 0.5},
        "thresholded_relu": {"threshold": 0.2},
        "hard_shrink": {"threshold": 1.5},
        "softshrink": {"lambda": 1.0},
        "hard_sigmoid": {"slope": 0.1, "offset": 0.3},
        "pow": {"factor": 3.0},
        "stanh": {"scale_a": 0.2, "scale_b": 3.0},
        "softplus": {"beta": 2.0, "threshold": 1.0},
        "gelu": {"approximate": True},
    }
    outs = [raw(name, {"X": x * 3}) for name in names] + [raw(n, {"X": x * 3}, **a) for n, a in changed.items()]
    outs += [raw(name, {"X": x.abs()}) for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p")]
    return [outs, paddle.round(paddle.floor(x * 4) + 0.5), paddle.clip(x, -0.5, 0.2), paddle.clip(x, min=x.mean())]


def arithmetic(x):
    kinds = [f"elementwise_{name}" for name in ("add", "sub", "mul", "div", "max", "min")]
    whole, divisor = (x * 9).astype("int64"), paddle.assign(np.array([[[4]], [[-4]], [[3]], [[-1]]]))
    return [
        [raw(kind, {"X": x, "Y": weight(4)}, axis=1) for kind in kinds],
        raw("elementwise_sub", {"X": weight(4, 1), "Y": x}, axis=1),
        raw("minus", {"X": x, "Y": x * x}),
        [x.abs() ** weight(1), paddle.add_n([x, x * x, x]), paddle.scale(x, 2.0, 1.0, bias_after_scale=False)],
        [whole % divisor, whole.abs() // divisor.abs(), raw("elementwise_div", {"X": whole, "Y": divisor})],
        paddle.where(paddle.logical_or(x > 1, paddle.logical_not(x >= 0)), x, -x),
    ]


def reductions(x):
    rows = x[:, 0, 0]  # fetched too, or Paddle sums in place and gets an exclusive sum wrong
    flags = [{"exclusive": a, "reverse": b} for a in (False, True) for b in (False, True)]
    return [
        [f(x, axis=[1, -1], keepdim=True) for f in (paddle.sum, paddle.mean, paddle.max, paddle.min)],
        [paddle.prod(x, 1), paddle.sum(x), paddle.any(x > 1, 1), paddle.all(x > -1, 1), paddle.norm(x, 3, 2)],
        [*(raw("cumsum", {"X": rows}, axis=1, **flag) for flag in flags), rows],
        [paddle.argmax(x, 1), paddle.argmin(x, dtype="int32"), *paddle.topk(x[:, :, 0], 2, axis=1)],
    ]


def products(x):
    return [
        raw("mul", {"X": x, "Y": weight(2, 4, 3)}, x_num_col_dims=2, y_num_col_dims=2),
        raw("matmul", {"X": x, "Y": x}, transpose_X=True, alpha=0.5),
        [paddle.matmul(x, x, transpose_y=True), paddle.matmul(x, weight(8)), paddle.bmm(x, x.transpose([0, 2, 1]))],
    ]


def layout(x):
    n, t = paddle.shape(x)[0], paddle.shape(x)[1]
    index = paddle.assign(np.array([2, 0, 2]))
    return [
        [x.reshape([n * t, -1]), x.reshape([0, t * 2, 4]), x.reshape([n, (t * 8) // 2, 2]), x.flatten(1)],
        [x.unsqueeze([0, 2]).squeeze([0, 2, 4]), x[:, :1].squeeze(1), x[:, -1], x[:, 1 : t - 1, ::-3], x[0, 1:, 2::2]],
        [*paddle.split(x, [1, -1, 3], 2), *paddle.split(x, 2, -1), *paddle.unbind(x[..., :2], 2)],
        [*paddle.unstack(x[..., :2], 2), paddle.stack([x, -x], 1), paddle.concat([x, x[:, :2]], 1)],
        [paddle.gather(x, index, 2), paddle.index_select(x, index, 1), paddle.flip(x, [1]), paddle.roll(x, 2, 1)],
        paddle.gather_nd(x, paddle.assign(np.array([[0, 1], [0, 2]]))),
        [paddle.expand(x[:, :1], [-1, t, -1]), paddle.tile(x[:1], [n, 1, 2]), paddle.triu(x, 1), paddle.tril(x)],
        [paddle.full([n, 2], float("-inf")), paddle.full_like(x, 3, "int64"), paddle.arange(1, t, 2), paddle.shape(x)],
        paddle.full([1], 2**40 + 1, "int64"),
        raw("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 3], value=2.0, dtype=5),
        raw("flatten2", {"X": x}, ("Out", "-XShape"), axis=2),
    ]


def rarer(x):
    """Other ranks, and the types that earlier versions of Paddle wrote."""
    unit, volume, rounded = paddle.tanh(x[:, 0, 0]), x.unsqueeze(1), paddle.round(x[:, 0, 0])
    ids = paddle.argmax(x, 1).unsqueeze(-1)
    compared = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
    return [
        [raw(name, {"X": unit * 0.9}) for name in ("acos", "asin", "atanh", "fill_zeros_like", "assign")],
        [paddle.acosh(unit + 2), [getattr(paddle, name)(rounded, -rounded) for name in compared]],
        [paddle.logical_and(unit > 0, unit < 0.5), paddle.logical_xor(unit > 0, unit < 0.5)],
        raw("reshape", {"X": x}, shape=[0, 2, -1]),
        raw("transpose", {"X": unit}, axis=[1, 0]),
        raw("top_k", {"X": x[:, :, 0, 0]}, ("Out", "-Indices"), k=2),
        raw("lookup_table", {"W": weight(4, 2), "Ids": ids}),
        F.conv3d_transpose(volume[:, :, :2], weight(1, 1, 2, 2, 2), stride=[1, 2, 1], padding=[0, 1, 0]),
        F.conv2d_transpose(x, weight(4, 1, 2, 2), groups=4),
        F.interpolate(x[:, :, 0], size=[11], mode="linear", data_format="NCW"),
        F.interpolate(volume, size=[3, 4, 5], mode="trilinear", data_format="NCDHW"),
    ]


def convolutions(x):
    last = x.transpose([0, 2, 3, 1])
    return [
        F.conv2d(x, weight(2, 4, 3, 2), weight(2), stride=[2, 1], padding=[0, 1, 2, 0], dilation=[1, 2]),
        F.conv2d(x, weight(4, 1, 3, 4), stride=2, padding="SAME", groups=4),
        F.conv2d(x, weight(2, 4, 3, 3), padding="SAME", dilation=2),
        F.conv2d(last, weight(2, 2, 3, 3), padding="VALID", groups=2, data_format="NHWC"),
        F.conv1d(x[:, :, 0], weight(2, 4, 3), padding=1),
        F.conv3d(x.unsqueeze(1), weight(1, 1, 2, 3, 3), stride=2),
        F.conv2d_transpose(x, weight(4, 1, 3, 3), stride=2, padding=1, output_padding=1, groups=2),
        F.conv2d_transpose(x, weight(4, 1, 2, 3), padding=[0, 1, 2, 0], dilation=[2, 1]),
        F.conv2d_transpose(x[:, :, :3, :3], weight(4, 1, 2, 2), stride=2, output_size=[7, 6]),
        F.conv2d_transpose(x, weight(4, 1, 3, 3), stride=2, padding="SAME"),
    ]


def pooling(x):
    options = [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": [2, 3], "stride": 2, "padding": "SAME"},
        {"kernel_size": 3, "stride": 1, "padding": [0, 1, 2, 0]},
    ]
    return [
        [[F.max_pool2d(x, **o), F.avg_pool2d(x, **o), F.avg_pool2d(x, exclusive=False, **o)] for o in options],
        [F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, [2, 4]), F.avg_pool3d(x.unsqueeze(1), 2)],
        raw("pool2d", {"X": x}, pooling_type="max", ksize=[2, 2], global_pooling=True),
        F.max_pool2d(x.transpose([0, 2, 3, 1]), 2, data_format="NHWC"),
    ]


def resizing(x):
    x = x[:, :1]
    extents = [{"size": [4, 11]}, {"scale_factor": [1.5, 0.7]}, {"size": paddle.shape(x)[2:] * 2}, {"size": [1, 3]}]
    modes = [{"mode": "nearest"}, {"mode": "bilinear", "align_mode": 1}]
    modes += [{"mode": mode, "align_corners": flag} for mode in ("bilinear", "bicubic") for flag in (False, True)]
    return [
        [F.interpolate(x, **extent, **mode) for extent in extents for mode in modes],
        raw("nearest_interp", {"X": x}, out_h=10, out_w=4, align_corners=True, interp_method="nearest"),
        raw("bilinear_interp", {"X": x}, scale=1.5, align_corners=False, align_mode=0, interp_method="bilinear"),
        [F.pad(x, [1, 2, 0, 1], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")],
        F.pad(x, [0, 0, 1, 0, 0, 2, 1, 1], value=2.0),
    ]


def normalisation(x):
    variance = paddle.static.create_parameter([4], "float32", default_initializer=nn.initializer.Uniform(0.5, 2))
    statistics = weight(4), variance, weight(4), weight(4)
    return [
        F.batch_norm(x, *statistics, epsilon=9e-4),
        F.batch_norm(x.transpose([0, 2, 3, 1]), *statistics, data_format="NHWC"),
        F.layer_norm(x[:, :, :2, :3].reshape([-1, 4, 2, 3]), [2, 3], weight(6), weight(6)),
        [F.instance_norm(x, weight=weight(4), bias=weight(4)), nn.GroupNorm(2, 4)(x), F.pixel_shuffle(x, 2)],
        [F.prelu(x, weight(1)), F.prelu(x, weight(4))],
        raw("dropout", {"X": x}, ("Out", "-Mask"), dropout_prob=0.3, is_test=True),
        F.embedding(x.abs().astype("int64"), weight(9, 2), padding_idx=1),
    ]


def cells(x):
    state = paddle.tanh(x[:, :2])
    unit = {"Input": x, "HiddenPrev": state, "Weight": weight(2, 6), "Bias": weight(1, 6)}
    kept = ("Hidden", "-Gate", "-ResetHiddenPrev")
    return [raw("gru_unit", unit, kept), raw("gru_unit", unit, kept, origin_mode=True, activation=3)]


def sequences(x):
    lstm, gru = {"Input": x, "Weight": weight(3, 12)}, {"Input": x, "Weight": weight(4, 12)}
    of_lstm = ("Hidden", "Cell", "-BatchGate", "-BatchCellPreAct")
    of_gru = ("Hidden", "-BatchGate", "-BatchResetHiddenPrev", "-BatchHidden")
    return [
        raw("lstm", lstm | {"Bias": weight(1, 21), "H0": weight(1, 3), "C0": weight(1, 3)}, of_lstm),
        raw("lstm", lstm | {"Bias": weight(1, 12)}, of_lstm, use_peepholes=False, is_reverse=True),
        raw("gru", gru | {"Bias": weight(1, 12), "H0": weight(1, 4)}, of_gru),
        raw("gru", gru, of_gru, is_reverse=True, origin_mode=True),
    ]


def recurrent(x):
    program = paddle.static.default_main_program()
    main, w, first = program.current_block(), weight(8, 8), x[0] * 0.5
    step = program._create_block()
    row, before = (step.create_var(name=name, shape=[-1, 8], dtype="float32") for name in (x.name, "before"))
    after = paddle.tanh(row + before @ w)
    result = after * 2
    program._rollback()
    stacked = main.create_var(name=result.name, shape=[-1, -1, 8], dtype="float32")
    scopes = main.create_var(type=paddle.base.core.VarDesc.VarType.STEP_SCOPES)
    main.append_op(
        type="recurrent",
        inputs={"inputs": [x], "initial_states": [first], "parameters": [w]},
        outputs={"outputs": [stacked], "step_scopes": [scopes]},
        attrs={"has_states": True, "ex_states": ["before"], "states": [after.name], "sub_block": step, "reverse": True},
    )
    return stacked + 0


class Network(nn.Layer):
    def __init__(self, forward, *layers):
        super().__init__()
        self.function, self.parts = forward, nn.LayerList(layers)
        self.register_buffer("offset", paddle.randn([8]))

    def forward(self, x):
        return self.function(self, x, *self.parts)


def classifier(self, x, stem, block, head):
    x = stem(x)
    return F.softmax(head(F.relu(x + block(x))))


def networks():
    stem = nn.Sequential(nn.Conv2D(4, 6, 3, padding=1), nn.BatchNorm2D(6), nn.ReLU(), nn.MaxPool2D(3, 2, 1))
    block = nn.Sequential(nn.Conv2D(6, 6, 3, padding=1, groups=6, bias_attr=False), nn.BatchNorm2D(6), nn.ReLU6())
    head = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(6, 3))
    yield "classifier", IMAGE, Network(classifier, stem, block, head)
    yield "lstm", SEQUENCE, nn.LSTM(8, 3, num_layers=2, direction="bidirect")
    yield "gru", SEQUENCE, nn.GRU(8, 3, direction="bidirect", time_major=True)
    yield "simple_rnn", SEQUENCE, nn.SimpleRNN(8, 3, num_layers=2, activation="relu")
    yield "lengths", SEQUENCE, Network(with_lengths, nn.LSTM(8, 3, direction="bidirect"))
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12), 2)
    yield "transformer", SEQUENCE, Network(shifted, encoder)


def with_lengths(self, x, lstm):
    return lstm(x, sequence_length=paddle.argmax(x[:, :2, 0], 1) + 1)


def shifted(self, x, encoder):
    return encoder(x + self.offset)


def recorded(name, prefix, shape):
    """The files, without the exporting computer's tracebacks, and Paddle's results."""
    message = framework_pb2.ProgramDesc.FromString(prefix.with_suffix(".pdmodel").read_bytes())
    for op in (op for block in message.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    weights = prefix.with_suffix(".pdiparams")
    files = {"pdmodel": message.SerializeToString(), "pdiparams": weights.read_bytes() if weights.exists() else b""}
    arrays = {f"{name}.{suffix}": np.frombuffer(data, np.uint8) for suffix, data in files.items() if data}
    executor = paddle.static.Executor()
    program, _, fetches = paddle.static.load_inference_model(str(prefix), executor)
    for run, sizes in enumerate(SIZES):
        x = rng.normal(size=[size if n < 0 else n for n, size in zip(shape, sizes, strict=False)]).astype(np.float32)
        fed = x
        if name == "sequences":
            x = rng.normal(size=(4 + run, 12)).astype(np.float32)
            fed = paddle.base.create_lod_tensor(x, [[len(x)]], paddle.CPUPlace())
        results = executor.run(program, {"x": fed}, fetches, return_numpy=False)
        arrays |= {f"{name}/{run}/x": x} | {f"{name}/{run}/{i}": np.array(y) for i, y in enumerate(results)}
    return arrays


def main(folder):
    paddle.seed(0)
    shapes = {}
    for name, shape, network in networks():
        network.eval()
        paddle.jit.save(network, str(folder / name), [paddle.static.InputSpec(shape, name="x")])
        shapes[name] = shape
    paddle.enable_static()
    cases = {activations: ROWS, cells: ROWS, sequences: (-1, 12)} | dict.fromkeys(
        [products, layout, recurrent], SEQUENCE
    )
    cases |= dict.fromkeys([arithmetic, reductions, convolutions, pooling, resizing, normalisation, rarer], IMAGE)
    for case, shape in cases.items():
        program, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor()
        with paddle.static.program_guard(program, startup):
            x = paddle.static.data("x", shape, lod_level=int(case is sequences))
            outputs = paddle.utils.flatten(case(x))
            executor.run(startup)
            paddle.static.save_inference_model(
                str(folder / case.__name__), x, outputs, executor, clip_extra=case is not sequences
            )
        shapes[case.__name__] = shape
    arrays = {key: a for name, shape in shapes.items() for key, a in recorded(name, folder / name, shape).items()}
    np.savez_compressed(Path(__file__).with_name("fixtures.npz"), **arrays)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
