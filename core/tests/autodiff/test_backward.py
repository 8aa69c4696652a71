"""Backward construction, case by case."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp


def types(ops):
    return [op.type.partition(".")[2] for op in ops]


def differentiate(function, device="numpy", wrt=None, options=lambda program: {}, **values):
    """The gradients of the output `loss`, or `out`, for the inputs; and the ops that were added."""
    feed = {name: np.array(value, np.float64) for name, value in values.items()}
    program = ol.trace(function, **feed)
    count = len(program.block.ops)
    loss = program.var("loss" if "loss" in program.outputs else "out")
    grads = ol.append_backward(loss, wrt or list(values), **options(program))
    program.verify()
    results = ol.Executor(device).run(program, feed, list(grads.values()))
    return {name: results[grad.name].tolist() for name, grad in grads.items()}, program.block.ops[count:]


@ol.kernel("x[], y[] -> out[]", grad=ol.DefaultGradOpDescMaker)
def mul(x, y, *, scale: float = 1.0):
    return scale * x * y


@ol.kernel("x[], y[], out[], out_grad[] -> x_grad[], y_grad[]")
def mul_grad(x, y, out, out_grad, *, scale: float):
    return scale * out_grad * y, scale * out_grad * x


class MinusGrad(ol.GradOpDescMakerBase):
    def __call__(self):
        assert (self.forward_op_type, self.input_names(), self.output_names()) == (minus.type, ["x", "y"], ["out"])
        assert (self.attr("note"), dict(self.attrs), len(self.output("out"))) == ("n", {"note": "n"}, 1)
        assert self.input_grad("x") == self.input_grad("x") != self.input_grad("y")
        return [
            ol.OpDesc("math.positive", {"x": self.output_grad("out")}, {"out": self.input_grad("x")}),
            ol.OpDesc("math.negative", {"x": self.output_grad("out")}, {"out": self.input_grad("y")}),
        ]


@ol.kernel("x[], y[] -> out[]", grad=MinusGrad)
def minus(x, y, *, note: str = "n"):
    return x - y


@ol.kernel("x[] -> double[], triple[]", grad=lambda double_grad, triple_grad: 2 * double_grad + 3 * triple_grad)
def multiples(x):
    return 2 * x, 3 * x


class WritesElsewhere(ol.SingleGradOpDescMaker):
    def apply(self):
        return ol.OpDesc("math.negative", {"x": self.output_grad("out")}, {"out": "x@GRAD"})


@ol.kernel("x[] -> out[]")
def opaque(x):
    return x + 1


def test_the_default_maker_wires_inputs_outputs_and_output_gradients_with_default_attributes():
    grads, (seed, op) = differentiate(lambda a, b: mul(a, b), a=2, b=5)
    assert grads == {"a": 5, "b": 2}
    assert (seed.type, seed.output_vars) == ("core.ones_like", ["%0@GRAD"])
    inputs = {"x": "a", "y": "b", "out": "%0", "out@GRAD": "%0@GRAD"}
    assert op == ol.OpDesc(mul_grad.type, inputs, {"x@GRAD": "a@GRAD", "y@GRAD": "b@GRAD"}, {"scale": 1.0})


def test_a_chain_is_reversed():
    _, ops = differentiate(lambda x: xp.sin(xp.exp(-x)), x=1)
    assert types(ops) == ["ones_like", "cos", "multiply", "multiply", "negative"]


def test_a_nested_composite_is_differentiated_through_and_an_absent_input_costs_nothing(device):
    @ol.composite
    def unit(x, w, b=None):
        return xp.tanh(mul(x, w) if b is None else mul(x, w) + b)

    grads, with_bias = differentiate(lambda x, w, b: unit(x, w, b), device, x=2, w=0.5, b=-1)
    assert grads == {"x": 0.5, "w": 2, "b": 1}
    assert len(differentiate(lambda x, w: unit(x, w), device, x=2, w=0.5)[1]) < len(with_bias)


def test_fan_out_is_summed_once_before_its_reader(device):
    grads, ops = differentiate(lambda x: (lambda v: mul(v, v) + minus(v, v * 3))(-x), device, x=2)
    assert grads == {"x": 6}
    (total,) = [op for op in ops if op.type == "core.accumulate"]
    assert (total.output_vars, len(set(total.input_vars))) == (["%0@GRAD"], 4)
    assert ops[ops.index(total) + 1].input_vars == ["%0@GRAD"]


def test_a_shared_parameter_sums_last_and_trainable_parameters_are_the_default(device):
    def model(x):
        ol.parameter("idle", 1.0)
        return mul(mul(x, ol.parameter("w", 3.0)), ol.parameter("w", 3.0)) * ol.parameter("k", 1.0, trainable=False)

    program = ol.trace(model, x="float64[]")
    grads = ol.append_backward(program.var("out"))
    assert list(grads) == ["w"]
    assert types(program.block.ops[-3:]) == ["mul_grad", "mul_grad", "accumulate"]
    assert ol.Executor(device).run(program, {"x": 2}, "w@GRAD")["w@GRAD"] == 12


def test_one_variable_twice_in_an_op(device):
    assert (
        differentiate(lambda x: x * x, device, x=3)[0] == differentiate(lambda x: mul(x, x), device, x=3)[0] == {"x": 6}
    )


def test_an_input_with_no_gradient_drops_its_ops_from_a_multi_op_maker():
    grads, ops = differentiate(lambda a, b: minus(a, b), options=lambda p: {"no_grad": ["a"]}, a=1, b=2)
    assert (grads, types(ops)) == ({"b": -1}, ["ones_like", "negative"])


def test_an_input_with_no_gradient_keeps_a_single_gradient_op():
    grads, ops = differentiate(lambda a, b: mul(a, b), options=lambda p: {"no_grad": ["a"]}, a=3, b=2)
    assert (grads, types(ops)) == ({"b": 3}, ["ones_like", "mul_grad"])


@pytest.mark.parametrize("names", [["a", "b"], ["%0"]], ids=["inputs", "outputs"])
def test_all_inputs_or_outputs_without_gradient_give_no_ops(names):
    assert differentiate(lambda a, b: mul(a, b), options=lambda p: {"no_grad": names}, a=1, b=2) == ({}, [])


@pytest.mark.parametrize("how", ["set", "flag", "op"])
def test_a_stopped_intermediate_cuts_only_its_branch(how, device):
    def model(x):
        cut = opaque(x)
        cut.block.vars[cut.name].stop_gradient = how == "flag"
        return {"cut": cut, "loss": (ol.stop_gradient(cut) if how == "op" else cut) * x}

    options = lambda program: {"no_grad": [program.var("cut")] * (how == "set")}  # noqa: E731
    assert differentiate(model, device, options=options, x=4)[0] == {"x": 5}


@pytest.mark.parametrize("stopped", [False, True], ids=["unused", "no_grad"])
def test_an_output_without_gradient_is_zero_filled(stopped, device):
    def model(x):
        double, triple = multiples(x)
        return {"triple": triple, "loss": double + triple if stopped else double}

    grads, ops = differentiate(model, device, options=lambda p: {"no_grad": [p.var("triple")] * stopped}, x=1)
    assert grads == {"x": 2}
    assert "zeros_like" in types(ops)


def test_what_does_not_reach_the_loss_is_skipped():
    grads, ops = differentiate(lambda x, y: {"other": opaque(y), "loss": -x}, x=1, y=1)
    assert (grads, types(ops)) == ({"x": -1}, ["ones_like", "negative"])


def test_an_op_with_no_maker_is_an_error_that_changes_nothing():
    program = ol.trace(lambda x: xp.sin(opaque(x)), x="float64[]")
    before = str(program)
    with pytest.raises(ol.OploomError, match=f"{opaque.type} has no gradient"):
        ol.append_backward(program.var("out"), ["x"])
    assert str(program) == before
    with pytest.raises(ol.OploomError, match="mul_grad has no gradient"):
        ol.grad(ol.grad(lambda x: mul(x, x)), device="numpy")(1.0)


def test_the_empty_maker_means_zero():
    assert ol.grad(lambda x: xp.floor(x) + x, device="numpy")(2.5) == 1


def test_a_variable_cannot_be_overwritten_and_an_update_does_not_disturb_the_gradient(device):
    def model(x):
        a = ol.parameter("a", 2.0)
        ol.update(a, 5 * a)
        return (a * x) ** 2

    assert differentiate(model, device, x=3)[0] == {"x": 24}
    with pytest.raises(ol.OploomError, match="already assigned"):
        ol.trace(model, x="float64[]").block.append(ol.OpDesc("math.negative", {"x": "x"}, {"out": "x"}))


@pytest.mark.parametrize(("flag", "expected"), [(1, {"x": 6, "y": 0}), (-1, {"x": 0, "y": 1})])
def test_the_branch_not_taken_gives_zeros(flag, expected, device):
    def model(x, y, flag):
        return xp.cond(flag > 0, lambda: x * x, lambda: y)

    assert differentiate(model, device, ["x", "y"], x=3, y=1, flag=flag)[0] == expected


@pytest.mark.parametrize("max_steps", [None, 8])
@pytest.mark.parametrize(("start", "expected"), [(1, {"s": 8, "w": 17}), (99, {"s": 1, "w": 0})])
def test_while_loops_of_some_steps_and_of_none(start, expected, max_steps, device):
    def model(s, w):
        return xp.while_loop(lambda s: s < 10, lambda s: s * w + 1, s, max_steps=max_steps)

    assert differentiate(model, device, s=start, w=2)[0] == expected


def test_callbacks_see_each_op_and_can_replace_gradients(device):
    seen = []

    def clip(block, op):
        seen.append(op)
        names = [name for name in op.output_vars if block.vars[name].gradient_of]
        return {name: xp.clip(ol.Var(block, name), -4, 4).name for name in names}

    grads, ops = differentiate(lambda x: x * 0.5 * 100, device, options=lambda p: {"callbacks": [clip]}, x=1)
    assert grads == {"x": 2}
    assert seen == [op for op in ops if op in seen] != ops
    with pytest.raises(ol.OploomError, match="list of functions"):
        differentiate(lambda x: x, options=lambda p: {"callbacks": [3]}, x=1)


def test_callbacks_reach_into_the_blocks_of_gradient_ops(device):
    def halve_inside(block, op):
        if "x" not in block.vars and op.type == "math.multiply":
            return {op.output_vars[0]: (ol.Var(block, op.output_vars[0]) / 2).name}
        return None

    def model(x):
        return xp.scan(lambda s, _: (s * 6, None), x, length=2)[0]

    assert differentiate(model, device, options=lambda p: {"callbacks": [halve_inside]}, x=1)[0] == {"x": 9}


def test_several_targets_with_seeds(device):
    program = ol.trace(lambda x, other: (x * x, 3 * x), x="float64[2]", other="float64[]")
    targets = [program.var("out0"), program.var("out1")]
    grads = ol.append_backward(targets, ["x", "other"], seeds=[np.array([1.0, 10]), None])
    assert list(grads) == ["x"]
    assert ol.Executor(device).run(program, {"x": [1, 2]}, "x@GRAD")["x@GRAD"].tolist() == [5, 43]
    with pytest.raises(ol.OploomError, match="2 targets but 1 seeds"):
        ol.append_backward(targets, ["x"], seeds=[None])
    with pytest.raises(ol.OploomError, match=r"seed must be float64\[2\], got float64\[3\]"):
        ol.append_backward(targets[0], ["x"], seeds=[np.ones(3)])


def test_a_gradient_lists_only_what_it_needs():
    _, ops = differentiate(lambda x: xp.tanh(x), x=1)
    assert "x" not in {name for op in ops for name in op.input_vars}
    program = ol.trace(lambda a, b: a + b, a="float32[n,1]", b="float32[m,k]")
    ol.append_backward(program.var("out"), ["a", "b"])
    assert not {"a", "b"} & {name for op in program.block.ops[1:] for name in op.input_vars}


@pytest.mark.parametrize(
    ("grad", "message"),
    [
        (lambda out_grad: xp.sum(out_grad), r"input 'x' must be float64\[2\], got float64\[\]"),
        (lambda out_grad: (out_grad, out_grad), "one value, or None, for each of the inputs"),
        (WritesElsewhere, "write no gradient"),
        (lambda g: g, "asks for 'g'"),
        (ol.DefaultGradOpDescMaker, "unknown op 'local.copied"),
    ],
)
def test_a_faulty_maker_is_named(grad, message):
    op = ol.kernel("x[n] -> out[n]", name="copied", grad=grad)(lambda x: x)
    with pytest.raises(ol.OploomError, match=message):
        ol.grad(lambda x: xp.sum(op(x)))(np.ones(2))


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = -x
        return x

    assert ol.grad(chain, device="numpy")(1.0) == 1
