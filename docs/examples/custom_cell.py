"""A recurrent cell of your own, on sequences of different lengths. It compiles into one native loop."""

import numpy as np

import oploom_math as xp
from oploom_activations import mish, sigmoid
from oploom_nn import layers
from oploom_recurrent import recurrent
from oploom_train import Adam, fit

HIDDEN = 32


def step(x, h):
    gate, update = xp.split(layers.linear(xp.concat([x, h], axis=-1), 2 * HIDDEN, name="cell"), 2, axis=-1)
    return None, sigmoid(gate) * h + (1 - sigmoid(gate)) * mish(update)


def model(values, lengths):
    start = xp.zeros((values.shape[0], HIDDEN), dtype=xp.float32)
    _, last = recurrent(step, values.T[..., None], start, lengths=lengths)
    return layers.linear(last, 1, name="head")


# The task is to report each sequence's largest value.
rng = np.random.default_rng(0)
values, lengths = rng.random((2000, 12)), rng.integers(1, 13, 2000)
largest = np.where(np.arange(12) < lengths[:, None], values, 0).max(axis=1)
data = {"values": values, "lengths": lengths, "largest": largest}
result = fit(model, data, loss="mse", optimizer=Adam(0.01), epochs=15, validation=0.1)
print(f"error {result.history[-1]['val_loss'] ** 0.5:.3f}")
