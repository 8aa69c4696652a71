"""Complex numbers, transforms and linear algebra, where PyTorch has nothing to compare with."""

import numpy as np
import pytest
import scipy.linalg

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom.testing import check_gradients
from oploom_activations import sigmoid
from oploom_train import SGD, fit

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(4, 3)) + 1j * RNG.normal(size=(4, 3))


@pytest.mark.parametrize(
    "function",
    [
        xp.max, xp.sort, xp.erf, xp.floor, xp.logsumexp, xp.fft.rfft, xp.argmin, xp.lgamma,
        lambda z: z < 1, lambda z: xp.maximum(z, 0), lambda z: xp.clip(z, 0, 1), lambda z: xp.astype(z, xp.float64),
        lambda z: xp.hypot(z, z), lambda z: xp.at(z.real)[0].set(z[0]), ol.grad(xp.sum), ol.jacobian(xp.exp),
    ],
)  # fmt: skip
def test_what_has_no_meaning_is_refused(function):
    with pytest.raises(ol.OploomError, match=r"complex|real"):
        ol.jit(function)(Z)


def test_a_written_gradient_must_say_that_it_holds():
    def cube(**options):
        return ol.composite(grad=lambda x, out_grad: out_grad * xp.conj(3 * x * x), name="cube", **options)(
            lambda x: x**3
        )

    check_gradients(cube(complex=True), [Z])
    for function in (cube(), sigmoid):
        with pytest.raises(ol.OploomError, match="complex=True"):
            ol.grad(lambda z, function=function: xp.sum(abs(function(z))))(Z)


def test_forward_mode_is_the_derivative(device):
    np.testing.assert_allclose(ol.jvp(xp.sin, device=device)(Z, Z[::-1])[1], np.cos(Z) * Z[::-1])


def test_division_and_size_do_not_overflow(device):
    large = np.array([3e30 + 4e30j, 1e-30 - 2e-30j, 2, 1j], np.complex64)
    found = ol.jit(lambda z: (z / z.conj(), abs(z), xp.sign(z), xp.isfinite(z * 1e7)), device)(large)
    wide = large.astype(complex)
    for ours, theirs in zip(found, (wide / wide.conj(), abs(wide), np.sign(wide), [True] * 4), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_loops_and_branches_carry_them(device):
    def orbit(c):
        steps, z = xp.while_loop(lambda s: xp.max(abs(s[1])) < 50, lambda s: (s[0] + 1, s[1] ** 2 + c), (0, c))
        return xp.cond(steps > 1, lambda: xp.at(z)[0].set(1j), lambda: z)

    z = Z
    while abs(z).max() < 50:
        z = z**2 + Z
    np.testing.assert_allclose(ol.jit(orbit, device)(Z), np.concatenate([np.full((1, 3), 1j), z[1:]]))


@pytest.mark.parametrize("dtype", ["complex64", "complex128", "bfloat16"])
def test_files_hold_them(dtype, reloaded):
    weight = (Z if dtype != "bfloat16" else Z.real).astype(dtype)
    program = reloaded(ol.trace(lambda x: ol.parameter("w", weight) * x + weight[0, 0] * weight, x=f"{dtype}[3]"))
    np.testing.assert_array_equal(program.state["w"], weight, strict=True)
    (found,) = ol.Executor().run(program, {"x": weight[1]}).values()
    np.testing.assert_allclose(
        found.astype(complex), (weight * weight[1] + weight[0, 0] * weight).astype(complex), 1e-6
    )


def test_one_plan_transforms_every_length(device):
    def filtered(x):
        n = x.shape[0]
        return xp.sum(xp.fft.irfft(xp.fft.rfft(x) * xp.exp(-xp.fft.rfftfreq(n)), n) ** 2 * xp.fft.fftfreq(n, d=0.5))

    function = ol.jit(filtered, device)
    for n in (8, 9, 1, 2, 97, 100_003):
        x = RNG.normal(size=n)
        smooth = np.fft.irfft(np.fft.rfft(x) * np.exp(-np.fft.rfftfreq(n)), n)
        np.testing.assert_allclose(function(x), np.sum(smooth**2 * np.fft.fftfreq(n, 0.5)), atol=1e-9)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangle(lower):
    a, b = RNG.normal(size=(101, 101)) + 12 * np.eye(101), RNG.normal(size=101)
    np.testing.assert_allclose(
        xp.linalg.solve_triangular(a, b, lower=lower), scipy.linalg.solve_triangular(a, b, lower=lower)
    )


def test_the_span_of_the_extra_columns_has_its_gradient():
    def projector(q):
        return q @ xp.conj(q.mT)

    check_gradients(lambda x: projector(xp.linalg.svd(x).U[:, 3:]) + projector(xp.linalg.svd(x.T).Vh[3:].T), [Z])
    check_gradients(lambda x: projector(xp.linalg.qr(x, mode="complete").Q[:, 3:]), [Z])


def test_a_matrix_of_low_rank():
    a, b = RNG.normal(size=(6, 2)) @ RNG.normal(size=(2, 4)), RNG.normal(size=6)
    found, (solution, _, rank, values) = xp.linalg.lstsq(a, b), np.linalg.lstsq(a, b)
    np.testing.assert_allclose(found.solution, solution)
    np.testing.assert_allclose(found.residuals, np.sum((a @ solution - b) ** 2))
    np.testing.assert_allclose(found.singular_values, values, atol=1e-12)
    assert found.rank == rank == xp.linalg.matrix_rank(a) == 2
    assert xp.linalg.matrix_rank(np.stack([a, a]), rtol=np.array([1e-9, 0.999])).tolist() == [2, 1]
    check_gradients(lambda p, q: xp.linalg.pinv(p @ q), [RNG.normal(size=(6, 2)), RNG.normal(size=(2, 4))])


def test_equal_values_have_a_gradient_if_no_vector_is_used():
    for function in (
        xp.linalg.eigvalsh,
        xp.linalg.svdvals,
        lambda x: xp.linalg.eigh(x)[0],
        lambda x: xp.linalg.svd(x).S,
    ):
        np.testing.assert_allclose(ol.grad(lambda x, f=function: xp.sum(f(x) ** 2))(np.eye(3)), 2 * np.eye(3))


@pytest.mark.parametrize("name", ["svd", "svdvals", "eigh", "eigvalsh", "eig", "pinv"])
def test_a_matrix_that_is_not_finite_gives_nan_and_leaves_the_others(name):
    x = RNG.normal(size=(2, 3, 3))
    x[0, 1, 0] = np.inf
    for found, alone in zip(*(ol.tree.leaves(getattr(xp.linalg, name)(y)) for y in (x, x[1])), strict=True):
        assert np.isnan(found[0]).all()
        np.testing.assert_allclose(found[1], alone)


def test_least_squares_is_stable():
    a = np.vander(np.linspace(0, 1, 50), 16)
    assert xp.linalg.norm(a @ xp.linalg.lstsq(a, a.sum(1)).solution - a.sum(1)) < 1e-12
    assert xp.linalg.lstsq(np.diag([1.0, 0]), np.ones(2), -1).solution.tolist() == [1, 0]


@pytest.mark.parametrize("loss", ["mse", "own"])
def test_a_complex_model_is_fitted(loss):
    def model(x):
        return x @ ol.parameter("w", np.zeros((3, 1), np.complex64))

    def with_its_loss(x, y):
        return {"loss": xp.mean(abs(model(x) - y) ** 2) + abs(xp.mean(model(x) - y)) ** 2, "gap": xp.mean(model(x) - y)}

    x = RNG.normal(size=(64, 3, 2)) @ [1, 1j]
    options = {"optimizer": SGD(0.1), "epochs": 30, "batch_size": 16, "progress": False}
    function, named = (model, {"loss": loss}) if loss == "mse" else (with_its_loss, {"accumulate": 2})
    weight = fit(function, {"x": x, "y": x @ Z[:1].T}, **options, **named).program.state["w"]
    np.testing.assert_allclose(weight, Z[:1].T, atol=1e-3)
    assert nn.mse_loss(np.array([1, 1j]), np.zeros(2)) == 1
