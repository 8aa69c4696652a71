"""The conformance kit, proved with one deliberately broken op for each check."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom import testing
from oploom.testing._suite import cases

SAMPLES = {"samples": lambda rng: [(rng.normal(size=(2, 3)),)]}
calls = itertools.count()


def kernel(function, reference, **options):
    return ol.kernel("x[...] -> out[...]", name="broken", reference=reference, **{**SAMPLES, **options})(function)


def structural(run, **members):
    def store(self, scope, device):
        scope[self.output("out")] = run(self, scope[self.input("x")])

    operator = type("Broken", (ol.OperatorBase,), {"run": store, **members})
    return ol.structural(operator, name="broken", reference=lambda x: x * 0, **SAMPLES)(lambda x: x)


class OffByOne(ol.Device):
    def compile(self, block, donate=None):
        plan = super().compile(block, donate)
        return lambda args: [result + 1 for result in plan(args)]


unpackaged = kernel(lambda x: x, np.copy)

BROKEN = {
    "shapes": (
        kernel(lambda x: x.astype(np.float64), np.copy),
        r"computed float64\[2,3\], but its shape rule gives float32",
    ),
    "values": (kernel(lambda x: np.cos(x), np.sin), r"got: +float64.*\n +expected: float64"),
    "gradient": (
        kernel(
            lambda x: np.sin(x), np.sin, grad=lambda out_grad: out_grad, samples=lambda rng: [np.ones(2, np.float32)]
        ),
        "order 1 for argument 0 is wrong",
    ),
    "second_gradient": (
        kernel(lambda x: np.sin(x), np.sin, grad=lambda x, out_grad: out_grad * ol.stop_gradient(xp.cos(x))),
        "order 2 for argument 0 is wrong",
    ),
    "device": (kernel(lambda x: x, np.copy), "differs from the device numpy"),
    "empty": (kernel(lambda x: x + 0 * x.max(), np.copy), "zero-size array"),
    "strided": (kernel(lambda x: x.ravel("K").reshape(x.shape), np.copy), "differs from that for contiguous inputs"),
    "extreme": (
        kernel(lambda x: np.log1p(np.exp(x)), lambda x: np.logaddexp(x, 0), samples=lambda rng: [np.arange(3.0)]),
        "is not finite.*it is inf, not 800",
    ),
    "vmap": (kernel(lambda x: x[::-1], np.flipud, vmap="leading"), "differs from each example's"),
    "untouched": (structural(lambda self, x: np.multiply(x, 0, out=x)), "input 0 was changed"),
    "pure": (kernel(lambda x: x + next(calls) * 1e-13, np.copy), "differs between two runs"),
    "clone": (structural(lambda self, x: x * 0, clone=lambda self: self), "not a separate operator"),
    "save": (ol.composite(name="broken", reference=np.copy, **SAMPLES)(lambda x: unpackaged(x)), "cannot save"),
}


@pytest.mark.parametrize("check", BROKEN)
def test_each_check_catches_its_fault_and_shows_the_input_and_the_fix(check):
    op, problem = BROKEN[check]
    (case,) = (case for case in cases([op], ["cpu"]) if case.check == check)
    with pytest.raises(AssertionError, match=problem) as caught:
        case._replace(device=OffByOne("faulty") if check == "device" else "numpy")()
    assert f"fails the check {check!r}" in str(caught.value)
    assert "input:    float" in str(caught.value)
    assert "fix:      " in str(caught.value)


def test_every_check_has_a_broken_op():
    assert [case.check for case in cases([xp.sin], ["cpu"])] == list(BROKEN)


@pytest.mark.parametrize(
    "op", [ol.composite(name="bare")(lambda x: x), kernel(lambda x: x, np.copy, samples=lambda rng: [])]
)
def test_an_op_with_nothing_to_check_fails(op):
    with pytest.raises(AssertionError, match="samples"):
        testing.check_op(op)


def test_a_declared_order_is_checked_up_to_there_and_enforced():
    op = kernel(lambda x: np.sin(x), np.sin, order=1, grad=lambda x, out_grad: out_grad * ol.stop_gradient(xp.cos(x)))
    testing.check_op(op, "cpu")
    with pytest.raises(ol.OploomError, match="order=1"):
        ol.grad(ol.grad(lambda x: op(x) * x))(1.0)


def test_an_op_declared_impure_passes_and_is_never_merged(device):
    op = kernel(lambda x: x + next(calls), np.copy, pure=False)
    testing.check_op(op, device)
    assert ol.jit(lambda x: op(x) - op(x), device)(0.0) == -1
    with pytest.raises(ol.OploomError, match="impure"):
        xp.scan(lambda x, _: (op(x), None), 0.0, length=2)


def softplus_kernel(**options):
    return kernel(
        lambda x: np.logaddexp(x, 0), lambda x: np.logaddexp(x, 0), samples=lambda rng: [np.arange(3.0)], **options
    )


@pytest.mark.parametrize(
    ("op", "problem"),
    [
        (softplus_kernel(grad=lambda x, out_grad: out_grad * xp.exp(x) / (1 + xp.exp(x))), "gradient is NaN"),
        (kernel(lambda x: np.where(abs(x) > 20, 0, np.tanh(x)), np.tanh), "'extreme'.*differs from the reference"),
        (kernel(lambda x: 1e-9 * x, lambda x: 1e-9 * x, grad=lambda out_grad: -1e-9 * out_grad), "'gradient'"),
        (kernel(lambda x: x + 0 * x[:, :1].max(1, keepdims=True), np.copy), "'empty'"),
    ],
)
def test_subtler_faults(op, problem):
    with pytest.raises(AssertionError, match=problem):
        testing.check_op(op)


def test_unusual_but_correct_ops_pass():
    def through(out_grad):
        return out_grad

    testing.check_op(kernel(lambda x: x + 1e6, lambda x: x + 1e6, grad=through))
    testing.check_op(kernel(lambda x, *, k=2.0: k * x, lambda x, k: k * x, samples=lambda rng: (np.ones(2),)))
    testing.check_op(
        kernel(lambda x: x, np.copy, grad=through, dtypes=["float32"], samples=lambda rng: [np.ones(2, "f4")])
    )
    testing.check_op(
        kernel(lambda x: np.round(x), np.round, grad=through, skip_checks={"gradient": "straight-through"})
    )
