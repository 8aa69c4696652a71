import numpy as np
import pytest

import oploom_math as xp

torch = pytest.importorskip("torch")
F = torch.nn.functional

# The other families are built from these ops, so only these are run on every target.
pytestmark = pytest.mark.parametrize(
    "target", ["numpy-float16", "numpy-float32", "numpy-float64", "cpu-float32", "cpu-float64"], indirect=True
)


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


UNARY = {
    "abs negative positive square sign floor ceil round trunc exp expm1 erf": (-3, 3),
    "sin cos atan sinh cosh tanh asinh": (-3, 3),
    "sqrt log log1p log2 log10 reciprocal acosh": (1.2, 4),
    "asin acos atanh tan": (-0.9, 0.9),
}


@pytest.mark.parametrize("names", UNARY)
def test_unary(agree, names):
    def each(module):
        return lambda x: [getattr(module, name)(x) for name in names.split()]

    agree(each(xp), each(torch), uniform(*UNARY[names], 3, 7))


@pytest.mark.parametrize(
    "names", ["add subtract multiply divide pow remainder", "maximum minimum atan2 hypot logaddexp"]
)
def test_binary_with_broadcasting(agree, names):
    def each(module):
        return lambda a, b: [getattr(module, name)(a, b) for name in names.split()]

    agree(each(xp), each(torch), uniform(0.5, 2, 2, 1, 5), uniform(0.5, 2, 3, 1))


TIES = np.array([[1.0, 3, 3, 0], [2, 2, -1, 2], [0, 0, 0, 0]])
ZEROS = np.array([[1.5, 2, -1, 3], [2, 0, 3, -1], [0, 2, 0, 1]])
INDEX, MASK = np.array([[3, 0, 0], [1, 1, 2]]), uniform(0, 1, 3, 4) < 0.5
SQUARE = uniform(-1, 1, 2, 3, 3) + np.diag([3, -3, 3])

CASES = {
    "rank 0 and size 0": (
        lambda a, e: [xp.exp(a) * e, xp.sum(a), xp.max(a), xp.sum(e, axis=0), xp.prod(e, axis=0), e.T @ e, a**3],
        lambda a, e: [a.exp() * e, a.sum(), a.amax(), e.sum(0), e.prod(0), e.T @ e, a**3],
        (),
        (0, 3),
    ),
    "empty lines": (
        lambda e: [xp.cumulative_sum(e, axis=0), xp.cumulative_prod(e, axis=0), xp.sort(e), xp.logsumexp(e, axis=1)],
        lambda e: [e.cumsum(0), e.cumprod(0), e.sort().values, e.logsumexp(1)],
        (0, 3),
    ),
    "selection": (
        lambda m, a, b: [
            xp.where(m, a, b),
            xp.clip(a, -0.5, b * b),
            xp.copysign(a, b),
            xp.logistic(a),
            xp.tril(a, k=1),
        ],
        lambda m, a, b: [a.where(m, b), a.clamp(min=-0.5).clamp(max=b * b), a.copysign(b), a.sigmoid(), a.tril(1)],
        MASK,
        (3, 4),
        4,
    ),
    "corners": (
        lambda x: [abs(x), xp.maximum(x, x[:1]), xp.minimum(x, x[:1]), xp.clip(x, 0, 2), x**2, x**0, x**1],
        lambda x: [abs(x), x.maximum(x[:1]), x.minimum(x[:1]), x.clamp(0, 2), x**2, x**0, x**1],
        TIES,
    ),
    "sums": (
        lambda x: [xp.sum(x, axis=(0, -1)), xp.mean(x, axis=-2, keepdims=True), xp.logsumexp(x, axis=(-1, 0))],
        lambda x: [x.sum((0, -1)), x.mean(-2, keepdim=True), x.logsumexp((-1, 0))],
        (2, 3, 9),
    ),
    "spread": (
        lambda x: [xp.var(x, axis=-1, correction=1), xp.std(x, axis=0, keepdims=True), xp.var(x)],
        lambda x: [x.var(-1), x.std(0, correction=0, keepdim=True), x.var(correction=0)],
        (4, 9),
    ),
    "extremes with ties": (
        lambda x: [xp.max(x, axis=-1), xp.min(x, axis=0), xp.max(x), xp.argmax(x, axis=-1), xp.argmin(x)],
        lambda x: [x.amax(-1), x.amin(0), x.max(), x.argmax(-1), x.argmin()],
        TIES,
    ),
    "products with zeros": (
        lambda x: [xp.prod(x, axis=-1), xp.cumulative_prod(x, axis=-1), xp.cumulative_sum(x, axis=-2)],
        lambda x: [x.prod(-1), x.cumprod(-1), x.cumsum(-2)],
        ZEROS,
    ),
    "sorting": (
        lambda x, y: [
            xp.sort(x, descending=True),
            xp.argsort(x, descending=True),
            xp.top_k(y, 2, axis=0, largest=False),
        ],
        lambda x, y: [x.sort(descending=True, stable=True), y.topk(2, 0, largest=False)],
        TIES,
        (5, 3),
    ),
    "matmul": (
        lambda a, b, v: [a @ b, v @ b, a @ v, v @ v, xp.vecdot(a, v)],
        lambda a, b, v: [a @ b, v @ b, a @ v, v @ v, torch.linalg.vecdot(a, v)],
        (2, 1, 3, 4),
        (3, 4, 5),
        4,
    ),
    "einsum": (
        *(
            lambda a, b, m=m: [m.einsum("...ii,jk->...k", a, b), m.einsum("bij,jk,lk", a, b, b), m.einsum("bii", a)]
            for m in (xp, torch)
        ),
        (2, 3, 3),
        (3, 4),
    ),
    "solve and inv": (
        *(lambda a, b, m=m: [m.linalg.solve(a, b), m.linalg.solve(a, b[:, 0]), m.linalg.inv(a)] for m in (xp, torch)),
        SQUARE,
        (3, 2),
    ),
    "determinants and cholesky": (
        *(
            lambda a, m=m: [m.linalg.det(a), m.linalg.slogdet(a), m.linalg.cholesky(a @ a.mT, upper=True)]
            for m in (xp, torch)
        ),
        SQUARE,
    ),
    "norms": (
        lambda x: [xp.linalg.vector_norm(x, axis=-1, ord=p) for p in (1, 2, 3.5, np.inf, -np.inf)],
        lambda x: [torch.linalg.vector_norm(x, p, -1) for p in (1, 2, 3.5, np.inf, -np.inf)],
        (3, 5),
    ),
    "pad": (
        lambda x: [xp.pad(x, [(0, 0), (1, 2), (3, 0)], mode) for mode in ("constant", "edge", "reflect", "wrap")],
        lambda x: [F.pad(x[None], (3, 0, 1, 2), mode)[0] for mode in ("constant", "replicate", "reflect", "circular")],
        (2, 3, 4),
    ),
    "gather and scatter-add": (
        lambda x, i, u: [xp.take_along_axis(x, i), x[:, i], xp.at(x)[np.arange(2)[:, None], i].add(u * u)],
        lambda x, i, u: [x.gather(-1, i), x[:, i], x.scatter_add(1, i, u * u)],
        (2, 4),
        INDEX,
        (2, 3),
    ),
    "rearranging": (
        lambda x: [xp.roll(x, (1, -5), axis=(0, -1)), xp.tile(x, (2, 1, 2)), xp.repeat(x, 2, axis=-1), xp.diff(x, n=2)],
        lambda x: [x.roll((1, -5), (0, -1)), x.tile((2, 1, 2)), x.repeat_interleave(2, -1), x.diff(2)],
        (3, 4),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_torch(agree, target, name):
    if target[1] == "float16" and name.startswith(("solve", "determinants")):
        pytest.skip("LAPACK has no float16, so these give float32")
    agree(*CASES[name])
