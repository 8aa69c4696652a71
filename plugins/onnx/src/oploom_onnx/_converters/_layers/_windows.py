"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from typing import Any

import oploom as ol
import oploom_math as xp
from oploom import dims
from oploom.dims import Dim

from .._common import Node, choice


class Window:
    def __init__(self, node: Node, sizes: Sequence[Dim]) -> None:
        self.sizes, rank = tuple(map(int, sizes)), len(sizes)
        self.strides: tuple[int, ...] = tuple(node.attrs.get("strides") or [1] * rank)
        self.dilations: tuple[int, ...] = tuple(node.attrs.get("dilations") or [1] * rank)
        pads = node.attrs.get("pads") or [0] * 2 * rank
        if (len(self.strides), len(self.dilations), len(pads)) != (rank, rank, 2 * rank):
            raise ValueError(f"strides, dilations and pads must be for {rank} axes")
        self.auto_pad = choice(node, "auto_pad", ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"), "NOTSET")
        self.pads = [(0, 0)] * rank if self.auto_pad == "VALID" else list(zip(pads[:rank], pads[rank:], strict=True))
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations, strict=True)]
        self.is_same = self.auto_pad.startswith("SAME")
        self._ceil_mode = bool(node.attrs.get("ceil_mode")) and self.auto_pad != "VALID"

    def counts(self, lengths: Sequence[Dim]) -> list[Dim]:
        """How many windows each axis has."""
        counts = []
        for n, span, stride, (before, after) in zip(lengths, self.spans, self.strides, self.pads, strict=True):
            if self.is_same:
                counts.append((n + stride - 1) // stride)
            else:  # A last, partial window counts only if it starts before the trailing padding.
                beyond = min(after - span + stride - 1, -1) if self._ceil_mode else after - span
                counts.append((n + before + max(beyond, after - span)) // stride + 1)
        return counts

    def halves(self, total: Dim) -> tuple[Dim, Dim]:
        less, more = total // 2, total - total // 2
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def padding(self, lengths: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
        if not self.is_same:
            return list(self.pads)
        return [self.halves(dims.maximum(reach - n, 0)) for n, reach in zip(lengths, self._reach(lengths), strict=True)]

    def overhang(self, lengths: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
        """What `ceil_mode` adds to the padding."""
        geometry = zip(lengths, self._reach(lengths), self.pads, strict=True)
        partial = self._ceil_mode and not self.is_same
        return [(0, dims.maximum(reach - n - sum(pads), 0) if partial else 0) for n, reach, pads in geometry]

    def _reach(self, lengths: Sequence[Dim]) -> list[Dim]:
        geometry = zip(self.counts(lengths), self.strides, self.spans, strict=True)
        return [(count - 1) * stride + span for count, stride, span in geometry]

    def padded(self, x: ol.Var, fill: Any = 0, beyond: Any = None) -> ol.Var:
        lengths = x.shape[2:]
        x = xp.pad(x, [(0, 0), (0, 0), *self.padding(lengths)], constant_values=fill)
        return xp.pad(x, [(0, 0), (0, 0), *self.overhang(lengths)], constant_values=fill if beyond is None else beyond)

    def fitted(self, out: ol.Var, x: ol.Var) -> ol.Var:
        """The result, with its symbolic sizes in their simplest form."""
        return xp.reshape(out, (*out.shape[:2], *self.counts(x.shape[2:]), *out.shape[x.ndim :]))

    def views(self, x: ol.Var, fill: Any = 0, beyond: Any = None) -> ol.Var:
        """Each window's elements, along a new last axis."""
        axes = tuple(range(2, x.ndim))
        padded = self.padded(x, fill, beyond)
        views = xp.windows(padded, axes=axes, sizes=self.sizes, steps=self.strides, dilations=self.dilations)
        return self.fitted(xp.reshape(views, (*views.shape[: x.ndim], dims.size(self.sizes))), x)
