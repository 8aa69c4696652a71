"""Loops and branches over a batch. They stay one loop or branch, which every example goes through."""

from collections.abc import Sequence
from typing import Any

import oploom as ol

from .._elementwise import astype, where
from .._shapes import moveaxis, reshape
from ._blocks import Vars


def varying_carries(batch: ol.Batch, body: ol.BlockDesc, init: Vars, others: Vars) -> list[bool]:
    """Those that differ between examples, after any number of steps."""
    varying, before = list(map(batch, init)), None
    while varying != before:
        reached = batch.reaches(body, [*varying, *map(batch, others)])
        before, varying = varying, [a or b for a, b in zip(varying, reached, strict=False)]
    return varying


def started(batch: ol.Batch, init: Vars, varying: Sequence[bool]) -> list[ol.Var]:
    return [batch.spread(x) if flag else x for x, flag in zip(init, varying, strict=True)]


def steps_first(x: ol.Var, is_batched: bool) -> ol.Var:
    return moveaxis(x, 0, 1) if is_batched else x


def anywhere(flags: ol.Var) -> Any:
    return ol.op("math.any")(flags)


def chosen(flags: ol.Var, a: ol.Var, b: ol.Var) -> ol.Var:
    """For each example."""
    return where(reshape(flags, (*flags.shape, *[1] * (a.ndim - 1))), a, b)


def with_stand_ins(active: ol.Var, xs: Vars, batched: Sequence[bool]) -> list[ol.Var]:
    """The examples that sit out get the values of one that does not, so that they cause no error and no NaN."""
    before_any = ol.op("math.cumulate")(astype(active, "int64"), function="sum", axis=0) == 0
    first = ol.op("math.sum")(before_any)
    return [
        chosen(active, x, ol.stop_gradient(ol.op("math.gather")(x, [first]))) if flag else x
        for x, flag in zip(xs, batched, strict=True)
    ]
