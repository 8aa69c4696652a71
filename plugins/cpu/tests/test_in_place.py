"""Changing a slice costs the slice, and a gradient is freed as soon as its update is made."""

import math

import numpy as np
import pytest

import oploom as ol
import oploom_compiler
import oploom_math as xp
import oploom_nn as nn
from oploom_compiler.steps import Launch, inner_schedules
from oploom_cpu._llvm import host


def planned(function, *args, donate=None):
    block, _ = ol.trace_block(lambda *args: ol.tree.flatten(function(*args))[0], list(map(ol.Spec.of, args)))
    return oploom_compiler.schedule(block, ol.get_device("cpu").target(host()), donate)


def elements(schedule):
    """That its loops go through, in a run."""
    total = 0
    for step in schedule.steps:
        total += (
            math.prod(getattr(getattr(step.kernel, "kernel", None), "sizes", [0])) if isinstance(step, Launch) else 0
        )
        total += sum(map(elements, inner_schedules(step))) * getattr(step, "length", getattr(step, "count", 1))
    return total


def rows(costs):
    def step(table, i):
        return xp.at(table)[i].set(xp.maximum(table[i - 1], costs[i])), None

    return xp.sum(xp.scan(step, xp.zeros_like(costs), xp.arange(1, costs.shape[0]))[0] ** 2)


def cells(costs):
    def row(table, given):
        i, line = given

        def cell(table, j):
            return xp.at(table)[i, j].set(xp.minimum(table[i - 1, j], table[i, j - 1]) + line[j]), None

        return xp.scan(cell, table, xp.arange(1, costs.shape[1]))[0], None

    return xp.scan(row, xp.zeros_like(costs), (xp.arange(1, costs.shape[0]), costs[1:]))[0][-1, -1]


def some_rows(costs):
    def step(table, i):
        return xp.cond(costs[i, 0] > 3, lambda: xp.at(table)[i].set(table[i - 1] + costs[i]), lambda: table), None

    return xp.scan(step, xp.zeros_like(costs), xp.arange(1, costs.shape[0]))[0]


def unrolled(costs):
    return sum(xp.sum(costs[t] ** 2) for t in range(costs.shape[0]))


@pytest.mark.parametrize("function", [rows, ol.grad(rows), cells, ol.grad(cells), some_rows, ol.grad(unrolled)])
def test_work_grows_with_the_table_and_no_faster(function, agree):
    short, long = (np.random.default_rng(0).integers(9, size=(n, 16)).astype(float) for n in (16, 128))
    agree(function, short)
    assert elements(planned(function, long)) < 10 * elements(planned(function, short))


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_changes_only_what_nothing_else_reads(flag, agree):
    def swapped(flag, a, b):
        a, b = a + 1, b * 2
        c, d, e = xp.cond(flag, lambda: (xp.at(a)[0].set(b[1]), b, a), lambda: (b, xp.at(a)[1].add(a[0]), a[::-1]))
        return c, d, e, a

    agree(swapped, np.array(flag), np.arange(3.0), np.arange(4.0, 7))


def decode(keys, values, t, new):
    keys = xp.at(keys)[:, t].set(new)
    values = xp.at(values)[:, :, t].set(new + keys[:, 0])
    return keys, values, values[:, :, 1]


def caches():
    return np.zeros((2, 4096, 8)), np.zeros((2, 8, 3000))


def test_a_donated_cache_is_not_copied(agree):
    args = *caches(), np.array(1), np.ones((2, 8))
    agree(decode, *args, donate=(0, 1))
    assert elements(planned(decode, *args, donate={0: 0, 1: 1})) < 1000


def test_a_bad_index_for_the_second_cache_leaves_the_first_as_it_was():
    keys, values = caches()
    with pytest.raises(ol.OploomError, match="3500 is out of range"):
        ol.jit(decode, "cpu", donate=(0, 1))(keys, values, np.array(3500), np.ones((2, 8)))
    assert not keys.any()


def test_an_array_that_is_read_afterwards_is_not_changed(agree):
    def swap(x, i):
        y = xp.at(x * 2)[i].set(x[0])
        z = xp.at(y)[0].add(y[::-1][0])
        return xp.at(x)[1:].set(x[:-1]), y + z, xp.at(z)[i].set(7.0) - z

    agree(swap, np.arange(40.0).reshape(8, 5), np.array(3), donate=(0,))


def test_an_embedding_does_not_keep_every_gradient_alive():
    def step(ids, *state):
        def loss(weights):
            x = weights[0][ids]
            for weight in weights[1:]:
                x = xp.tanh(x @ weight)
            return nn.cross_entropy(x, ids)

        return [w - 0.1 * g / (1 + g * g) for w, g in zip(state, ol.grad(loss)(list(state)), strict=True)]

    weights = [np.empty((512, 512), np.float32)] * 25
    schedule = planned(step, np.zeros(8, int), *weights, donate={i: i + 1 for i in range(25)})
    assert schedule.arena_bytes < 4 * weights[0].nbytes
