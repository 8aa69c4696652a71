"""One import must serve every size of a dynamic axis. ONNX Runtime gives the expected values."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_onnx

MAX = np.iinfo(np.int64).max
NUMBERS = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "end": [MAX]}


def has_data_sizes(program):
    return any(op.type == "math.count_up" for op in program.prune().block.ops)


def test_shape_arithmetic_folds_to_named_sizes(model, agrees, normal, device):
    text = """g (float[batch,length,6] x) =>
            (float[?,?,?,?] heads, float[?,?] flat, float[?,?] mask, float[?,?,6] placed) {
        shape = Shape(x)
        first = Constant<value_int=0>()  second = Constant<value_int=1>()
        b = Gather(shape, first)  n = Gather(shape, second)  bs = Unsqueeze(b, zero)  ns = Unsqueeze(n, zero)
        split = Concat<axis=0>(bs, ns, two, minus)  heads = Reshape(x, split)
        merge = Concat<axis=0>(zero, minus)  flat = Reshape(x, merge)
        asked = Concat<axis=0>(bs, minus)  rank = Shape(asked)  ones = ConstantOfShape<value=int64[1]{1}>(rank)
        kept = Equal(asked, minus)  sizes = Where(kept, ones, asked)
        steps = Range(first, n, second)  spread = Expand(steps, sizes)  mask = Cast<to=1>(spread)
        rows = Slice(table, zero, ns, zero)  placed = Add(x, rows) }"""
    feeds = [{"x": normal(*shape, 6)} for shape in [(2, 5), (1, 1)]]
    program = agrees(model(text, table=normal(16, 6), **NUMBERS), *feeds, device=device)
    shapes = ["[batch,length,2,3]", "[batch,6*length]", "[batch,length]", "[batch,length,6]"]
    assert [ol.dims.format_shape(program.var(name).shape) for name in program.outputs] == shapes
    assert not has_data_sizes(program)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_dynamic_axis(model, agrees, normal, step):
    bounds = list(itertools.product([0, 2, -1, -3, MAX, -MAX], [0, 3, -1, -4, MAX - 1, -MAX]))
    outputs = ", ".join(f"float[?] y{i}" for i in range(len(bounds)))
    nodes = " ".join(f"y{i} = Slice(x, a{i}, b{i}, zero, step)" for i in range(len(bounds)))
    values = {f"{name}{i}": [bound] for i, pair in enumerate(bounds) for name, bound in zip("ab", pair, strict=True)}
    made = model(f"g (float[n] x) => ({outputs}) {{ {nodes} }}", zero=[0], step=[step], **values)
    assert not has_data_sizes(agrees(made, *({"x": normal(n)} for n in (0, 1, 2, 3, 7))))


def test_slice_bounds_that_are_sizes_of_either_sign(model, agrees, normal):
    text = """g (float[n] x, float[m] other) => (float[?] y, float[?] z) {
        m = Shape(other)  start = Sub(m, two)  y = Slice(x, start, end)  back = Neg(m)  z = Slice(x, back, minus) }"""
    agrees(model(text, **NUMBERS), *({"x": normal(5), "other": normal(m)} for m in (0, 1, 2, 4, 9)))


def test_sizes_computed_in_floats(model, agrees, normal):
    text = """g (float[1,1,h,w] x) => (float[1,1,?,?] y, float[?] z) {
        shape = Shape(x)  real = Cast<to=1>(shape)  scaled = Mul(real, scales)  whole = Floor(scaled)
        sizes = Cast<to=7>(whole)  y = Resize<mode="linear">(x, , , sizes)
        part = Div(real, seven)  up = Ceil(part)  counts = Cast<to=7>(up)  z = ConstantOfShape(counts) }"""
    made = model(text, scales=np.float32([1, 1, 0.7, 1.5]), seven=np.float32(7))
    program = agrees(made, *({"x": normal(1, 1, h, w)} for h, w in [(10, 7), (9, 8), (30, 3)]))
    assert program.parameters == []
    assert not has_data_sizes(program)


def test_sizes_that_depend_on_the_data(model, agrees, normal, device):
    text = """g (float[n,4] x, int64[1] k, int64[2] shape) =>
            (float[?,4] top, float[?,?] shaped, float[?,4] tail, float[?,4] padded) {
        top, where = TopK<axis=0>(x, k)  shaped = Reshape(x, shape)  back = Neg(k)  tail = Slice(x, back, end)
        pads = Concat<axis=0>(k, zero, minus, zero)  padded = Pad(x, pads) }"""
    feeds = [{"x": normal(6, 4), "k": np.array([k]), "shape": np.array(s)} for k, s in [(2, [0, -1]), (5, [-1, 3])]]
    agrees(model(text, **NUMBERS), *feeds, device=device)


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)',
        'Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)',
        "Conv<pads=[0,1,2,0], dilations=[2,1]>(x, w)",
        "ConvTranspose<strides=[2,3], pads=[0,1,2,0], output_padding=[1,0]>(x, w)",
        'ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)',
        "MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        'MaxPool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_UPPER">(x)',
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,2], ceil_mode=1>(x)",
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)",
        'Resize<mode="nearest">(x, , scales)',
        'Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , scales)',
        'Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , scales)',
        'Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, , scales)',
        'Pad<mode="reflect">(x, pads)',
        "Pad(x, pads)",
        "LRN<size=3>(x)",
    ],
)
def test_image_ops_at_any_size(model, agrees, normal, node):
    constants = {"w": normal(2, 2, 3, 2), "scales": np.float32([1, 1, 2, 0.6]), "pads": [0, 0, 2, -1, 0, 0, 1, 3]}
    made = model(f"g (float[n,2,h,w] x) => (float[?,?,?,?] y) {{ y = {node} }}", 19, **constants)
    assert not has_data_sizes(
        agrees(made, *({"x": normal(*shape)} for shape in [(2, 2, 7, 8), (1, 2, 10, 5), (1, 2, 6, 9)]))
    )


def test_a_long_chain_of_size_formulas_does_not_explode(model, agrees, normal):
    layer = """s{0} = Shape(x{0})  a{0} = Sub(s{0}, two)  b{0} = Div(a{0}, two)  c{0} = Slice(x{0}, b{0}, end)
        x{1} = Concat<axis=0>(c{0}, c{0})"""
    text = f"g (float[n] x0) => (float[?] x12) {{ {' '.join(layer.format(i, i + 1) for i in range(12))} }}"
    program = agrees(model(text, **NUMBERS), {"x0": normal(9)})
    assert max(len(str(var.spec)) for var in program.block.vars.values()) < 50_000


def test_odd_names_of_axes(model):
    made = model("g (float[a,b,c,d,e,f,g,h] x) => (float[a,b,c,d,e,f,g,h] y) { y = Relu(x) }")
    axes = made.graph.input[0].type.tensor_type.shape.dim
    for axis, name in zip(axes, ["?", "?", "batch size", "batch.size", "lambda", "n + 1", "None"], strict=False):
        axis.dim_param = name
    axes[-1].dim_value = -1
    program = oploom_onnx.load(made)
    assert str(program.inputs["x"]) == "float32[x_0,x_1,batch_size,batch_size_2,axis_lambda,n_1,x_6,x_7]"


def test_an_input_with_no_rank_or_that_decides_the_structure(model, normal):
    made = model("g (float[] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    with pytest.raises(ol.OploomError, match=r"'x' has no declared rank.*inputs="):
        oploom_onnx.load(made)
    with pytest.raises(ol.OploomError, match=r"ReduceSum.*depends on 'axes'.*constants="):
        oploom_onnx.load(made, inputs={"x": "float32[n,3]"})
    program, x = oploom_onnx.load(made, inputs={"x": "float32[n,3]"}, constants={"axes": [1]}), normal(4, 3)
    np.testing.assert_allclose(ol.Executor("numpy").run(program, {"x": x})["y"], x.sum(1), rtol=1e-6)


def test_squeeze_with_no_axes_takes_the_ranks_that_the_rest_of_the_model_needs(model, agrees, normal):
    text = """g (float[n,3,h] x) => (float[n,2] y) {
        s = Squeeze(x)  t = Transpose<perm=[1,0]>(s)  y = Gemm<transA=1>(t, w) }"""
    agrees(model(text, w=normal(3, 2)), {"x": normal(4, 3, 1)})
    agrees(model("g (float[n,3,1] x) => (float[3] y) { y = Squeeze(x) }"), {"x": normal(4, 3, 1)})


def test_an_empty_batch(model, agrees, normal):
    text = """g (float[n,2,h] x) => (float[n,?] y) {
        c = Conv(x, w)  n = Shape<end=1>(c)  shape = Concat<axis=0>(n, minus)  y = Reshape<allowzero=1>(c, shape) }"""
    program = agrees(model(text, w=normal(3, 2, 2), **NUMBERS), {"x": normal(2, 2, 5)})
    assert ol.Executor("numpy").run(program, {"x": normal(0, 2, 5)})["y"].shape == (0, 12)
