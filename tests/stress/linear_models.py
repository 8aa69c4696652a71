"""One model, `out = x @ WEIGHT`, in each format and with any names. The foreign files are written without oploom."""

import numpy as np
import pytest

import oploom as ol

WEIGHT = np.linspace(-0.1, 0.1, 12, dtype=np.float32).reshape(4, 3)
SOURCE = """
import numpy as np
import oploom as ol

def model(x):
    return {"out": x / 1 @ ol.parameter("w", np.linspace(-0.1, 0.1, 12, dtype=np.float32).reshape(4, 3))}
"""


def program(x="x", w="w", out="out"):
    made = ol.ProgramDesc()
    with made.edit():
        scores = made.add_input(x, "float32[batch,4]") @ ol.parameter(w, WEIGHT)
        made.outputs[out] = (scores * np.ones(3, np.float32)).name
    return made


def onnx_model(x="x", w="w", out="out", node="node", dim="batch"):
    onnx = pytest.importorskip("onnx")
    helper, kind = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("MatMul", [x, w], [out], node)],
        "main",
        [helper.make_tensor_value_info(x, kind, [dim, 4])],
        [helper.make_tensor_value_info(out, kind, [dim, 3])],
        [onnx.numpy_helper.from_array(WEIGHT, w)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def paddle_files(x="x", w="w", out="out", op="matmul_v2"):
    """The bytes of the .pdmodel and of the .pdiparams."""
    classes = pytest.importorskip("oploom_paddle._proto").CLASSES

    def var(name, *dims):
        kind = {"kind": 7, "dense": {"tensor": {"dtype": 5, "dims": dims}}}
        return {"name": name, "persistable": dims[0] > 0, "type": kind}

    def node(kind, output, **inputs):
        slots = [{"name": slot, "vars": [name]} for slot, name in inputs.items()]
        return {"type": kind, "inputs": slots, "outputs": [{"name": "Out", "vars": [output]}]}

    ops = [node("feed", x, X="feed"), node(op, out, X=x, Y=w), node("fetch", "fetch", X=out)]
    message = classes["Program"](blocks=[{"vars": [var(x, -1, 4), var(w, 4, 3), var(out, -1, 3)], "ops": ops}])
    tensor = classes["Tensor"](dtype=5, dims=[4, 3]).SerializeToString()
    return message.SerializeToString(), bytes(16) + len(tensor).to_bytes(4, "little") + tensor + WEIGHT.tobytes()


def write_model(path, **names):
    """In the format of the suffix. Returns what a command takes as MODEL."""
    match path.suffix.lower():
        case ".py":
            path.write_text(SOURCE)
            return f"{path}:model"
        case ".onnx":
            path.write_bytes(onnx_model(**names).SerializeToString())
        case ".pdmodel":
            weights = path.with_suffix(".PDIPARAMS" if path.suffix.isupper() else ".pdiparams")
            for file, contents in zip((path, weights), paddle_files(**names), strict=True):
                file.write_bytes(contents)
        case _:
            ol.save(program(**names), path)
    return str(path)
