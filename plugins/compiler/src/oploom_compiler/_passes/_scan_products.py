"""Moving products out of a scan, where one large product does the work of a small one in every step.

Those that read only the step's inputs go ahead of the loop. Those that the carried state does not need, such as the
gradients of the weights, go after it, and the loop stacks their operands instead.

This file decides what moves, and `_scan_stacks` writes the ops outside the loop.
"""

import math
from collections import Counter

import oploom as ol
from oploom.dtypes import is_float, is_narrow
from oploom.internal import makers

from .._base import split_subscripts
from ._scan_stacks import MOST_AXES, Stacks, is_view

_MOST_STACKED_BYTES = 256 << 20
_DEEP_ENOUGH = 256  # A product with this many terms in a sum is efficient where it is.
_SUMS = ("math.add", "core.accumulate")


def with_products_moved(outer: ol.BlockDesc, op: ol.OpDesc) -> list[str]:
    """Add the scan and the work around it to `outer`, and return what stands for the scan's outputs."""
    scan = _Scan(outer, op)
    if op.attrs["length"] > 1 and all(var.spec.ndim <= MOST_AXES for var in op.attrs["body"].vars.values()):
        scan.move_ahead()
        scan.move_after()
    return scan.finish()


class _Scan:
    """Names are the body's. `_init`, `_xs` and `_captured` take each of its arguments to the scan's input."""

    def __init__(self, outer: ol.BlockDesc, op: ol.OpDesc) -> None:
        self._outer, self._op = outer, op
        body = self._body = op.attrs["body"].prune()
        args = iter(body.args)
        self._init, self._xs, self._captured = (
            {next(args): name for name in op.inputs[slot]} for slot in ("init", "xs", "captured")
        )
        self._next = dict(zip(self._init, body.results, strict=False))
        self._ys = body.results[len(self._init) :]
        self._makers = makers(body)
        self._summed: dict[str, list[str]] = {}  # for a carry that is only added to, the terms of each step
        self._late: dict[str, None] = {}  # the ys that are computed after the loop
        self._deferred: set[str] = set()  # products and sums, of which the loop stacks only the operands
        self._stacks = Stacks(outer, op, self._makers)
        self._stacks.stacked.update(self._xs)
        self._stacks.fixed.update(self._captured)

    def move_ahead(self) -> None:
        """A product of one of the xs and a fixed value becomes one more of the xs."""
        known = set(self._xs)
        for item in self._body.ops:
            name = item.output_vars[0]
            if self._is_fixed(item):
                self._stacks.fix(item)
            elif is_view(item) and item.input_vars[0] in known:
                known.add(name)
            elif self._varying_factor(item) in known and self._fits(name):
                self._xs[name] = self._stacks.all_steps(name)
                known.add(name)
        self._body.ops = [item for item in self._body.ops if item.output_vars[0] not in self._xs]

    def move_after(self) -> None:
        """Only what needs nothing stacked but the xs, the ys and the factors of shallow products."""
        readers = Counter([*self._body.results, *(name for item in self._body.ops for name in item.input_vars)])
        totals = self._totals(readers)
        sources = {carry: list(map(self._source, terms)) for carry, terms in totals.items()}
        products = {name for names in sources.values() for name in names if self._is_shallow_product(name)}
        at_hand = {*self._xs, *self._ys, *(factor for name in products for factor in self._operands(name))}
        for carry, names in sources.items():
            deferred = {name for name in names if name in products or self._is_sum_of(name, at_hand)}
            if all(name in deferred or name in at_hand for name in names):
                self._summed[carry] = totals[carry]
                self._deferred |= deferred
        for name in self._ys:
            maker = self._makers.get(self._source(name))
            factor = maker and self._varying_factor(maker)
            if factor and self._source(factor) in at_hand and readers[name] == 1:
                self._late[name] = None

    def finish(self) -> list[str]:
        """Add what is left of the loop, and then the work after it."""
        carries, ys = [carry for carry in self._init if carry not in self._summed], self._to_stack()
        self._body.args = [*carries, *self._xs, *self._captured]
        body = self._body.prune([*(self._next[carry] for carry in carries), *ys])
        inputs = {
            "init": [self._init[carry] for carry in carries],
            "xs": self._xs.values(),
            "captured": self._captured.values(),
        }
        outputs = self._outer.append(self._op.replace(inputs=inputs, attrs={**self._op.attrs, "body": body})).outputs
        self._stacks.stacked.update(zip(ys, outputs["ys"], strict=True))
        last = dict(zip(carries, outputs["carries"], strict=True))
        last |= {carry: self._stacks.total(self._init[carry], terms) for carry, terms in self._summed.items()}
        return [*(last[carry] for carry in self._init), *map(self._stacks.all_steps, self._ys)]

    def _to_stack(self) -> list[str]:
        """The new loop's ys: the old ones that it still computes, and what the work after it reads."""
        terms = [self._source(term) for terms in self._summed.values() for term in terms]
        wanted = dict.fromkeys(name for name in self._ys if name not in self._late)
        wanted |= dict.fromkeys(term for term in terms if term not in self._deferred)
        for name in [*map(self._source, self._late), *(term for term in terms if term in self._deferred)]:
            if name not in wanted:
                wanted |= dict.fromkeys(self._operands(name))
        varying = [name for name in wanted if name not in self._stacks.stacked and name not in self._stacks.fixed]
        return varying + [name for name in dict.fromkeys(self._ys) if name in self._stacks.fixed]

    def _totals(self, readers: Counter[str]) -> dict[str, list[str]]:
        """For each carry that a step only adds to, what it adds."""
        totals = {}
        for carry, result in self._next.items():
            if readers[carry] == 1 and carry in (terms := self._terms(result, readers)):
                totals[carry] = [term for term in terms if term != carry]
        return totals

    def _operands(self, name: str) -> list[str]:
        return list(map(self._source, self._makers[name].input_vars))

    def _is_fixed(self, item: ol.OpDesc) -> bool:
        free = is_view(item) or item.type == "core.constant"
        return free and all(name in self._stacks.fixed for name in item.input_vars)

    def _varying_factor(self, item: ol.OpDesc) -> str | None:
        """Of a product whose other factor is the same at every step."""
        varying = [name for name in item.input_vars if name not in self._stacks.fixed]
        return varying[0] if item.type == "math.contract" and len(varying) == 1 and self._is_float(varying[0]) else None

    def _is_float(self, name: str) -> bool:
        """float16 is left out, because its sums are rounded at each step."""
        return is_float(spec := self._body.spec(name)) and not is_narrow(spec)

    def _fits(self, name: str) -> bool:
        spec, length = self._body.spec(name), self._op.attrs["length"]
        return bool(length * math.prod(spec.shape) * spec.dtype.itemsize <= _MOST_STACKED_BYTES)

    def _source(self, name: str) -> str:
        """The value that `name` is a view of."""
        while name in self._makers and name not in self._xs and is_view(self._makers[name]):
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
        if any(factor in self._stacks.fixed or not self._fits(factor) for factor in maker.input_vars):
            return False
        left, _, out = split_subscripts(maker.attrs["subscripts"])
        sizes = zip(left, self._body.spec(maker.input_vars[0]).shape, strict=True)
        return bool(math.prod(size for label, size in sizes if label not in out) < _DEEP_ENOUGH)

    def _is_sum_of(self, name: str, at_hand: set[str]) -> bool:
        maker = self._makers.get(name)
        if maker is None or maker.type != "math.reduce" or maker.attrs["function"] != "sum":
            return False
        (source,) = self._operands(name)
        return source in at_hand and source not in self._stacks.fixed
