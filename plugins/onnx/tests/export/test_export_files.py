"""Export as users reach it: through files, back through the importer, and with another plugin's converters."""

import textwrap

import numpy as np
import onnx
import pytest

import oploom as ol
import oploom_math as xp
import oploom_onnx
import oploom_recurrent
from oploom_activations import gelu
from oploom_nn import layers, max_pool, scaled_dot_product_attention
from oploom_onnx import _files
from oploom_onnx._export import _table

from .test_export_layers import draw
from .test_export_ops import agree, assert_close, ort, session


def reader(images, training):
    x = gelu(layers.batch_norm(layers.conv(images, 4, 3, padding=1, name="conv"), training=training, name="norm"))
    x = xp.permute_dims(xp.mean(max_pool(x, size=2), axis=2), (2, 0, 1))
    x = layers.layer_norm(oploom_recurrent.layers.lstm(x, 6, name="lstm")[0], name="layer")
    x = xp.moveaxis(x, 0, 1)
    x = xp.scan(lambda x, _: (x + scaled_dot_product_attention(x, x, x, causal=True), None), x, length=2)[0]
    return {"scores": layers.linear(x, 3, name="head")}


def traced():
    return ol.trace(reader, images="float32[batch,1,4,width]", training="bool[]")


def test_an_exported_model_imports_with_the_same_outputs_and_gradients(tmp_path):
    ol.save(program := traced(), tmp_path / "reader.onnx")
    loaded = ol.load(tmp_path / "reader.onnx")
    assert set(program.parameters) <= set(loaded.parameters)
    assert loaded.inputs == {"images": program.inputs["images"]}
    for each in (program, loaded):
        with each.edit():
            gradients = ol.append_backward(xp.sum(xp.sin(each.var("scores"))), list(map(each.var, program.parameters)))
        each.outputs |= {f"d.{name}": gradient.name for name, gradient in gradients.items()}
    for feed in ({"images": draw(2, 1, 4, 6)}, {"images": draw(1, 1, 4, 9)}):
        actual = ol.Executor("numpy").run(loaded, feed)
        for name, expected in ol.Executor("numpy").run(program, feed, updates=False).items():
            assert_close(actual[name], expected, name)


def test_a_model_too_large_for_one_file_keeps_its_weights_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "_LARGEST_FILE", 10_000)
    program, feed = ol.trace(lambda x: layers.linear(x, 99, name="wide"), x="float32[n,99]"), {"x": draw(2, 99)}
    ol.save(program, path := tmp_path / "large.onnx")
    assert path.stat().st_size < 10_000 < (tmp_path / "large.onnx.data").stat().st_size
    onnx.checker.check_model(path, full_check=True)
    assert_close(ort.InferenceSession(path).run(None, feed)[0], ol.Executor("numpy").run(program, feed)["out"])


def test_the_convert_command(cli):
    ol.save(program := traced(), "reader.oploom")
    cli("convert", "reader.oploom", "reader.onnx")
    assert onnx.load("reader.onnx") == oploom_onnx.export(program)


@pytest.mark.parametrize("name", ["require", "check"])
def test_what_an_import_refuses_to_run_fails_in_the_export_too(name):
    def model(x):
        spare = x.shape[0] - 1
        return ol.op(f"onnx.{name}")(x, holds=spare if name == "require" else xp.asarray(spare) > 0, reason="")

    runner = session(agree(ol.trace(model, x="float32[n]"), {"x": draw(2)}))
    with pytest.raises(Exception, match="out of data bounds"):
        runner.run(None, {"x": draw(1)})


@ol.kernel("x[...,n] -> out[...,n]")
def unit_length(x, *, p: int = 2):
    return x / np.linalg.norm(x, p, axis=-1, keepdims=True)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a plugin that exports an op by the given expression."""

    def write(name, op_type, expression):
        module = f"{name}_{tmp_path.name}"
        source = f"""
            import oploom_onnx

            @oploom_onnx.hookimpl
            def oploom_onnx_register_exporters(register):
                register({op_type!r}, lambda op, x, **attrs: {expression})
        """
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[oploom.onnx]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        _table._from_plugins.cache_clear()

    yield write
    _table._from_plugins.cache_clear()


def test_a_plugin_converts_a_kernel_op_or_declines(install):
    install("norms", unit_length.type, "op.node('LpNormalization', x * 2, **attrs) if attrs['p'] < 3 else None")
    agree(ol.trace(lambda x: [unit_length(x), unit_length(x, p=1)], x="float32[n,3]"), {"x": draw(4, 3)})
    with pytest.raises(ol.OploomError, match="unit_length is used in a way that its ONNX converter does not cover"):
        oploom_onnx.export(ol.trace(lambda x: unit_length(x, p=3), x="float32[n,3]"))


def test_a_plugin_replaces_a_converter_with_a_node_of_another_domain(install):
    install("fused", "activations.gelu", "op.node('Gelu', x, domain='com.microsoft')")
    model = agree(program := ol.trace(lambda x: gelu(x), x="float32[n]"), {"x": draw(9)})
    assert [(node.domain, node.op_type) for node in model.graph.node] == [("com.microsoft", "Gelu")]
    install("rival", "activations.gelu", "x")
    with pytest.raises(ol.OploomError, match=r"'fused' and 'rival' each export activations\.gelu"):
        oploom_onnx.export(program)


@pytest.mark.parametrize(("expression", "message"), [("x[0]", r"must be \[float32\[2,3\]\]"), ("{}['p']", "KeyError")])
def test_a_faulty_converter_is_reported_with_its_op(install, expression, message):
    install("faulty", unit_length.type, expression)
    with pytest.raises(ol.OploomError, match=rf"converter of local\.unit_length.*{message}"):
        oploom_onnx.export(ol.trace(lambda x: unit_length(x), x="float32[2,3]"))
