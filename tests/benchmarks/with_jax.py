"""The workloads in JAX, with the whole step under `jit`, `lax.scan` and donated state."""

import functools

import jax
import jax.numpy as jnp
from workloads import HEADS, LAYERS, LEARNING_RATE


def linear(p, name, x):
    return x @ p[f"{name}.w"] + p[f"{name}.b"]


def mlp(p, x):
    return linear(p, "fc2", jax.nn.relu(linear(p, "fc1", jax.nn.relu(linear(p, "fc0", x)))))


def lenet(p, x):
    for name in ("conv1", "conv2"):
        x = jax.nn.relu(jax.lax.conv(x, p[f"{name}.w"], (1, 1), "VALID") + p[f"{name}.b"][:, None, None])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return linear(p, "head", x.reshape(len(x), -1))


def lstm(p, x):
    def step(state, projected):
        i, f, g, o = jnp.split(projected + state[0] @ p["wh"], 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    zeros = jnp.zeros((x.shape[1], len(p["wh"])))
    return linear(p, "head", jax.lax.scan(step, (zeros, zeros), x @ p["wx"] + p["b"])[0][0])


def cell(p, x):
    def step(h, x):
        g, u = jnp.split(x @ p["wx"] + h @ p["wh"] + p["b"], 2, -1)
        gate = jax.nn.sigmoid(g)
        return gate * h + (1 - gate) * jax.nn.mish(u), None

    return linear(p, "head", jax.lax.scan(step, jnp.zeros((x.shape[1], len(p["wh"]))), x)[0])


def transformer(p, x):
    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * p[f"{name}.scale"] + p[f"{name}.b"]

    for i in range(LAYERS):
        qkv = jnp.split(linear(p, f"{i}.qkv", norm(f"{i}.norm1", x)), 3, -1)
        attended = jax.nn.dot_product_attention(*(part.reshape(*x.shape[:2], HEADS, -1) for part in qkv))
        x = x + linear(p, f"{i}.out", attended.reshape(x.shape))
        x = x + linear(p, f"{i}.down", jax.nn.gelu(linear(p, f"{i}.up", norm(f"{i}.norm2", x)), approximate=False))
    return linear(p, "head", x.mean(1))


def formula(p, x):
    u = p["a.scale"] * x + p["b"]
    return linear(p, "head", (jax.nn.mish(u) + jnp.sin(u) ** 2).mean(1))


def trainer(model, weights, batches, device="cpu"):
    jax.config.update("jax_platforms", device)
    if device != "cpu":
        jax.config.update("jax_default_matmul_precision", "highest")  # Every contender computes in float32, not TF32.

    def loss_of(p, x, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(globals()[model](p, x)), labels[:, None], 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state, x, labels):
        p, mean, square, t = state
        loss, grads = jax.value_and_grad(loss_of)(p, x, labels)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, grads)
        rate, unbias = LEARNING_RATE / (1 - 0.9**t), 1 / jnp.sqrt(1 - 0.999**t)
        p = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) * unbias + 1e-8), p, mean, square)
        return (p, mean, square, t + 1), loss

    state = (*(jax.tree.map(make, weights) for make in (jnp.array, jnp.zeros_like, jnp.zeros_like)), jnp.float32(1))
    on_device = jax.device_put(batches)

    def step(batch):
        nonlocal state
        state, loss = update(state, *on_device[batch])
        return float(loss)

    return step
