"""The workloads in oploom."""

from workloads import HEADS, LAYERS, LEARNING_RATE

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom_activations import gelu, mish, relu, sigmoid
from oploom_recurrent import lstm as lstm_op
from oploom_recurrent import recurrent
from oploom_train import Adam


def linear(p, name, x):
    return nn.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def mlp(p, x):
    return linear(p, "fc2", relu(linear(p, "fc1", relu(linear(p, "fc0", x)))))


def chain(p, x):
    """As many layers as there are weights for."""
    for i in range(len(p) // 2):
        x = x + xp.tanh(linear(p, f"fc{i}", x))
    return x


def lenet(p, x):
    for name in ("conv1", "conv2"):
        x = nn.max_pool(relu(nn.conv(x, p[f"{name}.w"], p[f"{name}.b"])), size=2)
    return linear(p, "head", xp.reshape(x, (x.shape[0], -1)))


def lstm(p, x):
    return linear(p, "head", lstm_op(x, p["wx"], p["wh"], p["b"])[1])


def cell(p, x):
    def step(x, h):
        g, u = xp.split(x @ p["wx"] + h @ p["wh"] + p["b"], 2, axis=-1)
        return None, sigmoid(g) * h + (1 - sigmoid(g)) * mish(u)

    return linear(p, "head", recurrent(step, x, xp.zeros((x.shape[1], p["wh"].shape[0]), dtype=x.dtype))[1])


def transformer(p, x):
    def norm(name, x):
        return nn.layer_norm(x, p[f"{name}.scale"], p[f"{name}.b"])

    for i in range(LAYERS):
        qkv = xp.split(linear(p, f"{i}.qkv", norm(f"{i}.norm1", x)), 3, axis=-1)
        q, k, v = (xp.moveaxis(xp.reshape(part, (*x.shape[:2], HEADS, -1)), 2, 1) for part in qkv)
        x = x + linear(p, f"{i}.out", xp.reshape(xp.moveaxis(nn.scaled_dot_product_attention(q, k, v), 1, 2), x.shape))
        x = x + linear(p, f"{i}.down", gelu(linear(p, f"{i}.up", norm(f"{i}.norm2", x))))
    return linear(p, "head", xp.mean(x, axis=1))


@ol.composite
def user_op(x, a, b):
    u = a * x + b
    return mish(u) + xp.sin(u) ** 2


def formula(p, x):
    return linear(p, "head", xp.mean(user_op(x, p["a.scale"], p["b"]), axis=1))


def training_program(model, weights, x, labels):
    def step(x, labels):
        parameters = {name: ol.parameter(name, value) for name, value in weights.items()}
        loss = nn.cross_entropy(globals()[model](parameters, x), labels)
        Adam(LEARNING_RATE).minimize(loss)
        return {"loss": loss}

    return ol.trace(step, x=x, labels=labels)


def trainer(model, weights, batches, device="cpu"):
    program, executor = training_program(model, weights, *batches[0]), ol.Executor(device)
    place = executor.device.place
    feeds = [{"x": place(x), "labels": place(labels)} for x, labels in batches]
    return lambda batch: float(executor.run(program, feeds[batch])["loss"])
