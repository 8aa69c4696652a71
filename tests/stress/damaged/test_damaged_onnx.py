"""Damaged and inconsistent ONNX models. The long run takes most of its samples from the onnx package's node tests."""

import collections

import numpy as np
import pytest

pytest.importorskip("oploom_onnx")

import onnx
from onnx import helper, numpy_helper

from tests.stress.amount import FULL
from tests.stress.programs.trials import trial

from .damage import FLOATS, damage_bytes, damage_message, huge, integer, messages
from .fuzzing import fuzz

MODELS = [
    """g (float[n,2,4,4] x) => (float[n,?] y) <float[1,2,1,2] w = {1, 2, -1, 3}, int64[2] s = {0, -1}> {
        c = Conv <pads = [0, 1, 0, 0], strides = [1, 1], dilations = [1, 1], group = 1> (x, w)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        r = Reshape (p, s)
        y = Softmax <axis = 1> (r) }""",
    """g (float[n,4] x) => (float[?,?] y) <int64[1] a = {1}, int64[1] b = {3}, int64[2] k = {1, 2}, int64 two = {2}> {
        s = Shape (x)
        ones = ConstantOfShape <value = float[1] {1}> (s)
        tiled = Tile (ones, k)
        cut = Slice (tiled, a, b, a)
        zero = Constant <value_int = 0> ()
        one = Constant <value_int = 1> ()
        steps = Range (zero, two, one)
        picked = Gather <axis = 1> (x, steps)
        wide = Expand (picked, k)
        y = Add (cut, wide) }""",
    """g (float[n,4] x) => (float[?,4] y, float[?,?] z) <int64 trips = {3}, bool yes = {1}> {
        y = Loop (trips, yes, x) <body = grow (int64 i, bool c, float[?,4] v) => (bool d, float[?,4] w) {
            d = Identity (c)
            w = Concat <axis = 0> (v, x) }>
        last, z = Loop (trips, yes, x) <body = halve (int64 i, bool c, float[n,4] v) => (bool d, float[] w, float m) {
            m = ReduceMax <keepdims = 0> (v)
            half = Constant <value_float = 0.5> ()
            d = Greater (m, half)
            w = Mul (v, half) }> }""",
    """g (float[3,4] x) => (float[4] y, float[?] z) <float[4] h = {0, 1, 2, 3}, int64 two = {2}, float zero = {0}> {
        y, rows = Scan <num_scan_inputs = 1, body = step (float[4] a, float[4] b) => (float[4] c, float[4] d) {
            c = own.Twice <axis = 0> (b)
            total = ReduceSum <keepdims = 0> (a)
            test = Less (total, zero)
            d = If (test) <then_branch = t () => (float[4] u) { u = Neg (a) },
                           else_branch = e () => (float[4] v) { v = Add (a, b) }> }> (h, x)
        parts = SplitToSequence <axis = 1> (rows, two)
        z = ConcatFromSequence <axis = 0> (parts) }
    <domain: "own", opset_import: ["": 17, "own": 1]>
    Twice <axis> (p) => (r) { q = own.Once <axis: int = @axis> (p)  r = own.Once <axis: int = @axis> (q) }
    <domain: "own", opset_import: ["": 17]>
    Once <axis> (p) => (q) { q = LogSoftmax <axis: int = @axis> (p) }""",
]


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def samples():
    """Lists of (model, feed) by op, so that an op with many node tests is picked no more often than another."""
    own = []
    for text in MODELS:
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17, "own": 1]>\n{text}')
        shape = [dim.dim_value or 2 for dim in model.graph.input[0].type.tensor_type.shape.dim]
        own.append([(model, {"x": np.resize(np.float32([1.25, -2, 0.75, 3, -0.5]), shape)})])
    if not FULL:
        return own
    from onnx.backend.test.loader import load_model_tests

    by_op = collections.defaultdict(list)
    for test in sorted(load_model_tests(kind="node"), key=lambda test: test.name):
        graph = test.model.graph
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        if types <= {*range(1, 14)} - {onnx.TensorProto.STRING} and len(graph.node) < 9 and not graph.node[0].domain:
            feed = {value.name: _array(x) for value, x in zip(graph.input, test.data_sets[0][0], strict=True)}
            if sum(array.size for array in feed.values()) < 5000:
                by_op[graph.node[-1].op_type].append((test.model, feed))
    # An op with no attributes and no integer inputs has less that can go wrong.
    rich = [tests for tests in by_op.values() if any(len(m.graph.node[-1].attribute) or len(f) > 2 for m, f in tests)]
    return own * 20 + rich * 3 + list(by_op.values())


def _pick(rng, model, *kinds):
    return rng.choice([message for message in messages(model) if isinstance(message, kinds)] or [None])


def damage_attribute(rng, model, folder):
    """Sets one that the op's schema has, whether or not the node had it."""
    node = _pick(rng, model, onnx.NodeProto)
    if node is None or not onnx.defs.has(node.op_type) or not (known := onnx.defs.get_schema(node.op_type).attributes):
        return damage_values(rng, model, folder)
    name = rng.choice(sorted(known) + [a.name for a in node.attribute if a.name in known] * 3)
    if (attribute := next((a for a in node.attribute if a.name == name), None)) is None:
        attribute = node.attribute.add(name=name, type=known[name].type.value, ints=[1] * rng.choice([1, 2, 2, 4]))
    fields = {attribute.INT: "i", attribute.INTS: "ints", attribute.FLOAT: "f", attribute.FLOATS: "floats"}
    return damage_message(rng, model, attribute, fields.get(attribute.type))


def damage_values(rng, model, folder):
    """Constants hold shapes, axes, counts and scales."""
    tensors = [
        tensor for tensor in messages(model) if isinstance(tensor, onnx.TensorProto) and np.prod(tensor.dims) < 9
    ]
    try:
        array = _array(tensor := rng.choice(tensors)).copy()
        at = rng.randrange(array.size)
        new = rng.choice(FLOATS) if array.dtype.kind == "f" else integer(rng, int(array.flat[at]))
        array.flat[slice(None) if rng.random() < 0.2 else at] = np.array(new).astype(array.dtype)
    except (IndexError, ValueError, TypeError, KeyError, onnx.checker.ValidationError):  # none, or damaged already
        return damage_anything(rng, model, folder)
    array = rng.choice([array] * 9 + [array[None], array.ravel()[1:], np.tile(array, 2), np.float32(array)])
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))
    return f"{tensor.name} to {array!r}"


def damage_anything(rng, model, folder):
    return damage_message(rng, model, rng.choice(list(messages(model))))


def damage_shape(rng, model, folder):
    kinds = onnx.TensorShapeProto, onnx.TensorShapeProto.Dimension, onnx.TypeProto.Tensor, onnx.TensorProto
    return damage_message(rng, model, _pick(rng, model, *kinds) or model)


def enlarge(rng, model, folder):
    """Float weights become inputs, and one size changes in all inputs, or each gets more axes. So they still agree."""
    floats = [tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT]
    for tensor in floats:
        if tensor.name in (value.name for value in model.graph.input):
            model.graph.initializer.remove(tensor)
    shapes = [value.type.tensor_type.shape for value in model.graph.input]
    if rng.random() < 0.15:
        for shape in shapes:
            shape.dim.extend([onnx.TensorShapeProto.Dimension(dim_value=1)] * 20 * (len(shape.dim) > 1))
        return "20 more axes"
    dims = [dim for shape in shapes for dim in shape.dim]
    old, new = rng.choice([dim.dim_value for dim in dims] or [0]), huge(rng)
    for dim in dims:
        if dim.dim_value == old:
            dim.dim_value = new
    return f"every {old} to {new}"


def damage_node(rng, model, folder):
    if (node := _pick(rng, model, onnx.NodeProto)) is None or rng.random() < 0.2:
        model.opset_import.add(version=(version := rng.choice([integer(rng, 17), *range(6, 25)])))
        return f"opset {version}"
    if rng.random() < 0.7:
        return damage_message(rng, model, node, rng.choice(["input", "input", "output", "attribute"]))
    others = sorted({("", schema.name) for schema in onnx.defs.get_all_schemas()})
    node.domain, node.op_type = rng.choice([(f.domain, f.name) for f in model.functions] or others)
    return f"{node.output} by {node.op_type}"


def damage_storage(rng, model, folder):
    """Makes an initializer external or sparse, and then damages that."""
    if not model.graph.initializer:
        return damage_anything(rng, model, folder)
    tensor = model.graph.initializer.pop(rng.randrange(len(model.graph.initializer)))
    if rng.random() < 0.5:
        places = numpy_helper.from_array(np.arange(len(tensor.raw_data) // 4)[:64])
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, places, tensor.dims))
        tensor = model.graph.sparse_initializer[-1]
        tensor.values.dims[:] = places.dims
        return damage_message(rng, model, rng.choice([tensor, *messages(tensor)]))
    (folder / "weights").write_bytes(bytes(8) + tensor.raw_data)
    entries = {"location": "weights", "offset": 8, "length": len(tensor.raw_data)}
    entries[rng.choice(list(entries))] = rng.choice([integer(rng, 8), "", ".", "model.onnx", "a\0", "../weights"])
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items())
    model.graph.initializer.append(tensor)
    return str(entries)


DAMAGE = {damage_attribute: 35, damage_values: 25, damage_shape: 14, damage_node: 12, damage_anything: 10}
DAMAGE |= {enlarge: 14, damage_storage: 4}


def case(samples, rng, folder, note):
    original, feed = rng.choice(rng.choice(samples))
    (model := onnx.ModelProto()).CopyFrom(original)
    note(model.graph.name)
    for value in model.graph.input[1:]:
        if rng.random() < 0.85:
            model.graph.initializer.append(numpy_helper.from_array(feed[value.name], value.name))
    if model.graph.input and rng.random() < 0.3:
        for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            if rng.random() < 0.5:
                dim.dim_param = f"size{axis}"
    if rng.random() < 0.05:
        contents, what = damage_bytes(rng, model.SerializeToString())
        note(what)
    else:
        for damage in rng.choices(list(DAMAGE), DAMAGE.values(), k=rng.choice([1, 1, 1, 2])):
            note(damage(rng, model, folder))
        contents = model.SerializeToString()
    (path := folder / "model.onnx").write_bytes(contents)
    return trial(path, feed, note)


def test_a_damaged_model_is_refused_or_runs_alike_on_each_device():
    assert fuzz(__name__).keys() >= {"refused", "ran"}
