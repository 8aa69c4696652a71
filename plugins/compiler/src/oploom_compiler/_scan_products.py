"""Moving products out of a scan, where one large product does the work of a small one in every step.

Those that read only the step's inputs go ahead of the loop. Those that the carried state does not need, such as the
gradients of the weights, go after it, and the loop stacks their operands instead.
"""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import oploom as ol

_MOST_STACKED_BYTES = 256 << 20
_DEEP_ENOUGH = 256  # A product with this many terms in a sum is efficient where it is.
_SUMS = ("math.add", "core.accumulate")


def with_products_moved(outer: ol.BlockDesc, op: ol.OpDesc) -> list[str]:
    """Add the scan and the work around it to `outer`, and return what stands for the scan's outputs."""
    scan = _Scan(outer, op)
    if scan.length > 1:
        scan.move_ahead()
        scan.move_after()
    return scan.finish()


class _Scan:
    def __init__(self, outer: ol.BlockDesc, op: ol.OpDesc) -> None:
        self._outer, self._op, self.length = outer, op, op.attrs["length"]
        body = self._body = op.attrs["body"].prune()
        args = iter(body.args)
        self._init, self._xs, self._captured = (
            {next(args): name for name in op.inputs[slot]} for slot in ("init", "xs", "captured")
        )
        self._next = dict(zip(self._init, body.results, strict=False))
        self._ys = body.results[len(self._init) :]
        self._makers = {name: item for item in body.ops for name in item.output_vars}
        self._summed: dict[str, list[str]] = {}  # for a carry that is only added to, the terms of each step
        self._late: dict[str, None] = {}  # the ys that are computed after the loop
        self._deferred: set[str] = set()  # products and sums, of which the loop stacks only the operands
        self._stacked: dict[str, str] = dict(self._xs)  # the outer variable that has all the steps' values
        self._fixed: dict[str, str] = dict(self._captured)

    def move_ahead(self) -> None:
        known = set(self._xs)
        for item in self._body.ops:
            name = item.output_vars[0]
            if self._is_fixed(item):
                self._fixed[name] = self._add(item.renamed(self._fixed).replace(outputs={}))
            elif _is_view(item) and item.input_vars[0] in known:
                known.add(name)
            elif self._varying_factor(item) in known and self._fits(name):
                self._xs[name] = self._all_steps(name)
                known.add(name)
        self._body.ops = [item for item in self._body.ops if item.output_vars[0] not in self._xs]

    def move_after(self) -> None:
        readers = Counter([*self._body.results, *(name for item in self._body.ops for name in item.input_vars)])
        totals = {}
        for carry, result in self._next.items():
            terms = self._terms(result, readers)
            if readers[carry] == 1 and carry in terms:
                totals[carry] = [self._source(term) for term in terms if term != carry], terms
        products = {term for sources, _ in totals.values() for term in sources if self._is_shallow_product(term)}
        kept = {*self._xs, *self._ys, *(self._source(n) for term in products for n in self._makers[term].input_vars)}
        for carry, (sources, terms) in totals.items():
            deferred = {term for term in sources if term in products or self._sums(term, kept)}
            if all(term in deferred or term in kept for term in sources):
                self._summed[carry] = [term for term in terms if term != carry]
                self._deferred |= deferred
        for name in self._ys:
            maker = self._makers.get(self._source(name))
            factor = maker and self._varying_factor(maker)
            if factor and self._source(factor) in kept and readers[name] == 1:
                self._late[name] = None

    def finish(self) -> list[str]:
        carries = [carry for carry in self._init if carry not in self._summed]
        terms = [self._source(term) for terms in self._summed.values() for term in terms]
        wanted = dict.fromkeys(name for name in self._ys if name not in self._late)
        wanted |= dict.fromkeys(term for term in terms if term not in self._deferred)
        for name in [*map(self._source, self._late), *(term for term in terms if term in self._deferred)]:
            if name not in wanted:
                wanted |= dict.fromkeys(map(self._source, self._makers[name].input_vars))
        ys = [name for name in wanted if name not in self._stacked and name not in self._fixed]
        ys += [name for name in dict.fromkeys(self._ys) if name in self._fixed]

        body = self._body
        body.args = [*carries, *self._xs, *self._captured]
        body = body.prune([*(self._next[carry] for carry in carries), *ys])
        inputs = {
            "init": [self._init[c] for c in carries],
            "xs": self._xs.values(),
            "captured": self._captured.values(),
        }
        outputs = self._outer.append(self._op.replace(inputs=inputs, attrs={**self._op.attrs, "body": body})).outputs
        self._stacked.update(zip(ys, outputs["ys"], strict=True))
        last = dict(zip(carries, outputs["carries"], strict=True))
        for carry, added in self._summed.items():
            last[carry] = self._add(self._new("core.accumulate", [self._init[carry], *map(self._total, added)]))
        return [*(last[carry] for carry in self._init), *map(self._all_steps, self._ys)]

    def _is_fixed(self, item: ol.OpDesc) -> bool:
        return (_is_view(item) or item.type == "core.constant") and all(n in self._fixed for n in item.input_vars)

    def _varying_factor(self, item: ol.OpDesc) -> str | None:
        """Of a product whose other factor is the same at every step."""
        varying = [name for name in item.input_vars if name not in self._fixed]
        return varying[0] if item.type == "math.contract" and len(varying) == 1 and self._is_float(varying[0]) else None

    def _is_float(self, name: str) -> bool:
        """float16 is left out, because its sums are rounded at each step."""
        return self._body.spec(name).dtype in ("float32", "float64")

    def _fits(self, name: str) -> bool:
        spec = self._body.spec(name)
        return bool(self.length * math.prod(map(int, spec.shape)) * spec.dtype.itemsize <= _MOST_STACKED_BYTES)

    def _source(self, name: str) -> str:
        """The value that `name` is a view of."""
        while name in self._makers and name not in self._xs and _is_view(self._makers[name]):
            name = self._makers[name].input_vars[0]
        return name

    def _terms(self, total: str, readers: Counter[str]) -> list[str]:
        """What is added up to give `total`, through partial sums that nothing else reads."""
        terms, pending, spec = [], [total], self._body.spec(total)
        while pending:
            maker = self._makers.get(name := pending.pop())
            partial = maker is not None and maker.type in _SUMS and readers[name] == 1 and self._is_float(name)
            if maker and partial and all(self._body.spec(part) == spec for part in maker.input_vars):
                pending += reversed(maker.input_vars)
            else:
                terms.append(name)
        return terms

    def _is_shallow_product(self, name: str) -> bool:
        maker = self._makers.get(name)
        if maker is None or maker.type != "math.contract" or name in self._xs:
            return False
        if any(factor in self._fixed or not self._fits(factor) for factor in maker.input_vars):
            return False
        left, _, out = _labels(maker)
        sizes = zip(left, self._body.spec(maker.input_vars[0]).shape, strict=True)
        return math.prod(int(size) for label, size in sizes if label not in out) < _DEEP_ENOUGH

    def _sums(self, name: str, kept: set[str]) -> bool:
        maker = self._makers.get(name)
        if maker is None or maker.type != "math.reduce" or maker.attrs["function"] != "sum":
            return False
        source = self._source(maker.input_vars[0])
        return source in kept and source not in self._fixed

    def _all_steps(self, name: str) -> str:
        """The outer variable that stacks a value: a view or a product of what is stacked already."""
        base, views = self._views_to(name)
        if base not in self._stacked:
            self._stacked[base] = self._product(self._makers[base], summed=False)
        for view in views:
            self._stacked[view.output_vars[0]] = self._viewed(view, self._stacked[view.input_vars[0]], stacked=True)
        return self._stacked[name]

    def _views_to(self, name: str) -> tuple[str, list[ol.OpDesc]]:
        """The nearest value that is stacked or is no view, and the views that lead from it to `name`."""
        views = []
        while name not in self._stacked and _is_view(self._makers[name]):
            views.append(self._makers[name])
            name = views[-1].input_vars[0]
        return name, views[::-1]

    def _total(self, name: str) -> str:
        """The outer variable that sums a value over the steps."""
        base, views = self._views_to(name)
        total = self._total_of_base(base)
        for view in views:
            total = self._viewed(view, total, stacked=False)
        return total

    def _total_of_base(self, name: str) -> str:
        maker = None if name in self._stacked else self._makers[name]
        if maker is not None and maker.type == "math.contract":
            return self._product(maker, summed=True)
        axes = (0, *(axis + 1 for axis in maker.attrs["axes"])) if maker else (0,)
        stacked = self._all_steps(maker.input_vars[0] if maker else name)
        return self._add(self._new("math.reduce", [stacked], function="sum", axes=axes))

    def _product(self, maker: ol.OpDesc, *, summed: bool) -> str:
        *terms, out = _labels(maker)
        step = next(label for label in string.ascii_letters if label not in maker.attrs["subscripts"])
        terms = [
            term if name in self._fixed else step + term for term, name in zip(terms, maker.input_vars, strict=True)
        ]
        factors = [self._fixed.get(name) or self._all_steps(name) for name in maker.input_vars]
        subscripts = f"{','.join(terms)}->{'' if summed else step}{out}"
        return self._add(self._new("math.contract", factors, maker.origin, subscripts=subscripts))

    def _viewed(self, view: ol.OpDesc, name: str, *, stacked: bool) -> str:
        attrs = dict(view.attrs)
        if stacked and view.type == "math.reshape":
            attrs["shape"] = (self.length, *attrs["shape"])
        elif stacked:
            attrs["axes"] = (0, *(axis + 1 for axis in attrs["axes"]))
        return self._add(self._new(view.type, [name], view.origin, **attrs))

    def _new(self, op_type: str, inputs: Sequence[str], origin: str = "", **attrs: Any) -> ol.OpDesc:
        slots = [slot.name for slot in ol.op(op_type).inputs]
        held = {slots[0]: inputs} if len(slots) == 1 else dict(zip(slots, inputs, strict=True))
        return ol.OpDesc(op_type, held, {}, attrs, origin=origin or self._op.origin)

    def _add(self, op: ol.OpDesc) -> str:
        return self._outer.append(op).output_vars[0]


def _is_view(op: ol.OpDesc) -> bool:
    return op.type in ("math.reshape", "math.permute_dims")


def _labels(op: ol.OpDesc) -> list[str]:
    return list(op.attrs["subscripts"].replace("->", ",").split(","))
