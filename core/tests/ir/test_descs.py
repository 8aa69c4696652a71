import textwrap
from typing import Literal

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp


@ol.composite
def configured(x, y=None, *, factor: float, mode: Literal["a", "b"] = "a", axes: tuple[int, ...] = (0,)):
    return x * factor


@pytest.fixture
def block():
    block = ol.BlockDesc()
    block.add_arg(ol.Spec(("batch", 3)), "x")
    return block


def test_append_fills_defaults_names_outputs_and_infers_them(block):
    op = block.append(ol.OpDesc(configured.type, {"x": "x"}, attrs={"factor": 2, "axes": [np.int64(1)]}))
    assert dict(op.attrs) == {"factor": 2.0, "mode": "a", "axes": (1,)}
    assert dict(op.inputs) == {"x": ("x",), "y": ()}
    assert block.spec(op.output_vars[0]) == ol.Spec(("batch", 3), "float32")
    assert block.append(op.replace(outputs={})).output_vars != op.output_vars


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attrs": {}}, "'factor' is required"),
        ({"attrs": {"factor": 1, "facter": 1}}, "unknown attribute 'facter'. Did you mean 'factor'"),
        ({"attrs": {"factor": "2"}}, "'factor' must be float, got '2'"),
        ({"attrs": {"factor": True}}, "'factor' must be float"),
        ({"attrs": {"factor": 1, "mode": "c"}}, r"must be Literal\['a', 'b'\]"),
        ({"attrs": {"factor": 1, "axes": (0.5,)}}, r"must be tuple\[int, ...\]"),
        ({"inputs": {}}, "'x' takes one variable, got none"),
        ({"inputs": {"x": ["x", "x"]}}, "'x' takes one variable, got 2"),
        ({"inputs": {"x": "x", "z": "x"}}, "unknown input slot 'z'"),
        ({"inputs": {"x": "nowhere"}}, "no variable 'nowhere'"),
        ({"outputs": {"result": "y"}}, "unknown output slot 'result'"),
        ({"outputs": {"out": "x"}}, "'x' is already assigned"),
        ({"type": "math.subtact"}, "Did you mean 'math.subtract'"),
        ({"type": "add"}, "plugin.name"),
        ({"type": "quantum.leap"}, "Install the package oploom-quantum"),
    ],
)
def test_a_bad_op_is_refused_and_changes_nothing(block, changes, message):
    with pytest.raises(ol.OploomError, match=message):
        block.append(ol.OpDesc(configured.type, {"x": "x"}, attrs={"factor": 1}).replace(**changes))
    assert (block.ops, list(block.vars)) == ([], ["x"])


def test_a_shape_error_gives_the_op_the_shapes_and_the_line():
    with pytest.raises(ol.OploomError) as caught:
        ol.trace(lambda a, b: a @ b, a="float32[batch,3]", b="float32[4,5]")
    message = str(caught.value)
    assert "got 3 and 4" in message
    assert "math.matmul(x1: float32[batch,3], x2: float32[4,5])" in message
    assert f"{__file__}:{caught.traceback[0].lineno + 1}" in message


def counter(x, unused):
    w, calls = ol.parameter("w", np.ones(3, np.float32)), ol.parameter("calls", 0)
    ol.update(calls, calls + 1)
    return {"y": xp.tanh(x * w), "z": xp.exp(unused)}


def test_text_form():
    def model(x):
        return {"y": xp.scan(lambda total, row: (total + row, None), ol.parameter("w", np.ones(3)), x)[0]}

    assert str(ol.trace(model, x="float64[steps,3]")) == textwrap.dedent("""\
        program {
          input x: float64[steps,3]
          parameter w: float64[3]
          %0: float64[3] = math.scan(init=w, xs=x, body=block(%0: float64[3], %1: float64[3]) {
            %2: float64[3] = math.add(x1=%0, x2=%1)
            return %2
          }, length=steps, reverse=False)
          output y: float64[3] = %0
        }""")


def test_prune_keeps_what_is_needed_and_leaves_the_original():
    program = ol.trace(counter, x="float32[n,3]", unused="float32[2]")
    before = str(program)
    pruned = program.prune(["y"])
    assert [op.type for op in pruned.block.ops] == ["core.constant", "math.add", "math.multiply", "math.tanh"]
    assert (list(pruned.inputs), list(pruned.updates)) == (["x"], ["calls"])
    assert list(program.prune(["y"], updates=False).state) == ["w"]
    assert str(program) == before
    pruned.verify()


def test_prune_keeps_an_input_that_gives_only_a_size():
    program = ol.trace(lambda x: xp.ones(x.shape[0]), x="float32[n,3]").prune()
    assert ol.Executor("numpy").run(program, {"x": np.zeros((2, 3), np.float32)})["out"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.block.ops.reverse(), "no variable"),
        (lambda p: p.block.ops.append(p.block.ops[0]), "already assigned"),
        (lambda p: p.block.ops.pop(), "nothing assigns"),
        (lambda p: setattr(p.block.vars[p.var("y").name], "spec", ol.Spec([1])), "is declared as"),
        (lambda p: p.updates.update(x="x"), "only state can be updated"),
        (lambda p: p.updates.update(w="x"), "cannot be updated with"),
        (lambda p: p.state._declare("w", np.ones(4)), "its value is"),
    ],
)
def test_the_verifier_finds_damage(damage, message):
    program = ol.trace(counter, x="float32[n,3]", unused="float32[2]")
    program.verify()
    damage(program)
    with pytest.raises(ol.OploomError, match=message):
        program.verify()
