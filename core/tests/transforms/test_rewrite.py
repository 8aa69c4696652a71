"""Transforming a program with a rule."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom import testing
from oploom._ops._samples import samples_of

X = np.array([[0.3, -1.2], [1.7, 0.6]])


def run(program, device="numpy", fetch=None):
    program.verify()
    return ol.Executor(device).run(program, {"x": X}, fetch)


def sin_for_tanh(op, *inputs):
    return xp.sin(*inputs) if op.type == "math.tanh" else None


def keep(op, *inputs):
    return None


def again(op, *inputs):
    """Replaces each primitive with itself, so that every composite is opened."""
    is_plain = op.type.startswith("math.") and ol.op(op.type).expansion is None and not op.attrs
    return ol.op(op.type)(*inputs) if is_plain else None


def traced(function):
    return ol.trace(lambda x: function(x), x="float64[batch,2]")


def slope(program, device):
    return ol.grad(lambda x: xp.sum(program(x)["out"]), device=device)(X)


def test_ops_are_replaced_in_loops_and_branches_and_the_original_stays(device):
    def model(x):
        last, _ = xp.scan(lambda total, row: (total + xp.tanh(row), None), xp.zeros(2), x)
        return xp.tanh(x) + xp.cond(x[0, 0] > 0, xp.tanh, xp.negative, last)

    program = traced(model)
    text = str(program)
    found = run(ol.rewrite(program, sin_for_tanh), device)["out"]
    np.testing.assert_allclose(found, np.sin(X) + np.sin(np.sin(X).sum(0)))
    assert str(program) == text


def test_names_marks_and_updates_are_kept():
    def model(x):
        ol.update(total := ol.parameter("total", np.zeros(2)), xp.tanh(total + x[0]))
        return xp.tanh(x)

    program = traced(model)
    program.var("out").block.vars[name := program.outputs["out"]].stop_gradient = True
    changed, executor = ol.rewrite(program, sin_for_tanh), ol.Executor("numpy")
    np.testing.assert_allclose(executor.run(changed, {"x": X}, name)[name], np.sin(X))
    np.testing.assert_allclose(executor.scope["total"], np.sin(X[0]))
    assert changed.block.vars[name].stop_gradient


def test_a_rule_takes_lists_gives_several_outputs_and_declares_state():
    def rule(op, *inputs):
        if op.type == "math.concat":
            return xp.concat(inputs[0][::-1], **op.attrs) * ol.parameter("gain", np.float64(2))
        return [-part for part in ol.op(op.type)(*inputs, **op.attrs)] if op.type == "math.split" else None

    changed = ol.rewrite(traced(lambda x: xp.concat(xp.split(x, 2, axis=1), axis=1)), rule)
    np.testing.assert_array_equal(run(changed)["out"], -2 * X[:, ::-1])
    assert changed.parameters == ["gain"]


def test_composites_are_opened_only_on_request(device):
    program = traced(ol.composite(name="squashed")(lambda x: 2 * xp.tanh(x)))
    np.testing.assert_allclose(run(ol.rewrite(program, sin_for_tanh), device)["out"], 2 * np.tanh(X))
    opened = ol.rewrite(program, sin_for_tanh, expand=True)
    np.testing.assert_allclose(run(opened, device)["out"], 2 * np.sin(X))
    np.testing.assert_allclose(slope(opened, device), 2 * np.cos(X))


def test_an_opened_op_keeps_its_written_gradient_to_any_order(device, tmp_path):
    @ol.composite(grad=lambda x, out, out_grad: (out_grad * out * x, None))
    def stepped(x, shift):
        return xp.floor(xp.tanh(x) * 3) + shift

    opened = ol.rewrite(traced(lambda x: stepped(x, xp.sum(x))), again, expand=True)
    assert not any(op.type.startswith("local.") for op in opened.block.ops)
    ol.save(opened, tmp_path / "opened.oploom")
    out = np.floor(np.tanh(X) * 3) + X.sum()
    for program in (opened, ol.load(tmp_path / "opened.oploom")):
        np.testing.assert_allclose(slope(program, device), out * X)
        first = ol.grad(lambda x, program=program: xp.sum(program(x)["out"]))
        second = ol.grad(lambda x, first=first: xp.sum(first(x)), device=device)(X)
        np.testing.assert_allclose(second, out + out * X * X)


def test_a_zero_gradient_stays_zero_and_a_first_order_one_stays_so():
    flat = ol.composite(name="flat", grad=ol.EmptyGradOpMaker)(lambda x: x * x)
    once = ol.composite(name="once", grad=lambda x, out_grad: out_grad * x, order=1)(lambda x: x * x)
    opened = ol.rewrite(traced(lambda x: flat(x) + once(x)), again, expand=True)
    np.testing.assert_array_equal(slope(opened, "numpy"), X)
    with pytest.raises(ol.OploomError, match="order=1"):
        ol.grad(lambda x: xp.sum(ol.grad(lambda x: xp.sum(opened(x)["out"]))(x)))(X)


def test_an_op_that_waits_for_its_sizes_is_not_opened_before_them(device):
    program = ol.trace(lambda x, y: xp.sum_to(x, y.shape), x="float64[a,2]", y="float64[b,2]")
    executor, opened = ol.Executor(device), ol.rewrite(program, again, expand=True)
    for y in (X, X[:1]):
        np.testing.assert_allclose(executor.run(opened, {"x": X, "y": y})["out"], X if y is X else X.sum(0)[None])


@pytest.mark.parametrize("wrong", [lambda x: x[:, :1], lambda x: xp.astype(x, xp.float32), lambda x: (x, x)])
def test_a_result_of_another_type_is_refused(wrong):
    with pytest.raises(ol.OploomError, match=r"(?s)what the rule returns must be.*math\.tanh"):
        ol.rewrite(traced(xp.tanh), lambda op, *inputs: wrong(*inputs))


@pytest.mark.parametrize("op", testing.ops_of("nn") + testing.ops_of("activations"), ids=lambda op: op.name)
def test_opening_changes_no_value_and_no_gradient(op):
    sample = next(samples_of(op))
    feed = {f"x{position}": array for position, array in enumerate(sample.arrays)}
    program = ol.trace(lambda **inputs: sample.call(op, inputs.values()), **feed)
    results = []
    for each in (program.clone(), ol.rewrite(program, again, expand=True)):
        targets = [var for var in map(each.var, each.outputs) if ol.dtypes.is_float(var)]
        grads = ol.append_backward(targets, [n for n in feed if ol.dtypes.is_float(feed[n])]) if targets else {}
        each.outputs |= {f"for {name}": var.name for name, var in grads.items()}
        results.append(ol.Executor("numpy").run(each, feed))
    assert results[0].keys() == results[1].keys()
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, rtol=1e-12, atol=1e-14)


def test_a_composite_in_which_nothing_is_replaced_stays_whole():
    program = traced(lambda x: ol.op("activations.softmax")(xp.tanh(x)))
    changed = ol.rewrite(program, sin_for_tanh, expand=True)
    changed.verify()
    assert [op.type for op in changed.block.ops] == ["math.sin", "core.identity", "activations.softmax"]
    assert str(ol.rewrite(program, keep, expand=True)) == str(ol.rewrite(program, lambda op, *_: op)) == str(program)


@pytest.mark.parametrize("looped", [False, True])
def test_an_op_whose_gradient_is_in_the_program_is_not_replaced(looped):
    program = traced(lambda x: xp.scan(lambda h, _: (xp.tanh(h), None), x, length=2)[0] if looped else xp.tanh(x))
    ol.append_backward(program.var("out"), ["x"])
    with pytest.raises(ol.OploomError, match="Rewrite before `append_backward`"):
        ol.rewrite(program, sin_for_tanh)


@pytest.mark.parametrize("wrong", [lambda x: x.T, lambda x: x[1:]])
def test_other_symbolic_sizes_are_refused(wrong):
    with pytest.raises(ol.OploomError, match=r"must be float64\[n,m\]"):
        ol.rewrite(ol.trace(lambda x: -x, x="float64[n,m]"), lambda op, x: wrong(x))


def test_a_number_takes_the_dtype_of_what_it_replaces():
    program = ol.rewrite(ol.trace(lambda x: xp.tanh(x), x="float32[]"), lambda op, x: 0.5)
    assert ol.Executor().run(program, {"x": np.float32(1)})["out"] == np.float32(0.5)


def test_a_parameter_is_not_hidden_behind_a_written_gradient():
    def scaled(op, *inputs):
        return xp.exp(inputs[0] * ol.parameter("t", np.float64(1))) if op.type == "math.exp" else None

    with pytest.raises(ol.OploomError, match=r"'t' would not train inside activations\.softplus"):
        ol.rewrite(traced(ol.op("activations.softplus")), scaled, expand=True)


def test_a_changed_program_forgets_its_file():
    program = traced(xp.tanh)
    program.source = "a file"
    assert (ol.rewrite(program, keep).source, ol.rewrite(program, sin_for_tanh).source) == ("a file", None)
