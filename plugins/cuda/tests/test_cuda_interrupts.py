"""Python drives the loops of a plan, so Ctrl-C is raised between two of their steps."""

import itertools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

LOOPS = {
    "while": lambda x, go: xp.while_loop(lambda x: go, lambda x: x + 1, x),
    "scan": lambda x, go: xp.cond(go, lambda: xp.scan(lambda x, _: (x + 1, None), x, length=10**15)[0], lambda: x),
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_interrupted_loop_spares_the_state(name, cuda, monkeypatch):
    from oploom_cuda import _commands

    def model(go):
        count, x = ol.parameter("count", np.float32(0)), ol.parameter("x", np.zeros(3, "float32"))
        ol.update(count, count + 1)
        ol.update(x, LOOPS[name](x, go[0]))

    def interrupting(commands, run):
        if next(trips) == 50:
            raise KeyboardInterrupt
        run_all(commands, run)

    program, executor = ol.trace(model, go="bool[1]"), ol.Executor(cuda)
    executor.run(program, {"go": [False]})
    trips, run_all = itertools.count(), _commands.run_all
    monkeypatch.setattr(_commands, "run_all", interrupting)
    with pytest.raises(KeyboardInterrupt):
        executor.run(program, {"go": [True]})
    executor.run(program, {"go": [False]})
    assert (executor.scope["count"], executor.scope["x"].tolist()) == (2, [0, 0, 0])
