"""jit, grad and the Jacobian products."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oploom as ol
import oploom_math as xp

Pair = collections.namedtuple("Pair", "a b")


def test_jit_traces_once_for_each_signature_and_keeps_the_nesting(device):
    traces = []

    def function(pair, *, options):
        traces.append(options["flip"])
        return {"sum": [pair.a + pair.b, None], "pair": Pair(*pair[::-1]) if options["flip"] else pair}

    compiled = ol.jit(function, device)
    for size, flip in [(2, True), (2, True), (3, True), (2, False)]:
        result = compiled(Pair(np.ones(size), np.full(size, 2.0)), options={"flip": flip})
        assert (result["sum"][0][0], result["sum"][1], result["pair"].a[0]) == (3, None, 1 + flip)
    assert traces == [True, True, False]


def test_python_numbers_are_weak_and_need_no_new_plan(device):
    traces = []
    step = ol.jit(lambda x, rate: traces.append(1) or x - (rate * 2) * x, device)
    results = [step(np.ones(2, np.float32), rate) for rate in (0.25, 0.5)]
    assert [(result.dtype, result[0]) for result in results] == [(np.float32, 0.5), (np.float32, 0)]
    assert len(traces) == 1
    assert step(np.ones(2, np.float32), np.float64(0.5)).dtype == np.float64


def test_a_result_is_not_the_constant_that_it_came_from(device):
    table = np.arange(3.0)
    compiled = ol.jit(lambda: table, device)
    compiled()[:] = 9
    assert compiled().tolist() == table.tolist() == [0, 1, 2]


def test_unusual_arrays(device):
    x = np.arange(6.0).reshape(2, 3)
    for variant in (x.astype(">f8"), np.asfortranarray(x), np.frombuffer(b"." + x.tobytes(), offset=1).reshape(2, 3)):
        assert_allclose(ol.jit(lambda x: x * 2, device)(variant), 2 * x)


def test_donated_buffers_are_reused_unless_they_are_shared(device):
    step = ol.jit(lambda state, x: (state[0] + state[1][::-1], state[1] * x), device, donate=0)
    a, b = np.arange(3.0), np.arange(3.0)
    new = step((a, b), np.full(3, 2.0))
    assert [part.tolist() for part in new] == [[2, 2, 2], [0, 2, 4]]
    assert (new[0] is a) == (device == "cpu")
    shared = np.arange(3.0)
    assert [part.tolist() for part in step((shared, shared), shared[:])] == [[2, 2, 2], [0, 1, 4]]
    assert shared.tolist() == [0, 1, 2]


@pytest.mark.parametrize("alias", [np.from_dlpack, np.frombuffer, np.lib.stride_tricks.as_strided])
def test_a_donated_buffer_is_spared_however_another_argument_came_to_share_it(alias, device):
    mirrored = ol.jit(lambda x, y: x + y[::-1], device, donate=0)
    for order in (1, -1):
        x = np.arange(1000.0)
        assert (mirrored(*(x, alias(x))[::order]) == 999).all()


def test_trees_are_mapped_by_key():
    assert ol.tree.map(max, {"a": 1, "b": [5, None]}, {"b": (2, None), "a": 3}) == {"a": 3, "b": [5, None]}
    with pytest.raises(ol.OploomError, match="must be nested as"):
        ol.tree.map(max, {"a": 1}, {"b": 1})


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_a_python_integer_is_an_index_whatever_it_indexes(dtype, device):
    @ol.composite
    def pick(x, i: ol.Index[ol.Var], otherwise):
        return xp.where(i < 0, otherwise, x[i])

    x = (np.arange(400) % 7).astype(dtype)
    picked = ol.jit(lambda x, i: [x[i], x[None][:, -i][0], xp.take(x, i + 1), pick(x, i, True)], device)(x, 300)
    np.testing.assert_array_equal(picked, x[[300, -300, 301, 300]], strict=True)
    assert xp.gather(x, [299]) == x[299]


def test_gradients_of_nested_arguments(device):
    def loss(p, x, scale):
        return scale * xp.sum(p["w"] * x) + p["b"][0], {"x": x}

    p, x = {"w": np.ones(2), "b": [3.0, 4.0]}, np.array([2.0, 5])
    (value, aux), (dp, dscale) = ol.value_and_grad(loss, (0, -1), device, has_aux=True)(p, x, 2.0)
    assert (value, aux["x"].tolist(), dp["w"].tolist(), dp["b"], dscale) == (17, [2, 5], [4, 10], [1, 0], 7)


def test_gradients_nest_without_confusing_their_variables(device):
    assert ol.grad(ol.grad(ol.grad(ol.jit(lambda x: x**4))), device=device)(2.0) == 48
    assert ol.grad(lambda x: x * ol.grad(lambda y: x + y)(x), device=device)(3.0) == 1


def test_jacobian_and_hessian_products(device):
    rng = np.random.default_rng(0)
    a, x, v, u = rng.normal(size=(4, 3)), rng.normal(size=3), rng.normal(size=3), rng.normal(size=4)
    jacobian = np.cos(a @ x)[:, None] * a

    def function(x):
        return {"y": xp.sin(a @ x), "best": xp.argmax(x)}

    assert_allclose(ol.vjp(function, device=device)(x, {"y": u, "best": 0})[1], u @ jacobian)
    value, tangent = ol.jvp(function, device=device)(x, v)
    assert_allclose([value["y"], tangent["y"]], [np.sin(a @ x), jacobian @ v])
    assert_allclose(ol.hvp(lambda x: xp.sum(function(x)["y"]), device=device)(x, v), -a.T @ (np.sin(a @ x) * (a @ v)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ol.grad(lambda x: x)(np.ones(2)), r"one real floating-point scalar, got float64\[2\]"),
        (lambda: ol.grad(lambda x: x * 1.0)(3), r"argument 0 holds int64\[\]"),
        (lambda: ol.grad(lambda x: x, 1)(3.0), "argnums=1, but the call has 1"),
        (lambda: ol.jit(lambda x: x if x > 0 else -x)(1.0), "cannot branch"),
        (lambda: ol.jit(lambda x: np.asarray(x))(1.0), "NumPy cannot compute"),
        (lambda: ol.jit(lambda x: x)(np.timedelta64(1)), "timedelta64 is not supported"),
        (lambda: ol.jit(lambda x: x)(object()), "expected an array of numbers"),
        (lambda: ol.jit(lambda x: ol.parameter("w", 1.0))(1.0), "needs a program"),
        (lambda: ol.jit(lambda x: x, donate=2)(1.0), "donate="),
        (lambda: ol.jvp(lambda x: x)(np.ones(2), np.ones(3)), "must be float64"),
        (lambda: ol.trace(lambda x: x, y="float32[]"), "missing a required argument"),
        (lambda: xp.sin(ol.trace(lambda x: x, x="float32[]").var("x")), "belongs to another trace"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ol.OploomError, match=message):
        call()


def test_repeated_compiling_warns_once():
    compiled = ol.jit(lambda x: x, "numpy")
    with pytest.warns(RuntimeWarning, match="compiled 32 times") as caught:
        for size in range(100):
            compiled(np.zeros(size))
    assert len(caught) == 1


def test_a_python_integer_never_wraps_round(device):
    add = ol.jit(lambda x, k: x + 2 * k, device)
    assert repr(add(np.ones(1, np.uint8), 100)) == "array([201], dtype=uint8)"
    with pytest.raises(ol.OploomError, match="300 is out of bounds for uint8"):
        add(np.ones(1, np.uint8), 150)


def test_numpys_elementwise_functions_trace_and_its_others_say_what_to_use():
    assert ol.grad(lambda x: np.arctan(np.float64(2) * np.abs(x)), device="numpy")(0.5) == 1
    with pytest.raises(ol.OploomError, match=r"xp\.sum(.|\n)*test_functions\.py"):
        ol.grad(np.median)(np.ones(2))
