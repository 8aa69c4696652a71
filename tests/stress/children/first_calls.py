"""Threads race to make the first calls of a process: finding plugins, loading them, tracing and compiling."""

import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pluggy

import oploom as ol

THREADS = 40
traces, hooks, start = [], Counter(), threading.Barrier(THREADS)
register = pluggy.PluginManager.register


def counting(manager, module, name):
    manager.add_hookcall_monitoring(lambda hook, *_: hooks.update([(name, hook)]), lambda *_: None)
    return register(manager, module, name)


def loss(w, x):
    traces.append(w.shape)
    return (np.ones(5) @ ol.op("activations.relu")(x @ w) ** 2) @ np.ones(3)


def call(turn):
    start.wait()
    if turn % 8 == 7:
        import oploom_nn  # noqa: F401 - a user's own import, against the loading of the plugins that it needs
    size = 2 + turn % 2
    value, slope = step(np.full((size, 3), turn, float), np.ones((5, size)))
    assert value == 15 * (size * turn) ** 2
    assert (slope == 10 * size * turn).all()
    return ol.get_device()


sys.setswitchinterval(1e-5)
pluggy.PluginManager.register = counting
step = ol.value_and_grad(loss)
with ThreadPoolExecutor(THREADS) as pool:
    (device,) = set(pool.map(call, range(THREADS)))
print(device.name, len(traces), max(hooks.values()))
