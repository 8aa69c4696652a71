"""NumPy's spellings give what NumPy, SciPy and JAX do."""

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

X = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
POINTS = np.array([-1, -0.5, -0.5, 0.2, 1], np.float32)
SAME_AS_NUMPY = """
x.sum() x.sum(1) x.sum((0,2),keepdims=True) x.sum(0,np.float64) x.mean(-1) x.std(0,ddof=1) x.var() x.prod(0) x.max(1)
x.min() (x>0).any(0) (x>-9).all() x.argmax(1) x.argmin() x.argsort(0) x.astype(np.int8) x.copy() x.reshape(4,-1)
x.reshape((2,24)) x.reshape(-1) x.transpose() x.transpose(1,0,2) x.transpose((2,0,1)) x.real x.swapaxes(0,-1)
x[:1,:,:1].squeeze() x[:1].squeeze(0) x.flatten() x.ravel() x.clip(-1,1) x.clip(max=0) x.round() x.round(1) x.cumsum()
x.cumsum(1) x.cumprod(2) x.dot(x[0]) x.take([0,5]) x.repeat(2,1) x.conj() x.diagonal() x.diagonal(1,1,2) x.trace(-1)
np.sum(x) np.mean(x,axis=0) np.max(x) np.reshape(x,-1) ns.concatenate([x,x],1) ns.concatenate([x,x],None)
ns.transpose(x) ns.swapaxes(x,0,1) ns.cumsum(x) ns.dot(x,x) ns.dot(x,x[0,0,0]) ns.dot(x[0,0],x[0,1]) ns.dot(x,x[0,0])
ns.outer(x[0],x[1,0]) ns.trace(x[0]) ns.diag(x[0]) ns.diag(x[:,0],-1) ns.diag(x[0],9) ns.diag(x[0,0])
ns.diag(x[0,0],2) ns.diag(x[0,0]>0,-1) ns.nan_to_num(ns.log(x)) ns.nan_to_num(x/0)
ns.nan_to_num(x/0,posinf=1,neginf=-2) ns.asarray([x[0],x[1]]) ns.linalg.norm(x) ns.linalg.norm(x,axis=1)
ns.linalg.norm(x,1,0,True) ns.linalg.norm(x[0],'fro') ns.linalg.norm(x[0],1) ns.linalg.norm(x,np.inf,(0,2))
ns.linalg.norm(x,-1,(2,1),True)
""".split()  # noqa: SIM905


@pytest.mark.parametrize("text", SAME_AS_NUMPY)
def test_as_in_numpy(text):
    with np.errstate(all="ignore"):
        wanted = np.asarray(eval(text, {"np": np, "ns": np, "x": X}))
    found = ol.jit(lambda x: eval(text, {"np": np, "ns": xp, "x": x}))(X)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_a_list_of_variables_and_numbers_keeps_their_dtype():
    found = ol.jit(lambda x, scale: xp.asarray([[x, 0], [scale, -x]]))(np.float32(2), 0.5)
    np.testing.assert_array_equal(found, np.float32([[2, 0], [0.5, -2]]), strict=True)


def test_at():
    np.testing.assert_array_equal(ol.jit(lambda x: x.at[1:].add(1).at[0].set(7))(np.arange(3)), [7, 2, 3])


@pytest.mark.parametrize("ends", [(), (-7, 7)])
@pytest.mark.parametrize("count", [1, 3, 5])
def test_interp(count, ends):
    x, values = np.append(X, [*POINTS, np.inf, -np.inf]).astype(np.float32), np.arange(count, dtype=np.float32) ** 2
    found = ol.jit(lambda x, values: xp.interp(x, POINTS[:count], values, *ends))(x, values)
    np.testing.assert_allclose(
        found, np.interp(x, POINTS[:count], values, *ends).astype(np.float32), 1e-5, 1e-6, strict=True
    )


def test_one_hot():
    np.testing.assert_array_equal(xp.one_hot([2, 0, -1, 3], 3, axis=0).T, np.eye(5, 3)[[2, 0, 4, 4]])


@pytest.mark.parametrize("device", ["numpy", "cpu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfc", "erfinv"])
def test_special_functions_are_scipys(name, dtype, device):
    special, sizes = pytest.importorskip("scipy.special"), np.geomspace(1e-30, 1e30, 1201)
    x = np.concatenate([sizes, -sizes[:700], np.linspace(-27, 27, 2161), 1 - sizes[:600], [np.nan, np.inf]]).astype(
        dtype
    )
    wanted = getattr(special, "gammaln" if name == "lgamma" else name)(x.astype(float))
    eps = np.finfo(dtype).eps
    slack = 4 * eps if dtype == np.float32 else 1000 * eps if name == "erfc" else 100 * eps
    near_zeros = slack if "gamma" in name else np.finfo(dtype).tiny
    np.testing.assert_allclose(
        ol.jit(getattr(xp, name), device)(x), wanted.astype(dtype), slack, near_zeros, strict=True
    )


@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_of_digamma_are_scipys(order):
    special, x, function = pytest.importorskip("scipy.special"), np.linspace(-4.9, 40, 77), xp.digamma
    for _ in range(order):
        function = ol.grad(lambda x, inner=function: xp.sum(inner(x)))
    np.testing.assert_allclose(function(x), special.polygamma(order, x), 1e-10)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 12])
def test_an_associative_scan_is_the_loop(length, reverse):
    gains, inputs = np.random.default_rng(0).normal(size=(2, 3, length))

    def scanned(gains, inputs):
        def joined(a, b):
            return a[0] * b[0], a[1] * b[0] + b[1]

        return xp.associative_scan(joined, (gains, inputs), axis=1, reverse=reverse)[1]

    wanted, state = np.zeros_like(inputs), 0
    for t in range(length)[:: -1 if reverse else 1]:
        wanted[:, t] = state = state * gains[:, t] + inputs[:, t]
    np.testing.assert_allclose(ol.jit(scanned)(gains, inputs), wanted)


def test_split_keys_are_all_different():
    key = xp.random.key(0)
    first, second = xp.random.split(key)
    keys = [key, *xp.random.split(first, 50), *xp.random.split(second, 50), first, second, xp.random.fold_in(key, 0)]
    assert len(set(map(int, keys))) == 104


def test_categorical_follows_its_logits():
    shares = np.array([[0.1, 0, 0.9], [0.5, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        draws = xp.random.categorical((20_000, 2), logits=np.log(shares).T + 3, axis=0, key=xp.random.key(0))
    np.testing.assert_allclose(xp.one_hot(draws, 3).mean(0), shares, atol=0.012)


def test_every_permutation_is_as_likely():
    draws = ol.vmap(lambda key: xp.random.permutation(np.arange(3), key=key))(xp.random.split(xp.random.key(0), 6000))
    np.testing.assert_allclose(np.unique(draws, axis=0, return_counts=True)[1], [1000] * 6, rtol=0.1)
    assert sorted(xp.random.permutation(9)) == list(range(9))


@pytest.mark.parametrize(("name", "hint"), [("arcsin", "asin"), ("array", "asarray"), ("concatinate", "concatenate")])
def test_a_missing_name_suggests_the_nearest(name, hint):
    with pytest.raises(AttributeError, match=f"'{hint}'"):
        getattr(xp, name)


def test_interp_keeps_the_precision_of_its_positions():
    times = np.array([1_700_000_000, 1_700_000_060])
    np.testing.assert_array_equal(xp.interp(times[:1] + 30, times, np.float32([0, 1])), np.float32([0.5]), strict=True)
    assert xp.interp(1.0, np.array([0, 1, 2]), np.array([0, 5, np.inf])) == 5
