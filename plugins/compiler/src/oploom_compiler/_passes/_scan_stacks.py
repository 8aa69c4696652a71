"""Computing a value of a scan's body outside the loop: stacked over all the steps, or summed over them."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

import oploom as ol

from .._base import split_subscripts

MOST_AXES = 25
"""Up to this, a value has room for the axis of the steps, and a product of two has a letter left for it."""


def is_view(op: ol.OpDesc) -> bool:
    return op.type in ("math.reshape", "math.permute_dims")


class Stacks:
    """Adds ops to `outer`. Each method takes names from the body, and gives a name in `outer`.

    A value must be in `stacked`, or be made from those and the `fixed` ones by views, products and sums.
    """

    def __init__(self, outer: ol.BlockDesc, scan: ol.OpDesc, makers: Mapping[str, ol.OpDesc]) -> None:
        self._outer, self._scan, self._makers = outer, scan, makers
        self.stacked: dict[str, str] = {}
        """For a value that differs between steps, the outer variable that has them all."""
        self.fixed: dict[str, str] = {}
        """For a value that is the same at every step, the outer variable that equals it."""

    def fix(self, op: ol.OpDesc) -> None:
        """Repeat an op whose inputs are all fixed."""
        self.fixed[op.output_vars[0]] = self._outer.append(op.renamed(self.fixed).replace(outputs={})).output_vars[0]

    def all_steps(self, name: str) -> str:
        base, views = self._views_to(name)
        if base not in self.stacked:
            self.stacked[base] = self._product(self._makers[base], summed=False)
        for view in views:
            self.stacked[view.output_vars[0]] = self._viewed(view, self.stacked[view.input_vars[0]], stacked=True)
        return self.stacked[name]

    def total(self, start: str, terms: Sequence[str]) -> str:
        """The outer variable `start`, plus each of `terms` at every step."""
        return self._add("core.accumulate", [start, *map(self._sum, terms)])

    def _views_to(self, name: str) -> tuple[str, list[ol.OpDesc]]:
        """The nearest value that is stacked or is no view, and the views that lead from it to `name`."""
        views = []
        while name not in self.stacked and is_view(self._makers[name]):
            views.append(self._makers[name])
            name = views[-1].input_vars[0]
        return name, views[::-1]

    def _sum(self, name: str) -> str:
        base, views = self._views_to(name)
        if base in self.stacked:
            total = self._add("math.reduce", [self.stacked[base]], function="sum", axes=(0,))
        elif (maker := self._makers[base]).type == "math.contract":
            total = self._product(maker, summed=True)
        else:
            stack = self.all_steps(maker.input_vars[0])
            total = self._add("math.reduce", [stack], function="sum", axes=_behind_steps(maker.attrs["axes"]))
        for view in views:
            total = self._viewed(view, total, stacked=False)
        return total

    def _product(self, maker: ol.OpDesc, *, summed: bool) -> str:
        *terms, out = split_subscripts(maker.attrs["subscripts"])
        step = next(label for label in string.ascii_letters if label not in maker.attrs["subscripts"])
        names = maker.input_vars
        terms = [term if name in self.fixed else step + term for term, name in zip(terms, names, strict=True)]
        factors = [self.fixed.get(name) or self.all_steps(name) for name in names]
        subscripts = f"{','.join(terms)}->{'' if summed else step}{out}"
        return self._add("math.contract", factors, maker.origin, subscripts=subscripts)

    def _viewed(self, view: ol.OpDesc, outer_name: str, *, stacked: bool) -> str:
        attrs = dict(view.attrs)
        if stacked and view.type == "math.reshape":
            attrs["shape"] = (self._scan.attrs["length"], *attrs["shape"])
        elif stacked:
            attrs["axes"] = _behind_steps(attrs["axes"])
        return self._add(view.type, [outer_name], view.origin, **attrs)

    def _add(self, op_type: str, inputs: Sequence[str], origin: str = "", **attrs: Any) -> str:
        slots = [slot.name for slot in ol.op(op_type).inputs]
        held = {slots[0]: inputs} if len(slots) == 1 else dict(zip(slots, inputs, strict=True))
        op = ol.OpDesc(op_type, held, {}, attrs, origin=origin or self._scan.origin)
        return self._outer.append(op).output_vars[0]


def _behind_steps(axes: Sequence[int]) -> tuple[int, ...]:
    """The axis of the steps, and then these axes of one step."""
    return (0, *(axis + 1 for axis in axes))
