"""The three sizes of op, operators and dispatch."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom import testing


@ol.composite(
    samples=lambda rng: [(rng.normal(size=5), {"gain": 2.0})], reference=lambda x, gain: gain * np.sin(x) ** 2
)
def ripple(x, *, gain: float = 1.0):
    return gain * xp.sin(x) ** 2


class OuterGrad(ol.GradOpDescMakerBase):
    def __call__(self):
        g = self.output_grad("out")
        return [
            ol.OpDesc("math.matmul", {"x1": g, "x2": self.input("b")}, {"out": self.input_grad("a")}),
            ol.OpDesc("math.matmul", {"x1": self.input("a"), "x2": g}, {"out": self.input_grad("b")}),
        ]


@ol.kernel(
    "a[n], b[k] -> out[n,k]",
    grad=OuterGrad,
    dtypes=["float32", "float64"],
    samples=lambda rng: [(rng.normal(size=3), rng.normal(size=4))],
    reference=lambda a, b: a[:, None] * b,
)
def outer(a, b):
    return np.outer(a, b)


class Repeat(ol.OperatorBase):
    def run(self, scope, device):
        value = scope[self.input("x")]
        for _ in range(self.attrs["times"]):
            (value,) = device.run(self.attrs["body"], [value])
        scope[self.output("out")] = value


def _repeat_grad(x, out_grad, body, times):
    def unrolled(value):
        for _ in range(times):
            (value,) = ol.inline(body, [value])
        return value

    return ol.vjp(unrolled)(x, out_grad)[1]


def _sine_block():
    return ol.trace_block(lambda x: [xp.sin(x)], [ol.Spec([3], "float64")])[0]


@ol.structural(
    Repeat,
    grad=_repeat_grad,
    samples=lambda rng: [(rng.normal(size=3), {"body": _sine_block(), "times": 2})],
    reference=lambda x, body, times: np.sin(np.sin(x)),
)
def repeat(x: ol.Spec, *, body: ol.BlockDesc, times: int):
    return x.unify(body.spec(body.args[0]))


@pytest.mark.parametrize("op", [ripple, outer, repeat], ids=["composite", "kernel", "structural"])
def test_each_size_works_from_a_script(op, device):
    assert op.type.startswith(f"local.{op.name}")
    assert ol.op(op.type) is op
    testing.check_op(op, device)


def test_an_op_on_arrays_runs_at_once_and_a_composite_stays_one_op():
    assert type(ripple(np.ones(2, np.float32))) is np.ndarray
    assert [op.type for op in ol.trace(lambda x: ripple(x), x="float32[n]").block.ops] == [ripple.type]


def test_a_redefined_op_leaves_earlier_programs_alone():
    def define(factor):
        return ol.composite(name="scaled")(lambda x: x * factor)

    programs = [ol.trace(lambda x, op=op: op(x), x="float64[]") for op in (define(2), define(3))]
    assert [ol.Executor("numpy").run(program, {"x": 5})["out"] for program in programs] == [10, 15]


def test_a_dispatch_miss_names_the_op_the_key_and_what_exists(device):
    with pytest.raises(ol.OploomError, match=rf"\({outer.type}, {device}, int64\).*numpy \(float32, float64\)"):
        ol.jit(outer, device)(np.arange(2), np.arange(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"computed float64\[1\], but its shape rule gives float64\[3\]"),
        (lambda x: x.astype(np.float32), "computed float32"),
        (lambda x: x.__iadd__(1), "read-only"),
        (lambda x: (x, x), "declares outputs"),
        (lambda x: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_kernel_is_reported_and_harms_nothing(function, message, device):
    x = np.zeros(3)
    with pytest.raises(ol.OploomError, match=message):
        ol.jit(ol.kernel("x[n] -> out[n]", name="faulty")(function), device)(x)
    assert not x.any()


def test_shape_signatures():
    @ol.kernel("a[...,n], ids[k]:int64 -> wide[...,2*n + extra], count[]:int32")
    def stretch(a, ids, *, extra: int = 1):
        raise NotImplementedError

    program = ol.trace(lambda a, ids: stretch(a, ids, extra=3), a="float16[b,5,w]", ids="int32[7]")
    assert [str(program.var(name).spec) for name in program.outputs] == ["float16[b,5,2*w + 3]", "int32[]"]
    with pytest.raises(ol.OploomError, match=r"expected ids\[k\], got rank 2"):
        ol.trace(lambda a, ids: stretch(a, ids), a="float16[3]", ids="int64[2,2]")


def test_a_shape_only_input_gets_no_values(device):
    @ol.kernel("like[n] -> out[n]")
    def ramp(like: ol.ShapeOnly[np.ndarray]):
        return np.arange(len(like), dtype=like.dtype)

    @ol.kernel("x[n] -> out[n]")
    def never_runs(x):
        raise AssertionError

    assert ol.jit(lambda x: ramp(never_runs(x)), device)(np.ones(3)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: ol.composite(name="f")(lambda x, beta=1.0: x), "put it after a"),
        (lambda: ol.composite(name="f")(lambda out: out), "'out' for more than one"),
        (lambda: ol.composite(name="f", gradient=None)(lambda x: x), "unknown option 'gradient'"),
        (lambda: ol.kernel("x[n] out[n]", name="f")(lambda x: x), "cannot read the shape rule"),
        (lambda: ol.kernel("y[n] -> out[n]", name="f")(lambda x: x), "must list the inputs"),
        (lambda: ol.structural(object), "subclass of OperatorBase"),
    ],
)
def test_bad_definitions_are_refused(define, message):
    with pytest.raises(ol.OploomError, match=message):
        define()


def test_the_one_constructor_and_its_accessors():
    op = Repeat("t.repeat", {"x": "a", "many": ["b", "c"], "none": []}, {"out": "d"}, {"times": 2})
    assert (op.type, op.inputs["many"], op.outputs["out"], op.attrs) == ("t.repeat", ("b", "c"), ("d",), {"times": 2})
    assert (op.input("x"), op.input("none"), op.output("out")) == ("a", None, "d")
    with pytest.raises(ol.OploomError, match="holds 2 variables"):
        op.input("many")
    with pytest.raises(ol.OploomError, match="no such slot 'y'"):
        op.output("y")


def test_clone_is_free_and_deep():
    inner = _sine_block()
    body, _ = ol.trace_block(lambda x: [repeat(x, body=inner, times=1)], [ol.Spec([3], "float64")])
    op = Repeat(repeat.type, {"x": "a"}, {"out": "b"}, {"body": body, "times": 2})
    twin = op.clone()
    assert (type(twin), twin.type, twin.inputs, twin.outputs) == (Repeat, op.type, op.inputs, op.outputs)
    assert str(twin.attrs["body"]) == str(body)
    inner.ops.clear()
    scope = ol.Scope({"a": np.ones(3)})
    twin.run(scope, ol.get_device("numpy"))
    np.testing.assert_array_equal(scope["b"], np.sin(np.sin(np.ones(3))))


def test_nop_does_nothing(device):
    scope = ol.Scope({"a": 1})
    ol.NOP("core.nop", {"xs": "a"}, {}, {}).clone().run(scope, ol.get_device(device))
    assert dict(scope) == {"a": 1}
    assert ol.jit(lambda x: (ol.op("core.nop")(x), x + 1)[1], device)(1.0) == 2
