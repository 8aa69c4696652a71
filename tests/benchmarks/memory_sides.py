"""The work behind the rows of `memory.py`. As in `job_sides`, each takes a side and returns a `Record`."""

import job_inputs
import numpy as np
from job_sides import recorded
from models import LEARNING_RATE, real_models


def attention(side, length, kind, count):
    """The gradient of causal attention with 4 heads of 64. The kind `capped` is an op of the user's own."""
    arrays = list(np.random.default_rng(0).standard_normal((3, 1, 4, length, 64), np.float32))

    def ours():
        import oploom as ol
        import oploom_math as xp
        import oploom_nn as nn
        from oploom_activations import softmax

        def capped(q, k, v, causal):
            scores = 30 * xp.tanh(q @ k.mT / 240)
            return softmax(xp.where(xp.arange(length) <= xp.arange(length)[:, None], scores, -xp.inf)) @ v

        attend = capped if kind == "capped" else nn.scaled_dot_product_attention
        gradient = ol.grad(lambda *args: xp.sum(attend(*args, causal=True) ** 2), (0, 1, 2))
        return lambda _: gradient(*arrays)

    def theirs():
        import torch

        def capped(q, k, v, is_causal):
            later = torch.ones(length, length, dtype=torch.bool).triu(1)
            return (30 * torch.tanh(q @ k.mT / 240)).masked_fill(later, -torch.inf).softmax(-1) @ v

        attend = capped if kind == "capped" else torch.nn.functional.scaled_dot_product_attention
        args = [torch.from_numpy(array).requires_grad_() for array in arrays]
        return lambda _: [x.numpy() for x in torch.autograd.grad((attend(*args, is_causal=True) ** 2).sum(), args)]

    return recorded(ours if side == "oploom" else theirs, range(count))


def top_k(side, size, count):
    x = np.random.default_rng(0).standard_normal(size, np.float32)

    def load():
        if side == "oploom":
            import oploom as ol
            import oploom_math as xp

            return ol.jit(lambda x: xp.top_k(x, 5))
        import torch

        return lambda x: [part.numpy() for part in torch.topk(torch.from_numpy(x), 5)]

    return recorded(load, [x] * count)


def unbounded_loop(steps):
    """The gradient of a `while_loop` over 256 values, for each number of steps."""
    import oploom as ol
    import oploom_math as xp

    def loop(x, count):
        return xp.sum(xp.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] + xp.sin(s[1]) / 1e5), (0, x))[1])

    gradient, x = ol.grad(loop), np.linspace(0, 1, 256)
    return recorded(lambda: lambda count: [gradient(x, np.array(count))], steps)


def long_step(length):
    """`fit` takes one step of Adam on all of SmolLM2's weights, with `remat`."""
    import oploom as ol
    from oploom_train import Adam, fit

    def load():
        program = ol.load(real_models.path("smollm2.onnx"))
        options = {"loss": "cross_entropy", "optimizer": Adam(LEARNING_RATE), "epochs": 1, "remat": True}
        return lambda data: [fit(program, data, **options).history[0]["loss"]]

    return recorded(load, [job_inputs.batch("smollm2", (1, length))])
