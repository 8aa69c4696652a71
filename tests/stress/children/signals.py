"""Interrupts itself in loops that would never end. Prints how many milliseconds each took to stop, as JSON."""

import itertools
import json
import os
import signal
import sys
import threading
import time

import numpy as np

import oploom as ol
import oploom_math as xp

AGES = 10**15
ROUNDS = int(sys.argv[1])
WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")


@ol.kernel("x[...] -> out[...]")
def on_host(x):
    return np.cos(x)


def repeated(step, x, go):
    return xp.while_loop(lambda x: go, step, x)


def scanned(step, x, length=AGES):
    return xp.scan(lambda x, _: (step(x), None), x, length=length)[0]


def if_told(go, loop, x):
    return xp.cond(go, lambda: loop(x), lambda: x)


def chain(x, count):
    for _ in range(count):
        x = xp.tanh(x @ x)
    return x


def recurrent(x):
    return xp.tanh(x @ WEIGHTS)


def pairs(x):
    return xp.exp(-((x[:, None] - x) ** 2))


def correlated(x):
    def windows(x, size):
        return xp.windows(x, axes=(0,), sizes=(size,), steps=(1,), dilations=(1,))

    return xp.max(windows(x, 2**21 - 2**16) @ windows(x[: 2**21 - 2**16 + 63], 64))


LOOPS = {
    "one long sum": ((10**6,), lambda x, go: if_told(go, lambda x: x + xp.sum(pairs(x)), x)),
    "long rows": ((10**6,), lambda x, go: if_told(go, lambda x: xp.sum(pairs(x), axis=1), x)),
    "long columns": ((10**6,), lambda x, go: if_told(go, lambda x: xp.max(pairs(x), axis=0), x)),
    "one long product": ((2**21,), lambda x, go: if_told(go, lambda x: x + correlated(x), x)),
    "long sorts": ((2**22,), lambda x, go: repeated(lambda x: xp.sort(x + 1), x, go)),
    "nanoseconds": ((), lambda x, go: repeated(lambda x: x + 1, x, go)),
    "milliseconds": ((700, 700), lambda x, go: repeated(lambda x: chain(x, 1), x, go)),
    "many kernels": ((700, 700), lambda x, go: repeated(lambda x: chain(x, 100 if ROUNDS > 1 else 3), x, go)),
    "scan": ((3,), lambda x, go: if_told(go, lambda x: scanned(xp.sin, x), x)),
    "while in a scan": ((3,), lambda x, go: scanned(lambda x: repeated(xp.sin, x, go), x, 2)),
    "scan in a while": ((3,), lambda x, go: repeated(lambda x: scanned(xp.sin, x, 2), x, go)),
    "host kernel": ((3,), lambda x, go: repeated(lambda x: on_host(x) + 1, x, go)),
    "scan in slabs": ((64, 64), lambda x, go: scanned(recurrent, x)),
}


def interrupted(executor, program, error=KeyboardInterrupt, number=signal.SIGINT):
    def send():
        time.sleep(0.02)
        while not executor.scope._values:  # The plan is still being made.
            time.sleep(0.02)
        sent.append(time.monotonic())
        os.kill(os.getpid(), number)

    sent = []
    try:
        threading.Thread(target=send, daemon=True).start()
        executor.run(program, {"go": [True]})
    except error:
        return round(1000 * (time.monotonic() - sent[0]))
    raise AssertionError("the loop ended")


def looping(name):
    shape, loop = LOOPS[name]

    def model(go):
        count, x = ol.parameter("count", np.float32(0)), ol.parameter("x", np.full(shape, 0.5, "float32"))
        ol.update(count, count + 1)  # It could be written before the loop starts.
        ol.update(x, loop(x, go[0]))
        return {}

    return ol.trace(model, go="bool[1]")


def check(executor, steps):
    assert executor.scope["count"] == steps
    assert (executor.scope["x"] == 0.5).all()
    assert (product(np.ones((300, 300))) == 300).all()


def stop(name, device):
    program, executor = looping(name), ol.Executor(device)
    if name == "scan in slabs":  # Its length is fixed, so no run of it ends.
        assert "slabs" in executor.device.explain(program.block.prune(program.updates.values()))
        wait = max(interrupted(executor, program) for _ in range(ROUNDS + 1))
        check(executor, 0)
        return wait
    executor.run(program, {"go": [False]})
    wait = max(interrupted(executor, program) for _ in range(ROUNDS))
    executor.run(program, {"go": [False]})
    check(executor, 2)
    return wait


def other_handlers(name, error):
    """A handler may run compiled functions and return, and the loop goes on until one raises."""
    executor, calls = ol.Executor("cpu"), itertools.count(1)

    def ring(number, frame):
        assert (product(np.ones((300, 300))) == 300).all()
        if next(calls) == 3:
            raise error
        signal.setitimer(signal.ITIMER_REAL, 0.03)

    signal.signal(signal.SIGALRM, ring)
    interrupted(executor, looping(name), error, signal.SIGALRM)
    check(executor, 0)


signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
product = ol.jit(lambda x: x @ x, "cpu")
product(np.ones((300, 300)))
waits = {f"cpu, {name}": stop(name, "cpu") for name in LOOPS}
waits |= {f"numpy, {name}": stop(name, "numpy") for name in ("nanoseconds", "scan", "while in a scan")}
other_handlers("nanoseconds", TimeoutError)
other_handlers("scan in slabs", TimeoutError)
other_handlers("host kernel", SystemExit)  # An ordinary exception there would count as the op's own error.
print(json.dumps(waits))
