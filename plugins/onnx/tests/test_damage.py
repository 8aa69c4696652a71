"""Models that are inconsistent, or that claim far more than they hold."""

import numpy as np
import onnx
import pytest

import oploom as ol
import oploom_onnx

HUGE = 10**9
OWN = '<domain: "own", opset_import: ["": 17, "own": 1]>'


@pytest.mark.parametrize(
    ("inputs", "nodes", "message"),
    [
        ("float[2] x", "y = Neg (x, x)", "has 2 inputs, and the op takes at most 1"),
        ("float[2] x", "y = Reshape (x)", "lacks the input 'shape'"),
        ("float[2] x", "y = Concat (x, x)", "lacks the attribute 'axis'"),
        ("float[2] x", "y = Softmax <axis = [0]> (x)", "'axis' must be of type int, not ints"),
        ("float[2] x", "y = Constant <value_int = 1, value_float = 1.0> ()", "one attribute and one output"),
        (f"float[2] x, int64[{HUGE}] i", "y = GatherND (x, i)", "last axis of the indices .* at most 1"),
        ("float[2] x, int64[1] i", f"y = GatherND <batch_dims = {HUGE}> (x, i)", "batch_dims must be"),
        (f"float[2] x, int64[{HUGE}] i", "y = ScatterND (x, i, x)", "last axis of the indices"),
        (f"float[1,2,{HUGE}] x", "y = DFT <axis = 1> (x)", "last axis of the signal .* at most 2"),
        (f"float[1,1,2,2] x, float[1,{HUGE}] r, int64[1] i", "y = RoiAlign (x, r, i)", "last axis of the boxes"),
        (f"float[{HUGE}] x", "s = SplitToSequence (x)  t = SequenceErase (s)  y = SequenceLength (t)", "limit is 4096"),
        (
            f"float[{HUGE}] x",
            "n = Constant <value_int = 2> ()  s = SplitToSequence (x, n)  y = SequenceLength (s)",
            "limit is 4096",
        ),
        (
            "int64[n] x",
            f'y = TfIdfVectorizer <max_skip_count = {HUGE}, min_gram_length = 2, max_gram_length = 2, mode = "TF", '
            "ngram_counts = [0, 0], ngram_indexes = [0], pool_int64s = [1, 2]> (x)",
            "max_skip_count can be at most",
        ),
    ],
)
def test_the_cause_is_named(model, inputs, nodes, message):
    with pytest.raises(ol.OploomError, match=message):
        oploom_onnx.load(model(f"g ({inputs}) => (float[?] y) {{ {nodes} }}"))


def test_data_that_does_not_fit_its_tensor(model):
    damaged = model("g (float[2] x) => (float[2] y) { y = Add (x, w) }", w=np.ones(2, "f"))
    damaged.graph.initializer[0].dims[0] = HUGE
    with pytest.raises(ol.OploomError, match=rf"'w' does not fit its type, float32\[{HUGE}\]"):
        oploom_onnx.load(damaged)


@pytest.mark.parametrize(
    ("size", "places", "message"), [(2**27, [0, 1], "at most 65536"), (3, [0, 3], "disagree"), (3, [0], "disagree")]
)
def test_a_sparse_tensor_is_checked_before_it_is_filled_in(model, size, places, message):
    damaged, tensor = model("g () => (float[?] y) { y = Neg (w) }"), onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(np.ones(2, "f"), "w"), tensor(np.array(places)), [size])
    damaged.graph.sparse_initializer.append(sparse)
    with pytest.raises(ol.OploomError, match=message):
        oploom_onnx.load(damaged)


def test_a_flag_is_not_a_count(model):
    text = f"g (float[3] x) => (float[3] y) {{ y = CumSum <reverse = {2**40}> (x, axis) }}"
    assert ol.Executor("numpy").run(oploom_onnx.load(model(text, axis=0)), {"x": [1, 2, 3]})["y"].tolist() == [6, 5, 3]


@pytest.mark.parametrize("position", [4999, -1])
def test_one_element_of_a_long_sequence_takes_few_ops(model, position):
    text = "g (float[5000] x) => (float[1] y) { s = SplitToSequence (x)  y = SequenceAt (s, at) }"
    program = oploom_onnx.load(model(text, at=position))
    assert len(program.block.ops) < 9
    assert ol.Executor("numpy").run(program, {"x": np.arange(5000, dtype="f")})["y"].tolist() == [4999]


def inside_loops(nodes, depth, carried, start):
    """`nodes`, from `v0` to `w0`, inside so many Loops. The outermost takes `start`, and gives `w<depth>`."""
    for n in range(depth):
        body = f"g (int64 i{n}, bool c{n}, {carried} v{n}) => (bool c{n}, {carried} w{n}) {{ {nodes} }}"
        nodes = f'w{n + 1} = Loop (trips, "", {f"v{n + 1}" if n + 1 < depth else start}) <body = {body}>'
    return nodes


def test_loops_in_loops_are_not_unrolled_without_end(model, monkeypatch):
    monkeypatch.setattr("oploom_onnx._import._scope._MOST_COPIES", 20)
    nodes = inside_loops("w0 = Concat <axis = 0> (v0, x)", 5, "float[?]", "x")
    with pytest.raises(ol.OploomError, match=r"^converting .* over 20 copies"):
        oploom_onnx.load(model(f"g (float[1] x) => (float[?] w5) {{ {nodes} }}", trips=1000))


def test_a_size_that_is_squared_again_and_again_wraps_round(model):
    squares = " ".join(f"s{n + 1} = Mul (s{n}, s{n})" for n in range(70))
    text = f"""g (float[2] x, int64[1] n) => (float[?,?] y) {{
        two = Shape (x)  s0 = Concat <axis = 0> (two, n)  {squares}  y = ConstantOfShape (s70) }}"""
    assert ol.Executor("numpy").run(oploom_onnx.load(model(text)), {"x": [0, 0], "n": [1]})["y"].shape == (0, 1)


def test_a_graph_that_a_function_copies_counts_towards_the_limit_on_nodes(model):
    nodes = "y0 = Constant <value_float = 1.0> ()"
    for n in range(20):
        call = f"own.Both <b = g () => (float y{n}) {{ {nodes} }}> (c{n})"
        nodes = f"c{n} = Constant <value = bool {{1}}> ()  y{n + 1} = {call}"
    text = f"""g () => (float y20) {{ {nodes} }} {OWN}
        Both <b> (c) => (y) {{ y = If <then_branch: graph = @b, else_branch: graph = @b> (c) }}"""
    with pytest.raises(ol.OploomError, match="over 20000 nodes once its functions are expanded"):
        oploom_onnx.load(model(text))


@pytest.mark.parametrize(
    ("call", "first", "later"),
    [
        ("own.F17 (x)", "(a) => (y) { y = Neg (a) }", "(a) => (y) { b = own.PRIOR (a)  y = own.PRIOR (b) }"),
        (  # The copies of the graph are squared at each level.
            "own.F17 <b = g () => (bool y) { y = Not (x) }> (x)",
            "<b> (a) => (y) { y = If <then_branch: graph = @b, else_branch: graph = @b> (a) }",
            "<b> (a) => (y) { y = own.PRIOR <b = g () => (bool z) { z = own.PRIOR <b: graph = @b> (a) }> (a) }",
        ),
    ],
)
def test_functions_that_multiply_are_refused_before_they_are_expanded(model, call, first, later):
    functions = [first, *(later.replace("PRIOR", f"F{n}") for n in range(17))]
    text = f"g (bool x) => (bool y) {{ y = {call} }}" + "".join(f"{OWN} F{n} {f}" for n, f in enumerate(functions))
    with pytest.raises(ol.OploomError, match=r"over 20000 nodes .* a model that stores 3\d"):
        oploom_onnx.load(model(text))


def test_loops_that_double_the_program_nest_only_so_deep(model, agrees):
    def nested(depth):
        nodes = "w0 = Neg (v0)"
        for n in range(depth):
            body = f"""g (int64 i{n}, bool c{n}, float v{n}) => (bool more{n}, float w{n}, float row{n}) {{
                {nodes}  more{n} = Less (w{n}, nine)  row{n} = Neg (w{n}) }}"""
            nodes = f"""last{n}, rows{n} = Loop (trips, yes, v{n + 1}) <body = {body}>
                w{n + 1} = ReduceMax <keepdims = 0> (rows{n})"""
        text = f"g (float v{depth}, int64 trips) => (float w{depth}) {{ {nodes} }}"
        return model(text, yes=True, nine=np.float32(9))

    agrees(nested(4), {"v4": np.array(2, "f"), "trips": np.array(1)})
    with pytest.raises(ol.OploomError, match=r"'last4' has a condition and stacked outputs.* at most 4 deep"):
        oploom_onnx.load(nested(25))


def test_a_fault_deep_inside_loops_is_named(model, monkeypatch):
    monkeypatch.setattr("oploom_onnx._converters._loops._MOST_ATTEMPTS", 2)
    nodes = inside_loops("w0 = Neg (v0, v0)", 14, "float", "v14")
    with pytest.raises(ol.OploomError, match="Neg node 'w0': it has 2 inputs"):
        oploom_onnx.load(model(f"g (float v14) => (float w14) {{ {nodes} }}", trips=3))


def test_axes_whose_names_differ_only_in_punctuation(model):
    made = model("g () => (float y) { y = Neg (w) }", w=np.float32(1))
    names = ["a_2", *(f"a{'?' * n}" for n in range(3))]
    made.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, names))
    assert str(oploom_onnx.load(made).inputs["x"]) == "float32[a_2,a,a_3,a_4]"
