"""That the passes which move work do so in typical programs. The devices' tests check the values."""

import dataclasses

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_compiler import Target, schedule
from oploom_compiler._passes import _scan_passes
from oploom_compiler.kernels import LoopKernel, ProductKernel
from oploom_compiler.steps import Launch, Scan, Slabs, While

NAMES = "add subtract multiply divide negative sqrt exp tanh pow maximum less equal where astype"
PLAIN = Target(ol.Device("native"), NAMES.split(), set(map(np.dtype, "?qfd")))
WITH_SETUP = dataclasses.replace(PLAIN, sets_up=True)
WITH_SLABS = dataclasses.replace(PLAIN, slab_bytes=2 << 20)


def scheduled(function, *shapes, target=PLAIN, constants=()):
    block, _ = ol.trace_block(lambda *xs: ol.tree.flatten(function(*xs))[0], [ol.Spec(s, "float32") for s in shapes])
    return schedule(block, target, constants={i: np.ones(shapes[i], "float32") for i in constants})


def kinds(plan):
    return [type(step.kernel if isinstance(step, Launch) else step) for step in plan.steps]


def steps(plan, kind):
    return [step for step, its_kind in zip(plan.steps, kinds(plan), strict=True) if its_kind is kind]


def products(plan):
    """The rows, depth and columns of each."""
    kernels = [step.kernel for step in steps(plan, ProductKernel)]
    return [(kernel.left.rows.size, kernel.left.columns.size, kernel.right.columns.size) for kernel in kernels]


def functions(plan):
    return {item.function for step in steps(plan, LoopKernel) for item in step.kernel.instructions}


def recurrent(w_x, w_h, start, xs):
    return xp.scan(lambda h, x: (xp.tanh(x @ w_x + h @ w_h),) * 2, start, xs)[1]


def softmax(x):
    raised = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return raised / xp.sum(raised, axis=-1, keepdims=True)


def test_a_product_of_the_inputs_goes_ahead_of_the_loop():
    plan = scheduled(recurrent, (7, 16), (16, 16), (4, 16), (5, 4, 7))
    (scan,) = steps(plan, Scan)
    assert (products(plan), products(scan.body)) == ([(20, 7, 16)], [(4, 16, 16)])


def test_a_product_that_no_step_reads_goes_after_the_loop():
    def function(w, start, xs):
        return xp.scan(lambda h, x: (xp.tanh(h + x), (h, h @ w)), start, xs)[1]

    plan = scheduled(function, (16, 9), (4, 16), (5, 4, 16))
    assert kinds(plan)[-2:] == [Scan, ProductKernel]
    assert (products(plan), products(plan.steps[-2].body)) == ([(20, 16, 9)], [])


def test_the_gradients_of_weights_are_one_product_each():
    gradient = ol.grad(lambda *args: xp.sum(recurrent(*args)), argnums=(0, 1))
    plan = scheduled(gradient, (7, 16), (16, 16), (4, 16), (5, 4, 7))
    assert [products(scan.body) for scan in steps(plan, Scan)] == [[(4, 16, 16)]] * 2
    assert sorted(products(plan)) == [(7, 20, 16), (16, 20, 16), (20, 7, 16)]


def test_a_stack_of_loops_is_merged_and_trimmed_in_as_few_rounds_as_one(monkeypatch):
    rounds, simplify = [], _scan_passes.simplify

    def counting(block, device):
        rounds[-1] += any(op.type == "math.scan" for op in block.ops)
        return simplify(block, device)

    def loss(w, xs, layers):
        for _ in range(layers):
            xs = recurrent(w, w, xs[0], xs)
        return xp.sum(xs)

    monkeypatch.setattr(_scan_passes, "simplify", counting)
    for layers in (2, 6):
        rounds.append(0)
        plan = scheduled(lambda w, xs, layers=layers: ol.grad(lambda w: loss(w, xs, layers))(w), (8, 8), (3, 4, 8))
        assert len(steps(plan, Scan)) == 2 * layers
    assert rounds[0] == rounds[1]


def test_invariant_work_leaves_a_while_loop_unless_it_can_fail():
    def function(x, w):
        indices = xp.astype(w, "int64")
        return xp.while_loop(lambda h: xp.sum(h) < 9, lambda h: xp.take(x, indices) + h * xp.sum(xp.exp(w)), x)

    plan = scheduled(function, (40,), (40,))
    (loop,) = steps(plan, While)
    assert functions(plan) & {"exp", "checked"} == {"exp"}
    assert functions(loop.body) & {"exp", "checked"} == {"checked"}


def test_work_on_constants_is_set_up_once():
    def function(x, w):
        return x @ (w / xp.sqrt(xp.sum(w * w, axis=0)))

    plan = scheduled(function, (8, 16), (16, 16), target=WITH_SETUP, constants=[1])
    assert kinds(plan) == [ProductKernel]
    assert [buffer.nbytes for buffer in plan.setup.results] == [16 * 16 * 4]
    assert scheduled(function, (8, 16), (16, 16), target=WITH_SETUP).setup is None
    assert scheduled(function, (8, 16), (16, 16), constants=[1]).setup is None


def test_a_value_much_larger_than_its_constants_is_not_kept():
    plan = scheduled(lambda x, w: x @ xp.exp(w - w.T), (8, 1024), (1024, 1), target=WITH_SETUP, constants=[1])
    assert plan.setup is None


def test_attention_runs_in_slabs_and_never_holds_all_its_scores():
    plan = scheduled(lambda q, k, v: softmax(q @ k.mT) @ v, *[(64, 128, 32)] * 3, target=WITH_SLABS)
    assert (kinds(plan), plan.arena_bytes) == ([Slabs], 0)
    assert plan.steps[0].body.arena_bytes <= 3 * 64 * 128 * 128 * 4 // plan.steps[0].count


@pytest.mark.parametrize(("axis", "expected"), [(1, [Slabs]), (0, [LoopKernel] * 2)])
def test_slabs_form_only_where_rows_are_independent(axis, expected):
    plan = scheduled(lambda x: xp.exp(x - xp.max(x, axis=axis, keepdims=True)), (1024, 512), target=WITH_SLABS)
    assert kinds(plan) == expected


@pytest.mark.parametrize(("mixes", "expected"), [(False, Slabs), (True, Scan)])
def test_a_loop_runs_in_slabs_only_if_its_examples_are_independent(mixes, expected):
    def function(w, start, xs):
        return xp.scan(lambda h, x: (xp.tanh(h @ w + x + (xp.sum(h, axis=0) if mixes else 0)), None), start, xs)[0]

    assert kinds(scheduled(function, (64, 64), (32, 64), (50, 32, 64), target=WITH_SLABS))[-1] is expected


def test_convolutions_keep_their_channels_last_with_no_copy_in_between():
    nn = pytest.importorskip("oploom_nn")

    def network(x, *weights):
        for weight in weights:
            x = xp.maximum(nn.conv(x, weight), 0)
        return xp.sum(x, axis=(2, 3))

    plan = scheduled(network, (2, 3, 14, 14), (16, 3, 3, 3), (16, 16, 3, 3), (16, 16, 3, 3))
    assert kinds(plan) == [ProductKernel] * 3 + [LoopKernel]
    assert products(plan) == [(2 * 12 * 12, 27, 16), (2 * 10 * 10, 144, 16), (2 * 8 * 8, 144, 16)]
    assert [step.kernel.left.columns.strides[-1] for step in plan.steps[1:3]] == [1, 1]
