"""Training in which no example can count for much: each one's gradient is clipped, and noise is added to their sum."""

import numpy as np

import oploom as ol
import oploom_math as xp
import oploom_nn as nn

LIMIT, NOISE, RATE = 1.0, 0.5, 0.5


def scores(weights, x):
    return xp.tanh(x @ weights["hidden"]) @ weights["out"]


def clipped_gradient(weights, x, label):
    gradient = ol.grad(lambda weights: nn.cross_entropy(scores(weights, x), label))(weights)
    norm = xp.sqrt(sum((part**2).sum() for part in ol.tree.leaves(gradient)))
    return ol.tree.map(lambda part: part * LIMIT / xp.maximum(norm, LIMIT), gradient)


@ol.jit(donate=0)
def step(weights, xs, labels):
    def moved(weight, each):
        return weight - RATE * (each.sum(0) + xp.random.normal(weight.shape, std=NOISE * LIMIT)) / xs.shape[0]

    return ol.tree.map(moved, weights, ol.vmap(clipped_gradient, (None, 0, 0))(weights, xs, labels))


ol.seed(0)
rng = np.random.default_rng(0)
labels = rng.integers(4, size=2000)
xs = (rng.normal(size=(4, 16))[labels] + rng.normal(size=(2000, 16)) * 0.7).astype(np.float32)
weights = {
    name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in [("hidden", (16, 32)), ("out", (32, 4))]
}
for batch in rng.integers(1500, size=(200, 64)):
    weights = step(weights, xs[batch], labels[batch])
print(f"accuracy {np.mean(scores(weights, xs[1500:]).argmax(1) == labels[1500:]):.2f}")
