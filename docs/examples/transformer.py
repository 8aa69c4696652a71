"""A small transformer that learns to sort sequences of digits."""

import numpy as np

import oploom_math as xp
from oploom_activations import gelu
from oploom_nn import layers, scaled_dot_product_attention
from oploom_train import AdamW, fit, schedules

LENGTH, WIDTH, HEADS = 6, 32, 4


def block(x, name):
    qkv = layers.linear(layers.layer_norm(x, name=f"{name}.norm1"), 3 * WIDTH, name=f"{name}.qkv")
    query, key, value = xp.permute_dims(xp.reshape(qkv, (*x.shape[:2], 3, HEADS, -1)), (2, 0, 3, 1, 4))
    attended = xp.reshape(xp.moveaxis(scaled_dot_product_attention(query, key, value), 1, 2), x.shape)
    x = x + layers.linear(attended, WIDTH, name=f"{name}.out")
    hidden = gelu(layers.linear(layers.layer_norm(x, name=f"{name}.norm2"), 4 * WIDTH, name=f"{name}.up"))
    return x + layers.linear(hidden, WIDTH, name=f"{name}.down")


def model(tokens):
    x = layers.embedding(tokens, 10, WIDTH, name="token") + layers.embedding(
        xp.arange(LENGTH), LENGTH, WIDTH, name="place"
    )
    return layers.linear(block(block(x, "block0"), "block1"), 10, name="head")


tokens = np.random.default_rng(0).integers(0, 10, (3200, LENGTH))
optimizer = AdamW(0.01, schedule=schedules.warmup(50, schedules.cosine(850)), max_grad_norm=1.0)
result = fit(
    model, {"tokens": tokens, "sorted": np.sort(tokens)}, loss="cross_entropy", optimizer=optimizer, validation=0.1
)
print(f"accuracy {result.history[-1]['val_accuracy']:.3f}")
