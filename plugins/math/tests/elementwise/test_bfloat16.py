"""bfloat16: each op computes in float32 and rounds once, and sums are taken in float32."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_activations import gelu

EVERY = np.arange(1 << 16, dtype=np.uint16).view(xp.bfloat16)


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found.astype(np.float64), expected.astype(np.float64))


@np.errstate(all="ignore")
def test_every_value_is_cast_and_rounded_as_its_library_does(device):
    other = np.roll(EVERY, 12345)
    near = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.uint32([0x7FFF, 0x8000, 0x8001])).view(np.float32)

    def function(x, y, z):
        return x * y + 0.3, x / y, xp.maximum(x, y), x < y, xp.astype(x, xp.float16), xp.astype(z, xp.bfloat16)

    third = xp.bfloat16(0.3)
    expected = EVERY * other + third, EVERY / other, np.maximum(EVERY, other), other > EVERY, EVERY.astype(np.float16)
    for found, wanted in zip(
        ol.jit(function, device)(EVERY, other, near), [*expected, near.astype(xp.bfloat16)], strict=True
    ):
        assert_same(found, wanted)


def test_sums_and_products_do_not_stall(device):
    ones = np.ones((3, 4096), xp.bfloat16)
    found = ol.jit(
        lambda x: (xp.sum(x, axis=1), x @ x.T, x.T[:, 0] @ x[0], xp.cumsum(x, 1)[:, -1], xp.mean(x) * 4096), device
    )(ones)
    assert all(x.dtype == xp.bfloat16 and (x == 4096).all() for x in found)


def test_order(device):
    x = np.array([3, np.nan, -0.5, -np.inf, 1e30, -2], xp.bfloat16)
    assert_same(ol.jit(xp.sort, device)(x), np.sort(x.astype(np.float32)).astype(xp.bfloat16))


def test_two_orders_of_gradient_are_jaxs(device):
    jax = pytest.importorskip("jax")
    x, w = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(xp.bfloat16)

    def gradients(library, m, activation):
        first = library.grad(lambda w: m.mean(activation(x @ w / 3) ** 2) + m.max(m.cumsum(w, 0)))
        return first(w), library.grad(lambda w: m.sum(m.tanh(first(w))))(w)

    theirs = gradients(jax, jax.numpy, lambda x: jax.nn.gelu(x, approximate=False))
    for found, wanted in zip(ol.jit(lambda: gradients(ol, xp, gelu), device)(), theirs, strict=True):
        assert found.dtype == wanted.dtype == xp.bfloat16
        np.testing.assert_allclose(found.astype(np.float32), wanted.astype(np.float32), atol=0.03)


def one_large_step_last(w):
    def step(state):
        return state[0] + 1, state[1] + w[0] * xp.where(state[0] < 32, 1, 4064).astype(w.dtype)

    return xp.while_loop(lambda state: state[0] < 33, step, (0, w[0] * 0))[1]


@pytest.mark.parametrize("dtype", [xp.bfloat16, xp.float16])
@pytest.mark.parametrize(
    "total",
    [
        lambda w: xp.sum(w[np.zeros(4096, int)]),
        lambda w: xp.sum(xp.scan(lambda _, x: (None, x * w), None, xp.ones(4096, dtype=w.dtype))[1]),
        one_large_step_last,
        lambda w: xp.sum(xp.stack([w * 4000] + [w * 1] * 96)),
    ],
)
def test_gradients_do_not_stall(total, dtype, device):
    assert_same(ol.grad(total, device=device)(np.ones(1, dtype)), np.full(1, 4096, dtype))


def test_adding_at_an_index_does_not_stall():
    assert xp.at(np.zeros(1, xp.bfloat16))[np.zeros(4096, int)].add(1) == 4096
