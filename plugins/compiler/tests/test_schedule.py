"""What the passes make of typical programs. That the code then computes the right values is tested with the devices."""

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_compiler import Target, schedule
from oploom_compiler.kernels import LoopKernel, ProductKernel
from oploom_compiler.steps import Branch, HostCall, Launch, Scan

NAMES = "add subtract multiply divide negative sqrt exp tanh pow maximum less equal where astype"
TARGET = Target(ol.Device("native"), NAMES.split(), set(map(np.dtype, "?qfd")))


def scheduled(function, *shapes, donate=None):
    block, _ = ol.trace_block(lambda *xs: ol.tree.flatten(function(*xs))[0], [ol.Spec(s, "float32") for s in shapes])
    return schedule(block, TARGET, donate)


def kinds(plan):
    return [type(step.kernel if isinstance(step, Launch) else step) for step in plan.steps]


def functions(plan):
    kernels = [step.kernel for step in plan.steps if isinstance(step, Launch)]
    return [item.function for kernel in kernels for item in getattr(kernel, "epilogue", kernel).instructions]


def test_an_elementwise_chain_with_a_reduction_is_one_kernel():
    plan = scheduled(lambda x, y: xp.sum(xp.exp(x * y + 1) - x, axis=1), (64, 100), (100,))
    assert (kinds(plan), plan.arena_bytes) == ([LoopKernel], 0)


def test_views_cost_no_kernel():
    plan = scheduled(lambda x: xp.flip(xp.reshape(x, (4, 6, 10))[1:, ::2].mT, axis=0) + 1, (24, 10))
    assert (kinds(plan), plan.arena_bytes) == ([LoopKernel], 0)


def test_bias_and_relu_join_the_product():
    plan = scheduled(lambda x, w, b: xp.maximum(x @ w.T + b, 0), (32, 20), (50, 20), (50,))
    assert (kinds(plan), plan.arena_bytes) == ([ProductKernel], 0)


def test_an_adam_update_is_one_kernel_in_place():
    def adam(param, mean, square, gradient):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        return param - 0.01 * mean / (xp.sqrt(square) + 1e-8), mean, square

    plan = scheduled(adam, *[(30, 40)] * 4, donate={0: 0, 1: 1, 2: 2})
    assert (kinds(plan), plan.arena_bytes, plan.results) == ([LoopKernel], 0, plan.args[:3])


def test_an_update_that_reads_other_elements_goes_through_a_buffer():
    plan = scheduled(lambda x: x + x.T, (8, 8), donate={0: 0})
    assert (kinds(plan), plan.arena_bytes) == ([LoopKernel] * 2, 256)


def test_a_deep_network_reuses_its_dead_activations():
    def network(x, w):
        for _ in range(8):
            x = xp.tanh(x @ w)
        return x

    assert scheduled(network, (16, 16), (16, 16)).arena_bytes == 2 * 16 * 16 * 4


def test_equal_work_is_shared_and_dead_work_dropped():
    plan = scheduled(lambda x: (xp.tanh(x), xp.exp(x) * xp.exp(x))[1], (9,))
    assert functions(plan) == ["load", "exp", "multiply"]


def test_only_identities_that_hold_for_every_float_are_used():
    assert functions(scheduled(lambda x: xp.exp(x * 1 / 1), (9,))) == ["load", "exp"]
    assert {"add", "multiply", "subtract"} <= set(functions(scheduled(lambda x: (x + 0, x * 0, x - x), (9,))))


def test_the_forward_scan_that_a_gradient_repeats_is_merged():
    def loss(w, xs):
        return xp.sum(xp.scan(lambda h, x: (xp.tanh(h @ w + x), None), xs[0], xs)[0])

    plan = scheduled(ol.value_and_grad(loss), (8, 8), (5, 4, 8))
    assert [step.reverse for step in plan.steps if isinstance(step, Scan)] == [False, True]


def test_a_scan_loses_invariant_work_and_unused_outputs():
    def function(w, xs):
        return xp.scan(lambda c, x: ((c[0] * xp.exp(w) + x, xp.tanh(c[1])), x), (w, w), xs)[0][0]

    (scan,) = (step for step in scheduled(function, (8,), (5, 8)).steps if isinstance(step, Scan))
    assert (len(scan.carries), scan.ys) == (1, [])
    assert set(functions(scan.body)) == {"load", "multiply", "add"}


def test_a_known_branch_is_folded():
    def choose(flag, x):
        return xp.cond(flag < 2, xp.exp, xp.tanh, x)

    assert functions(scheduled(lambda x: choose(xp.asarray(1.0) + 2, x), (9,))) == ["load", "tanh"]
    assert Branch in kinds(scheduled(choose, (), (9,)))


def test_what_the_target_lacks_is_a_call_to_the_host():
    assert kinds(scheduled(lambda x: xp.sin(x + 1) * 2, (9,))) == [LoopKernel, HostCall, LoopKernel]
