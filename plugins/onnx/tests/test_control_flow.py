"""If, Loop, Scan, recurrent ops, sequences and local functions, against ONNX Runtime and finite differences."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_onnx
from oploom_onnx import backend

NUMBERS = {"zero": [0], "one": [1], "two": [2], "minus": [-1]}


def check_gradients(program, feed, device="numpy"):
    """Along a random direction of the parameters."""
    program, rng = program.clone(), np.random.default_rng(1)
    with program.edit():
        loss = xp.sum(xp.sin(program.var(next(iter(program.outputs)))))
        grads = ol.append_backward(loss)
    assert list(grads) == program.parameters != []
    steps, executor = {name: rng.normal(size=program.state[name].shape) for name in grads}, ol.Executor(device)

    def moved(by):
        scope = ol.Scope({name: np.float32(program.state[name] + by * step) for name, step in steps.items()})
        return ol.Executor("numpy").run(program, feed, loss, scope=scope)[loss.name]

    found = executor.run(program, feed, list(grads.values()))
    slope = sum((found[grads[name].name] * step).sum() for name, step in steps.items())
    np.testing.assert_allclose(slope, (moved(1e-3) - moved(-1e-3)) / 2e-3, rtol=1e-2, atol=3e-3)


def test_a_branch_need_not_fit_the_sizes_at_which_it_is_not_taken(model, agrees, normal, device, tmp_path):
    text = """g (float[n] x) => (float[?] y) {
        n = Shape(x)  odd = Mod(n, two)  even = Equal(odd, zero)
        y = If(even) <
            then_branch = a () => (float[?] p) {
                shape = Concat<axis=0>(minus, two)  pairs = Reshape(x, shape)  p = MatMul(pairs, w) },
            else_branch = b () => (float[?] q) { q = Neg(x) }> }"""
    feeds = [{"x": normal(n)} for n in (4, 3)]
    program = agrees(model(text, w=normal(2), **NUMBERS), *feeds, device=device)
    ol.save(program, tmp_path / "m.oploom")
    for feed in feeds:
        check_gradients(ol.load(tmp_path / "m.oploom"), feed, device)


def test_a_fed_switch_between_branches_that_take_different_sizes(model, agrees, normal, device):
    text = """g (float[n] x, float[p] past, float[m] mask, bool[1] cached) => (float[?] y) {
        y = If(cached) <
            then_branch = a () => (float[?] p) { all = Concat<axis=0>(past, x)  p = Mul(all, mask) },
            else_branch = b () => (float[?] q) { q = Mul(x, mask) }> }"""
    first = {"x": normal(3), "past": normal(2), "mask": normal(3), "cached": np.array([False])}
    later = {"x": normal(2), "past": normal(3), "mask": normal(5), "cached": np.array([True])}
    program = agrees(model(text), first, later, device=device)
    with pytest.raises(ol.OploomError, match=r"sizes (5 and 3|m \+ p and m) do not broadcast"):
        ol.Executor(device).run(program, first | {"cached": np.array([True])})


def test_a_size_in_a_branch_says_nothing_of_its_sign_elsewhere(model, agrees, normal):
    text = """g (float[n] x) => (int64[1] y, float[?] tail) {
        n = Shape(x)  short = Less(n, two)
        y = If(short) <then_branch = a () => (int64[1] p) { p = Neg(n) },
                       else_branch = b () => (int64[1] q) { cut = Pad(x, cuts)  q = Shape(cut) }>
        start = Sub(n, two)  tail = Slice(x, start, n) }"""
    agrees(model(text, cuts=[-1, -1], **NUMBERS), {"x": normal(1)}, {"x": normal(5)})


SQUEEZE_IF_ONE = """
    n = Shape<start=1>(x)  single = Equal(n, one)
    s = If(single) <then_branch = a () => (float[?] p) { p = Squeeze(x, one) },
                    else_branch = b () => (float[?,?] q) { q = Identity(x) }>"""


def test_branches_of_different_ranks(model, agrees, normal, peer):
    made = model(f"g (float[b,n] x) => (float[] y) {{ {SQUEEZE_IF_ONE}  y = Relu(s) }}", **NUMBERS)
    program, feed = agrees(made, {"x": normal(2, 3)}), {"x": normal(2, 1)}
    with pytest.raises(ol.OploomError, match=r"another rank at these sizes of n.*inputs="):
        ol.Executor("numpy").run(program, feed)
    fixed = oploom_onnx.load(made, inputs={"x": "float32[b,1]"})
    for ours in (ol.Executor("numpy").run(fixed, feed)["y"], backend.run_model(made, feed, "numpy")[0]):
        np.testing.assert_array_equal(ours, peer(made, feed)[0], strict=True)
    agrees(model(f"g (float[b,n] x) => (float[b] y) {{ {SQUEEZE_IF_ONE}  y = Relu(s) }}", **NUMBERS), feed)


def test_a_loop_over_a_dynamic_axis_that_appends_to_a_sequence(model, agrees, normal, device):
    text = """g (float[n,b,3] x, float[b,3] h0) => (float[b,n,3] y, float[n,b,3] rows) {
        n = Shape<end=1>(x)  trips = Squeeze(n)  empty = SequenceEmpty()  go = Constant<value=bool{1}>()
        h, list, rows = Loop(trips, go, h0, empty) <body = step (int64 i, bool on, float[b,3] h, seq(float) l) =>
                (bool on2, float[b,3] new, seq(float) l2, float[b,3] row) {
            from = Unsqueeze(i, zero)  to = Add(from, one)  cut = Slice(x, from, to)  row = Squeeze(cut, zero)
            mixed = MatMul(h, w)  total = Add(mixed, row)  all = ReduceSum<keepdims=0>(row)
            nought = Constant<value_float=0.0>()  positive = Greater(all, nought)
            new = If(positive) <then_branch = a () => (float[b,3] p) { p = Tanh(total) },
                                else_branch = b () => (float[b,3] q) { q = Sin(total) }>
            l2 = SequenceInsert(l, new)  on2 = Identity(on) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(list) }"""
    feeds = [{"x": normal(n, b, 3), "h0": normal(b, 3)} for n, b in [(1, 1), (4, 2)]]
    program = agrees(model(text, w=normal(3, 3) / 2, **NUMBERS), *feeds, device=device)
    assert str(program.var("y").spec) == "float32[b,n,3]"
    (loop,) = (op for op in program.block.ops if op.type == "math.scan")
    assert loop.attrs["body"].symbols() == {"b", "n"}
    check_gradients(program, feeds[1], device)


@pytest.mark.parametrize("limit", [3, np.iinfo(np.int64).max])
def test_a_loop_whose_length_depends_on_the_data(model, agrees, normal, device, limit):
    text = """g (float[2] x, bool go) => (float[2] y, float[?,2] trail) {
        y, trail = Loop(limit, go, x) <body = step (int64 i, bool on, float[2] v) =>
                (bool more, float[2] new, float[2] t) {
            new = Mul(v, w)  top = ReduceMax<keepdims=0>(new)  nine = Constant<value_float=9.0>()
            more = Less(top, nine)  t = Neg(v) }> }"""
    feeds = [{"x": np.float32([1, start]), "go": np.array(go)} for start, go in [(1, True), (7, True), (1, False)]]
    program = agrees(model(text, limit=limit, w=np.float32([1.2, 1.6])), *feeds, device=device)
    check_gradients(program, feeds[0])


def test_a_loop_whose_state_grows_is_unrolled_if_its_length_is_constant(model, agrees, normal):
    text = """g (float[n] x, int64 fed) => (float[?] y) {
        y = Loop(TRIPS, , x) <body = step (int64 i, bool on, float[?] v) => (bool on2, float[?] new) {
            new = Concat<axis=0>(v, x)  on2 = Identity(on) }> }"""
    agrees(model(text.replace("TRIPS", "three"), three=3), {"x": normal(2), "fed": np.array(0)})
    with pytest.raises(ol.OploomError, match=r"Loop.*state changes from float32\[n\] to float32\[2\*n\]"):
        oploom_onnx.load(model(text.replace("TRIPS", "fed")))
    (out,) = backend.run_model(model(text.replace("TRIPS", "fed")), [np.float32([1, 2]), np.array(2)], "numpy")
    assert out.tolist() == [1, 2] * 3


@pytest.mark.parametrize("stacks", [True, False])
def test_a_loop_over_chunks(model, agrees, normal, stacks):
    text = f"""g (float[n] x, int64 trips, float start) => (float y{", float[?,2] rows" * stacks}) {{
        y{", rows" * stacks} = Loop(trips, , start) <body = step (int64 i, bool on, float sum) =>
                (bool on2, float new{", float[?] chunk" * stacks}) {{
            at = Unsqueeze(i, zero)  next = Add(one, at)  from = Mul(at, two)  to = Mul(two, next)
            chunk = Slice(x, from, to)  part = ReduceSum<keepdims=0>(chunk)
            new = Add(sum, part)  on2 = Identity(on) }}> }}"""
    agrees(model(text, **NUMBERS), {"x": normal(6 if stacks else 5), "trips": np.array(3), "start": normal()})


def test_scan_along_other_axes_and_backwards(model, agrees, normal):
    text = """g (float[b,n] x, float[b] s) => (float[b,n] y) {
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body = step (float[b] a, float[b] e) => (float[b] new, float[b] out) {
                w = Constant<value=float[2]{0.5, -0.3}>()  m = Mul(a, w)  new = Add(m, e)  out = Tanh(new) }>(s, x) }"""
    feed = {"x": normal(2, 5), "s": normal(2)}
    check_gradients(agrees(model(text.replace("b,", "2,").replace("[b]", "[2]")), feed), feed)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, ""),
        ("RNN", 1, ', activations=["Relu", "Affine"], activation_alpha=[0.5], activation_beta=[0.1]'),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        (
            "GRU",
            3,
            ', activations=["Elu", "Softsign", "Sigmoid", "Tanh"], activation_alpha=[0.3]',
        ),
        ("GRU", 3, ", linear_before_reset=1, clip=0.7"),
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget=1, clip=0.9"),
    ],
)
def test_recurrent_ops_in_both_directions_with_lengths(model, agrees, normal, op, gates, attributes):
    text = f"""g (float[t,b,3] x, int32[b] n, float[2,b,2] h0) => (float[t,2,b,2] y, float[2,b,2] h) {{
        y, h = {op}<hidden_size=2, direction="bidirectional"{attributes}>(
            x, w, r, bias, n, h0{", h0, p" * (gates == 4)}) }}"""
    weights = {
        "w": normal(2, 2 * gates, 3),
        "r": normal(2, 2 * gates, 2),
        "bias": normal(2, 4 * gates),
        "p": normal(2, 6),
    }
    feed = {"x": normal(4, 3, 3), "n": np.int32([4, 1, 2]), "h0": normal(2, 3, 2)}
    program = agrees(model(text, **{name: value / 2 for name, value in weights.items()}), feed)
    assert attributes or any(used.type == f"recurrent.{op.lower()}" for used in program.block.ops)
    check_gradients(program, feed)


def test_sequences_inside_a_model(model, agrees, normal):
    text = """g (float[n,5] x, int64 i) => (float[n,?] y, float[5] row, int64 count, float[?,5] same) {
        size = Constant<value_int=2>()  parts = SplitToSequence<axis=1>(x, size)
        first = Constant<value_int=0>()  head = SequenceAt(parts, first)  rest = SequenceErase(parts, first)
        turned = SequenceInsert(rest, head)
        mapped = SequenceMap<body = f (float[?,?] e) => (float[?,?] m) { m = Exp(e) }>(turned)
        y = ConcatFromSequence<axis=-1>(mapped)
        rows = SplitToSequence<keepdims=0>(x)  row = SequenceAt(rows, i)  count = SequenceLength(rows)
        kept = SplitToSequence(x)  same = ConcatFromSequence<axis=0>(kept) }"""
    agrees(model(text), *({"x": normal(n, 5), "i": np.array(i)} for n, i in [(3, 1), (4, -1)]))


def test_local_functions_with_attributes_and_a_shared_weight(model, agrees, normal, peer, tmp_path):
    text = """g (float[n,2] x) => (float[n,2] y) { h = own.Twice<slope=0.3>(x)  y = own.Layer(h) }
        <domain: "own", opset_import: ["": 17, "own": 1]>
        Twice <slope> (a) => (c) { b = own.Layer<alpha: float = @slope>(a)  c = own.Layer<alpha: float = @slope>(b) }
        <domain: "own", opset_import: ["": 17]>
        Layer <alpha: float = 0.5> (a) => (c) {
            w = Constant<value=float[2,2]{1, -2, 0.5, 1}>()  b = MatMul(a, w)
            c = LeakyRelu<alpha: float = @alpha>(b) }"""
    feed = {"x": normal(3, 2)}
    program = agrees(model(text), feed)
    (name,) = program.parameters
    check_gradients(program, feed)
    program.state[name] = normal(2, 2)
    ol.save(program, tmp_path / "m.onnx")
    np.testing.assert_allclose(peer(tmp_path / "m.onnx", feed)[0], ol.Executor("numpy").run(program, feed)["y"], 1e-5)


def test_a_graph_that_is_passed_to_a_function_reads_its_callers_values(model):
    text = """g (float[2] x, bool on) => (float[2] y) {
        a = Neg(x)  y = own.OrElse<first = f () => (float[2] p) { p = Add(a, a) }>(on, x) }
        <domain: "own", opset_import: ["": 17]>
        OrElse <first> (c, a) => (b) {
            b = If<then_branch: graph = @first, else_branch = e () => (float[2] q) { q = Abs(a) }>(c) }"""
    program, executor = oploom_onnx.load(model(text)), ol.Executor("numpy")
    results = [executor.run(program, {"x": [1, -2], "on": on})["y"].tolist() for on in (True, False)]
    assert results == [[-2, 4], [1, 2]]


def test_a_long_chain_of_ifs_on_dynamic_sizes(model, agrees, normal, monkeypatch):
    monkeypatch.setattr("oploom_onnx._ops._DEEPEST_BRANCH", 2)
    nodes = "y0 = Mul(x, w)"
    for n in range(20):
        nodes = f"""limit{n} = Constant<value_int={20 - n}>()  more{n} = Greater(size, limit{n})
            y{n + 1} = If(more{n}) <then_branch = a () => (float[n,2] y{n}) {{ {nodes} }},
                else_branch = b () => (float[n,2] q) {{ f = Cast<to=1>(limit{n})  q = Mul(x, f) }}>"""
    made = model(f"g (float[n,2] x) => (float[n,2] y20) {{ size = Size(x)  {nodes} }}", w=normal(2))
    agrees(made, {"x": normal(3, 2)}, {"x": normal(11, 2)})
