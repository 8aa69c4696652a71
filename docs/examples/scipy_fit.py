"""Fitting a damped oscillation with SciPy's Newton method, from exact gradients and Hessian-vector products."""

import numpy as np
from scipy.optimize import minimize

import oploom as ol
import oploom_math as xp

t = np.linspace(0, 5, 200)


def curve(parameters):
    amplitude, damping, frequency = parameters
    return amplitude * xp.exp(-damping * t) * xp.cos(frequency * t)


observed = curve([2.0, 0.5, 3.0]) + np.random.default_rng(0).normal(0, 0.01, t.size)


def loss(parameters):
    return xp.sum((curve(parameters) - observed) ** 2)


result = minimize(ol.value_and_grad(loss), [1.0, 1.0, 2.5], jac=True, hessp=ol.hvp(loss), method="trust-ncg")
print("amplitude {:.2f}, damping {:.2f}, frequency {:.2f}".format(*result.x))
