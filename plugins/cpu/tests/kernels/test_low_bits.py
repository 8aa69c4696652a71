"""Products whose operands stay narrow in memory."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_cpu import _device
from oploom_cpu._kernels import _codegen
from oploom_cpu._llvm import _machine


def plan_of(function, *args):
    block, _ = ol.trace_block(lambda *args: [function(*args)], list(map(ol.Spec.of, args)))
    return ol.get_device("cpu").explain(block)


def whole(shape, dtype, low=-4, high=5):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def nibbles(packed):
    """`[columns, blocks, bytes]` as `[depth, columns]`."""
    steps = (xp.astype(packed, np.int32)[:, :, None] >> np.array([[0], [4]], np.int32)) & 15
    return xp.reshape(xp.astype(steps, np.float32) - 8, (packed.shape[0], -1)).T


WEIGHTS = {
    "float16": (lambda w: xp.astype(w, np.float32), whole((448, 203), np.float16)),
    "transposed": (lambda w: xp.astype(w, np.float32).T, whole((203, 448), np.float16)),
    "int8": (lambda w: xp.astype(w, np.float32) * whole(203, np.float32), whole((448, 203), np.int8)),
    "int4": (nibbles, whole((203, 14, 16), np.uint8, 0, 256)),
    "short blocks": (nibbles, whole((203, 56, 4), np.uint8, 0, 256)),
}


@pytest.mark.parametrize("rows", [1, 5, 130])
@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_are_widened_inside_the_product(name, rows, agree, vectors):
    widen, weight = WEIGHTS[name]
    x = whole((rows, 448), np.float32)
    agree(lambda x, w: x @ widen(w), x, weight)
    arena = int(plan_of(lambda x, w: x @ widen(w), x, weight).split()[2].replace(",", ""))
    assert arena < 448 * 203 * 4


@pytest.mark.parametrize("name", WEIGHTS)
def test_gradients_flow_through_them(name, agree):
    widen, weight = WEIGHTS[name]
    slopes = whole((9, 203), np.float32)
    gradient = ol.grad(lambda x, w: xp.sum(x @ widen(w) * slopes))
    agree(gradient, whole((9, 448), np.float32), weight)
    assert "widened" in plan_of(gradient, whole((9, 448), np.float32), weight)


@pytest.mark.parametrize("cap", ["avx512", "avx2", "sse4"])
@pytest.mark.parametrize("dtypes", list(itertools.product([np.uint8, np.int8], repeat=2)))
def test_products_of_bytes_are_exact_at_their_extremes(dtypes, cap, agree, monkeypatch):
    machine = _machine.capped(_machine.host(), cap)
    for module in (_device, _codegen):
        monkeypatch.setattr(module, "host", lambda: machine)
    monkeypatch.setattr(_codegen, "_known", {})

    def product(a, b):
        return xp.astype(a, np.int32) @ xp.astype(b, np.int32)

    for batch, rows, depth, columns in [((), 1, 64, 50), ((), 29, 1804, 70), ((3,), 7, 10, 17), ((), 4, 9, 8)]:
        a, b = (
            whole((*batch, *shape), t, 0, 256)
            for shape, t in zip([(rows, depth), (depth, columns)], dtypes, strict=True)
        )
        a[..., 0, :], b[..., 0] = (max(np.iinfo(t).min, np.iinfo(t).max, key=abs) for t in dtypes)
        agree(product, a, b)
        assert ("in words" in plan_of(product, a, b)) == bool(machine.dots and depth != 9)
