"""Seeded random networks, with their gradients, on `cpu` against `numpy`. OPLOOM_TEST_SEEDS chooses other seeds.

They have the structures that the passes look for, which programs of unrelated random ops seldom do. All values are
whole numbers that float64 holds exactly, so the comparison is exact.
"""

import os

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_nn as nn

SEEDS = range(*map(int, os.environ.get("OPLOOM_TEST_SEEDS", "0:9").split(":")))


class Network:
    """Run once with no weights, it makes them as it goes."""

    def __init__(self, seed, weights=()):
        self.rng, self.weights, self._used = np.random.default_rng(seed), list(weights), 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weight(self, *shape):
        if self._used == len(self.weights):
            self.weights.append(np.random.default_rng([self._used, *shape]).integers(-2, 3, shape).astype(float))
        self._used += 1
        return self.weights[self._used - 1]

    def squashed(self, x):
        return xp.clip(x, *self.pick((-3, 3), (0, 5)))

    def convolutional(self):
        x = xp.asarray(self.weight(self.pick(1, 2, 6), self.pick(1, 3, 8), self.pick(6, 9), self.pick(8, 11)))
        for _ in range(self.pick(2, 3, 4)):
            x = self.pick(self.convolved, self.convolved, self.depthwise, self.pooled, self.gated, self.joined)(x)
        return self.pick(
            lambda: x,
            lambda: xp.sum(x, axis=(2, 3)),
            lambda: xp.reshape(x, (x.shape[0], -1)) @ self.weight(x.size // x.shape[0], 5),
        )()

    def convolved(self, x):
        channels, size = x.shape[1], self.pick(1, 2, 3, 3)
        groups = self.pick(1, 1, 2) if channels % 2 == 0 else 1
        filters = self.pick(channels, 4, 10, 18)
        options = {"stride": self.pick(1, 1, 2), "padding": self.pick("same", size - 1, 1), "groups": groups}
        y = nn.conv(x, self.weight(filters, channels // groups, size, size), self.weight(filters), **options)
        return self.squashed(y + x if y.shape == x.shape else y)

    def depthwise(self, x):
        size, channels = self.pick(3, 5), x.shape[1]
        weight = self.weight(channels * self.pick(1, 1, 2), 1, size, size)
        return self.squashed(nn.conv(x, weight, stride=self.pick(1, (2, 1)), padding=size // 2, groups=channels))

    def pooled(self, x):
        return nn.max_pool(
            x, **self.pick({"size": 2, "ceil_mode": True, "padding": 1}, {"size": 3, "stride": 2, "padding": 1})
        )

    def gated(self, x):
        gate = xp.sum(x, axis=(2, 3)) @ self.weight(x.shape[1], x.shape[1])
        return self.squashed(x * self.squashed(gate)[..., None, None])

    def joined(self, x):
        return xp.concat([x, -x[:, ::2]], axis=1)

    def attending(self):
        batch, length, heads, width = self.pick(1, 4, 6), self.pick(3, 8), self.pick(1, 2, 3), self.pick(4, 9)
        x = xp.asarray(self.weight(batch, length, heads * width))
        for _ in range(self.pick(1, 2)):
            centred = self.squashed(x - xp.sum(x, axis=-1, keepdims=True) * self.weight(x.shape[-1]))
            parts = xp.split(centred @ self.weight(heads * width, 3 * heads * width), 3, axis=-1)
            q, k, v = (xp.moveaxis(xp.reshape(part, (batch, length, heads, width)), 2, 1) for part in parts)
            scores = q @ k.mT
            mixed = self.squashed(scores - nn.first_max(scores)[..., None] + 4) @ v
            x = self.squashed(x + xp.reshape(xp.moveaxis(mixed, 1, 2), x.shape) @ self.weight(*[heads * width] * 2))
        return x

    def recurrent(self):
        steps, batch, inputs, hidden = self.pick(1, 2, 5), self.pick(1, 4, 6), self.pick(3, 8), self.pick(4, 9, 16)
        xs, start = self.weight(steps, batch, inputs), self.weight(batch, hidden)
        w_x, w_h, bias = self.weight(2 * hidden, inputs), self.weight(hidden, 2 * hidden), self.weight(2 * hidden)
        readout, twice, mixes = self.weight(hidden, 3), self.pick(False, True), self.pick(False, False, True)

        def step(state, x):
            h, total = state
            gate, update = xp.split(x @ w_x.T + h @ w_h + bias, 2, axis=-1)
            new = xp.clip(xp.clip(gate, 0, 1) * h + update + (xp.sum(h, axis=0) if mixes else 0), -3, 3)
            new = xp.clip((new @ w_h)[:, 1 : hidden + 1], -2, 2) if twice else new
            return (new, total + new.T @ h), (new, new @ readout, x @ w_x.T)

        last, ys = xp.scan(step, (start, xp.zeros((hidden, hidden))), xs, reverse=self.pick(False, True))
        return xp.concat([xp.reshape(part, -1) for part in (last[0], *(p for p in (last[1], *ys) if self.pick(0, 1)))])


@pytest.mark.parametrize("kind", ["convolutional", "attending", "recurrent"])
@pytest.mark.parametrize(
    ("seed", "vectors"), [(s, [None, None, (64, 32)][s % 3]) for s in SEEDS], indirect=["vectors"], ids=str
)
def test_a_training_step(kind, seed, vectors, agree, low_limits):
    if seed % 4:
        low_limits(seed)
    maker = Network(seed)
    ol.trace(lambda: getattr(maker, kind)())

    def loss(weights):
        out = getattr(Network(seed, weights), kind)()
        return xp.sum(out * (np.arange(out.size).reshape(out.shape) % 3 - 1))

    def step(*weights):
        value, gradients = ol.value_and_grad(loss)(weights)
        return [weight - gradient for weight, gradient in zip(weights, gradients, strict=True)], value

    agree(step, *maker.weights, donate=range(seed % 2, len(maker.weights)))


@pytest.mark.parametrize("kind", ["convolutional", "attending", "recurrent"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_inference_with_the_weights_compiled_in(kind, seed, low_limits, guard_zones):
    if seed % 4:
        low_limits(seed)
    maker = Network(seed)
    ol.trace(lambda: getattr(maker, kind)())
    first, *rest = maker.weights
    program = ol.trace(
        lambda x: getattr(Network(seed, [x, *(ol.parameter(f"w{i}", w) for i, w in enumerate(rest))]), kind)(), x=first
    )
    executors = [ol.Executor(device) for device in ("cpu", "numpy")]
    for x in (first, -first):
        np.testing.assert_array_equal(*(executor.run(program, {"x": x})["out"] for executor in executors))
