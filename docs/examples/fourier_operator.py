"""A Fourier neural operator that learns to solve Burgers' equation on a coarse grid, and is then used on a fine one."""

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import gelu
from oploom_nn import layers
from oploom_train import Adam, schedules

WIDTH, MODES, STEPS = 16, 12, 400


@ol.jit
def evolved(u):
    """The truth: 500 small steps in Fourier space, with a viscosity of 0.1."""
    k = xp.arange(u.shape[1] // 2 + 1, dtype=xp.float32)

    def step(spectrum, _):
        flux = xp.fft.rfft(xp.fft.irfft(spectrum) ** 2 / 2)
        return (spectrum - 1e-3j * k * flux) * xp.exp(-1e-4 * k**2), None

    return xp.fft.irfft(xp.scan(step, xp.fft.rfft(u), length=500)[0])


def spectral(x, name):
    """Each of the lowest frequencies has a complex matrix of its own, whatever the grid."""
    shape = MODES, WIDTH, WIDTH
    weight = ol.parameter(name, lambda rng: np.complex64(rng.normal(size=(*shape, 2)) @ [1, 1j] / WIDTH))
    return xp.fft.irfft(xp.einsum("bki,kio->bko", xp.fft.rfft(x, axis=1)[:, :MODES], weight), x.shape[1], axis=1)


def operator(u):
    x = layers.linear(u[..., None], WIDTH, name="lift")
    for number in range(2):
        x = gelu(spectral(x, f"spectral{number}") + layers.linear(x, WIDTH, name=f"local{number}"))
    return layers.linear(x, 1, name="project")[..., 0]


@ol.jit
def error(weights, u, truth):
    return xp.linalg.norm(ol.apply(operator, weights, u)[0] - truth) / xp.linalg.norm(truth)


@ol.jit(donate=(0, 1))
def step(weights, state, u, truth):
    return optimizer.step(weights, ol.grad(error)(weights, u, truth), state)


def waves(count, points):
    spectrum = rng.normal(size=(count, 5, 2)) @ [1, 1j] * [0, 0.3, 0.15, 0.1, 0.05]
    return np.float32(np.fft.irfft(spectrum, points, norm="forward"))


ol.seed(0)
rng, optimizer = np.random.default_rng(0), Adam(1e-2, schedule=schedules.cosine(STEPS))
coarse, fine = waves(512, 64), waves(32, 256)
truth, (weights, _) = evolved(coarse), ol.init(operator, coarse)
state = optimizer.init(weights)
for batch in rng.integers(512, size=(STEPS, 32)):
    weights, state = step(weights, state, coarse[batch], truth[batch])
print(f"relative error on a grid four times as fine {error(weights, fine, evolved(fine)):.3f}")
