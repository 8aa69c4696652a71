"""A network that solves Poisson's equation on the unit square, trained on the equation alone."""

import itertools

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_train import Adam, fit


def exact(point):
    return xp.sin(np.pi * point).prod(-1)


def solution(point):
    """It is 0 on the edges by construction."""
    x = point
    for number, shape in enumerate(itertools.pairwise([2, 32, 32, 1])):
        weight = ol.parameter(f"weight{number}", lambda rng, s=shape: rng.normal(0, s[0] ** -0.5, s).astype(np.float32))
        x = (xp.tanh(x) if number else x) @ weight + ol.parameter(f"bias{number}", np.zeros(shape[1], np.float32))
    return 16 * x[0] * (point * (1 - point)).prod()


def model(points):
    laplacian = ol.vmap(lambda point: ol.hessian(solution)(point).trace())(points)
    residual = laplacian + 2 * np.pi**2 * exact(points)
    return {"loss": (residual**2).mean(), "error": abs(ol.vmap(solution)(points) - exact(points)).mean()}


ol.seed(0)
points = np.random.default_rng(0).random((4096, 2), np.float32)
history = fit(model, {"points": points}, optimizer=Adam(3e-3), epochs=20, batch_size=128).history
print(f"mean error {history[-1]['error']:.4f}")
