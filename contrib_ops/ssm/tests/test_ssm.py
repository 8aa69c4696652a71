import numpy as np
import pytest

import oploom as ol
from oploom_ssm import selective_scan


def test_with_no_decay_it_is_a_running_sum_at_any_length(device):
    def scan(u, ones):
        return selective_scan(u, ones, np.zeros((1, 1)), ones, ones)

    program = ol.trace(scan, u="float64[1,time,1]", ones="float64[1,time,1]")
    for length in (1, 7):
        u = np.arange(1.0, length + 1).reshape(1, -1, 1)
        out, last = ol.Executor(device).run(program, {"u": u, "ones": u**0}).values()
        assert (out.ravel().tolist(), last.item()) == (u.cumsum().tolist(), u.sum())


def test_ranks_are_checked():
    with pytest.raises(ol.OploomError, match=r"\[batch, time, channels\]"):
        selective_scan(*np.ones((5, 2, 2)))
