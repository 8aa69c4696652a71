"""A small convolutional network on the handwritten digits."""

import numpy as np

import oploom_math as xp
from oploom_activations import relu
from oploom_nn import dropout, layers, max_pool
from oploom_train import AdamW, digits, fit


def model(images, training):
    x = images[:, None] / 16
    x = relu(layers.batch_norm(layers.conv(x, 16, 3, padding=1, name="conv1"), training=training, name="norm"))
    x = max_pool(relu(layers.conv(x, 32, 3, padding=1, name="conv2")), size=2)
    x = dropout(xp.reshape(x, (x.shape[0], -1)), 0.2, training=training)
    return layers.linear(x, 10, name="head")


data = digits()
data["images"] = data["images"].astype(np.float32)
result = fit(model, data, loss="cross_entropy", optimizer=AdamW(3e-3), epochs=8, validation=0.2)
print(f"accuracy {result.history[-1]['val_accuracy']:.3f}")
