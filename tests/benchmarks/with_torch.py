"""The workloads in PyTorch, with fused Adam and its built-in LSTM and attention."""

import torch
import torch.nn.functional as F
from workloads import HEADS, LAYERS, LEARNING_RATE


def linear(p, name, x):
    return F.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def mlp(p, x):
    return linear(p, "fc2", F.relu(linear(p, "fc1", F.relu(linear(p, "fc0", x)))))


def lenet(p, x):
    for name in ("conv1", "conv2"):
        x = F.max_pool2d(F.relu(F.conv2d(x, p[f"{name}.w"], p[f"{name}.b"])), 2)
    return linear(p, "head", x.flatten(1))


def lstm(p, x):
    zeros = x.new_zeros(1, x.shape[1], p["wh"].shape[1])
    weights = [p["wx"], p["wh"], p["b"], torch.zeros_like(p["b"])]
    return linear(p, "head", torch.lstm(x, (zeros, zeros), weights, True, 1, 0.0, True, False, False)[1][0])


def cell(p, x):
    h = x.new_zeros(x.shape[1], p["wh"].shape[1])
    for row in x:
        g, u = (F.linear(row, p["wx"], p["b"]) + F.linear(h, p["wh"])).chunk(2, -1)
        gate = torch.sigmoid(g)
        h = gate * h + (1 - gate) * F.mish(u)
    return linear(p, "head", h)


def transformer(p, x):
    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], p[f"{name}.scale"], p[f"{name}.b"])

    for i in range(LAYERS):
        qkv = linear(p, f"{i}.qkv", norm(f"{i}.norm1", x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in qkv)
        x = x + linear(p, f"{i}.out", F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = x + linear(p, f"{i}.down", F.gelu(linear(p, f"{i}.up", norm(f"{i}.norm2", x))))
    return linear(p, "head", x.mean(1))


def formula(p, x):
    u = p["a.scale"] * x + p["b"]
    return linear(p, "head", (F.mish(u) + torch.sin(u) ** 2).mean(1))


def trainer(model, weights, batches, device="cpu", compiled=False, mode=None):
    torch.backends.cudnn.allow_tf32 = False  # Every contender computes in float32.
    torch.backends.cudnn.benchmark = True
    parameters = {
        name: torch.tensor((w.T if w.ndim == 2 else w).copy(), requires_grad=True, device=device)
        for name, w in weights.items()
    }
    optimizer = torch.optim.Adam(parameters.values(), LEARNING_RATE, fused=True)
    tensors = [(torch.from_numpy(x).to(device), torch.from_numpy(labels).to(device)) for x, labels in batches]
    forward = globals()[model]

    def loss_of(x, labels):
        return F.cross_entropy(forward(parameters, x), labels)

    loss_of = torch.compile(loss_of, mode=mode) if compiled else loss_of

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(*tensors[batch])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
