"""Complex numbers, transforms and linear algebra: values and two orders of gradient, against PyTorch's."""

import os
import types

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp


def _translated(function):
    names = {"axis": "dim", "axes": "dim", "keepdims": "keepdim"}
    return lambda *args, **options: function(*args, **{names.get(key, key): value for key, value in options.items()})


class Torch(types.SimpleNamespace):
    def __getattr__(self, name):
        return _translated(getattr(self.module, name))


def in_torch(function, x):
    torch = pytest.importorskip("torch")
    m = Torch(module=torch, fft=Torch(module=torch.fft), linalg=Torch(module=torch.linalg))
    m.linalg.solve_triangular = lambda a, b, lower=False, unit_diagonal=False: torch.linalg.solve_triangular(
        a.tril() if lower else a.triu(), b, upper=not lower, unitriangular=unit_diagonal
    )
    m.linalg.lstsq = lambda a, b: [torch.linalg.pinv(a) @ b]
    m.scan = lambda step, carry, xs: ([carry := step(carry, x)[0] for x in xs][-1], None)
    values = function(m, leaf := torch.tensor(x, requires_grad=True))
    (first,) = torch.autograd.grad(scalar(m, values), leaf, create_graph=True)
    (second,) = torch.autograd.grad(scalar(m, [first]), leaf)
    return [y.numpy(force=True) for y in [*values, first, second]]


def h(x):
    return x.mT.conj()


def projector(q):
    return q @ h(q)


def svd_parts(m, x):
    u, s, vh = m.linalg.svd(x, full_matrices=False)
    return [s, u * s[..., None, :] ** 2 @ vh, u[..., :1] @ vh[..., :1, :]]


def eigh_parts(m, x):
    values, vectors = m.linalg.eigh(x + h(x))
    return [values, vectors * m.sin(values)[..., None, :] @ h(vectors), m.linalg.eigvalsh(x + h(x))]


def eig_parts(m, x):
    values, vectors = m.linalg.eig(x)
    return [m.sum(m.linalg.eigvals(x) ** 2, axis=-1), m.sum(abs(vectors) ** 2 * abs(values)[..., None, :], axis=-1)]


ANALYTIC = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh square"
NORMS = "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf
COMPLEX = {
    "analytic": lambda m, z: [getattr(m, name)(z) for name in ANALYTIC.split()],
    "parts": lambda m, z: [z.real, z.imag, z.conj(), abs(z), m.angle(z), z / abs(z), m.complex(z.imag, z.real**2)],
    "arithmetic": lambda m, z: [z * z.mT, z.real * z, z / z.mT, z.imag / z, z**z.mT, 2**z, z**3, 1j * z.real - 2],
    "sums": lambda m, z: [m.sum(z), m.mean(z, axis=0), m.var(z, correction=1), m.prod(z, axis=1), m.cumprod(z, 2)],
    "moving": lambda m, z: [z[:, 1:, [2, 2]], m.concat([z, z.real]), m.where(z.real > 0, z, z.mT), m.tril(z)],
    "products": lambda m, z: [z @ z, m.einsum("bij,bkj->ik", z, z), m.linalg.vecdot(z, z.mT), m.linalg.cross(z, z.mT)],
    "loop": lambda m, z: [m.scan(lambda c, x: (c @ x * 0.3 + x.conj(), None), z[0], z)[0]],
    "fft": lambda m, z: [
        *(m.fft.fft(z), m.fft.ifft(z, n=5, axis=1, norm="ortho"), m.fft.fftn(z, s=(2, 7), axes=(2, 0))),
        *(m.fft.ifftn(z, norm="forward"), m.fft.hfft(z), m.fft.irfft(z, n=5), m.fft.irfft2(z, norm="ortho")),
        *(m.fft.fftshift(z), m.fft.ifftshift(z, axes=1), m.fft.rfft(z.real, n=8), m.fft.rfftn(z.imag, norm="forward")),
        m.fft.ihfft(z.real, axis=0),
    ],
}
SQUARE = {
    "solving": lambda m, x: [
        *(m.linalg.inv(x), m.linalg.solve(x, x.mT**2), m.linalg.det(x), *m.linalg.slogdet(x)),
        *(m.linalg.matrix_power(x, n) for n in (-2, 1, 5)),
        *(m.linalg.solve_triangular(x, h(x), lower=a, unit_diagonal=b) for a, b in [(True, False), (False, True)]),
    ],
    "cholesky": lambda m, x: [m.linalg.cholesky(x @ h(x)), m.linalg.cholesky(x @ h(x), upper=True)],
    "eigh": eigh_parts,
    "eig": eig_parts,
}
OBLONG = {
    "svd": svd_parts,
    "qr": lambda m, x: list(m.linalg.qr(x)),
    "norms": lambda m, x: [m.linalg.svdvals(x), *(m.linalg.matrix_norm(x, ord=order) for order in NORMS)],
    "least squares": lambda m, x: [m.linalg.pinv(x), m.linalg.lstsq(x, x[..., :2] ** 2)[0]],
}
CASES = {
    **{name: (function, (2, 3, 3), complex) for name, function in COMPLEX.items()},
    **{f"{name}, {kind.__name__}": (f, (2, 3, 3), kind) for name, f in SQUARE.items() for kind in (float, complex)},
    **{
        f"{name}, {shape}, {kind.__name__}": (function, shape, kind)
        for name, function in OBLONG.items()
        for shape, kind in [((2, 4, 3), float), ((4, 2), complex), ((3, 5), complex)]
    },
}


def drawn(shape, kind):
    rng = np.random.default_rng(len(shape))
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def scalar(m, values):
    return sum(m.sum(m.sin((y * (1 + 2j)).real / 5)) for y in values)


# The factorisations are the same kernels on every device, so `cpu` gets a few unless OPLOOM_TEST_ALL=1.
ON_CPU = CASES if os.environ.get("OPLOOM_TEST_ALL") else ["parts", "moving", "loop", "fft", "eigh, complex"]


@pytest.mark.parametrize(("name", "device"), [*((n, "numpy") for n in CASES), *((n, "cpu") for n in ON_CPU)])
def test_values_and_gradients(name, device):
    function, shape, kind = CASES[name]
    x = drawn(shape, kind)
    gradient = ol.grad(lambda x: scalar(xp, function(xp, x)))
    found = ol.jit(lambda x: [*function(xp, x), gradient(x), ol.grad(lambda x: scalar(xp, [gradient(x)]))(x)], device)
    for ours, theirs in zip(found(x), in_torch(function, x), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-7, 1e-8, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_single_precision_under_vmap_with_symbolic_sizes(name):
    function, shape, kind = CASES[name]
    x = drawn((2, *shape), kind).astype(np.complex64 if kind is complex else np.float32)
    spec = ol.Spec(["n", *shape], x.dtype)
    program = ol.trace(lambda x: ol.vmap(lambda x: function(xp, x))(x), x=spec)
    expected = zip(*(in_torch(function, example)[:-2] for example in x), strict=True)
    for ours, theirs in zip(ol.Executor("numpy").run(program, {"x": x}).values(), expected, strict=True):
        np.testing.assert_allclose(ours, np.stack(theirs), 1e-3, 1e-3, strict=True)
