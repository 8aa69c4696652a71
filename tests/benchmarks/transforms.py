"""The rows for nested transformations, beside JAX: the two examples' steps, written once for both libraries."""

import itertools

import numpy as np
from rows import row
from turns import Contender, take_turns


def perceptron(m, weights, x):
    for weight, bias in weights[:-1]:
        x = m.tanh(x @ weight + bias)
    return x @ weights[-1][0] + weights[-1][1]


def clipped(library, m):
    """The mean of the examples' gradients, each clipped to a norm of 1."""

    def one(weights, x, target):
        def loss(weights):
            scores = perceptron(m, weights, x)
            return m.log(m.sum(m.exp(scores))) - scores @ target

        gradient = library.grad(loss)(weights)
        norm = m.sqrt(sum(m.sum(part**2) for part in library.tree.leaves(gradient)))
        return library.tree.map(lambda part: part / m.maximum(norm, 1), gradient)

    def gradient(weights, xs):
        targets = m.astype(m.argmax(xs[:, :10], axis=1)[:, None] == m.arange(10), m.float32)
        return library.tree.map(
            lambda each: m.mean(each, axis=0), library.vmap(one, (None, 0, 0))(weights, xs, targets)
        )

    return gradient


def poisson(library, m):
    """The gradient of the squared residual of Poisson's equation."""

    def loss(weights, points):
        def solution(point):
            return perceptron(m, weights, point)[0] * m.prod(point * (1 - point))

        laplacian = library.vmap(lambda point: m.trace(library.hessian(solution)(point)))(points)
        return m.mean((laplacian + m.prod(m.sin(np.pi * points), axis=-1)) ** 2)

    return library.grad(loss)


CASES = {
    "clipped per-example gradients": (clipped, 128, [784, 256, 256, 10]),
    "physics-informed, with a Laplacian": (poisson, 1024, [2, 64, 64, 64, 1]),
}


def stepper(label, name):
    if label == "jax":
        import jax as library

        m, place = library.numpy, library.device_put
    else:
        import oploom as library
        import oploom_math as m

        def place(tree):
            return tree

    make, batch, widths = CASES[name]
    rng, gradient = np.random.default_rng(0), make(library, m)
    shapes = list(itertools.pairwise(widths))
    weights = place([(np.float32(rng.normal(0, a**-0.5, (a, b))), np.zeros(b, np.float32)) for a, b in shapes])
    xs = place(rng.random((batch, widths[0]), np.float32))

    def descend(weights, xs):
        slopes = gradient(weights, xs)
        size = sum(m.sum(part**2) for part in library.tree.leaves(slopes))
        return library.tree.map(lambda weight, slope: weight - 1e-3 * slope, weights, slopes), size

    def prepare():
        compiled = library.jit(descend, **{"donate_argnums" if label == "jax" else "donate": 0})

        def step(_):
            weights[:], size = compiled(weights, xs)
            return float(size)

        return step

    return prepare


def transform_rows(options):
    for name in CASES:
        started = {
            c: Contender("transforms", "stepper", c, name).ready() for c in options.contenders if c in ("oploom", "jax")
        }
        results = take_turns(name, started, options.rounds, options.seconds)
        values = {c: result["step_ms"] for c, result in results.items()}
        yield row(
            "Nested transformations, ms", name, values, values["jax"] / values["oploom"] if "jax" in values else None, 1
        )
