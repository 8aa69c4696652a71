"""Ops as their authors and callers see them: the decorators, `Op`, and the core's own ops."""

from ._core_ops import identity, zeros_like
from ._op import AnyOp, op
from ._samples import Sample, samples_of
