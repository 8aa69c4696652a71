"""Symbolic dimensions: integer polynomials over names, kept in a canonical form."""

from __future__ import annotations

import keyword
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._base import OploomError, check_size
from ._like_int import LikeInt

_Bounds: TypeAlias = tuple[float, float]


@dataclass(frozen=True, order=True)
class _Atom:
    """A name, or a function of two dimensions that polynomials cannot express."""

    text: str
    function: Callable[[Dim, Dim], Dim] | None = field(default=None, compare=False)
    args: tuple[Dim, ...] = field(default=(), compare=False)
    bounds: _Bounds = field(default=(0, math.inf), compare=False)
    depth: int = field(default=0, compare=False)
    value: int | None = field(default=None, compare=False)


_Terms: TypeAlias = dict[tuple[_Atom, ...], int]
_RESULTS_KEPT = 1024
_PRODUCTS_PER_TERM = 10  # Like terms merge, so a product may have far fewer than it takes to work out.


def _remembered(method: Callable[[Symbol, Dim], Dim]) -> Callable[[Any, Dim], Dim]:
    """A model's layers do the same arithmetic again and again."""
    known: dict[tuple[str, Any], Dim] = {}

    def recalled(self: Symbol, other: Any) -> Dim:
        key = self._text, other._text if type(other) is Symbol else int(other)
        if (result := known.get(key)) is None:
            if len(known) >= _RESULTS_KEPT:
                known.clear()
            result = known[key] = method(self, other)
        return result

    return recalled


class Symbol(LikeInt):
    """A dimension that is known only when a program runs, such as `batch` or `2*batch + 1`.

    It supports integer arithmetic. A comparison whose answer depends on its value raises, except while a plan is made.
    It is then answered, and the plan serves the sizes that give the same answer.
    """

    __slots__ = ("_names", "_terms", "_text", "_values")
    _terms: _Terms
    _text: str
    _names: set[str]
    _values: dict[str, int]

    def __init__(self, name: str) -> None:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise OploomError(f"a dimension's name must be an identifier such as 'batch', got {name!r}")
        self._terms, self._text, self._names = {(_Atom(name),): 1}, name, {name}

    @property
    def names(self) -> set[str]:
        """The named dimensions that this one depends on."""
        if not hasattr(self, "_names"):
            atoms = {atom for monomial in self._terms for atom in monomial}
            nested = (arg.names for atom in atoms for arg in atom.args if isinstance(arg, Symbol))
            self._names = {atom.text for atom in atoms if atom.function is None}.union(*nested)
        return set(self._names)

    def divisors(self) -> list[int]:
        """For each division by a number that it holds, that number times those inside it."""
        found = []
        for atom in {atom for monomial in self._terms for atom in monomial}:
            inner = [divisor for arg in atom.args if isinstance(arg, Symbol) for divisor in arg.divisors()]
            divides = atom.function is _floor_divide and isinstance(atom.args[1], int)
            found += [abs(int(atom.args[1])) * math.lcm(*inner)] if divides else inner
        return found

    def evaluate(self, values: Mapping[str, Any], larger: Any = max, smaller: Any = min) -> Any:
        """Its value, given one for each name. It checks nothing, and so is quicker than `substitute`."""
        result = 0
        for monomial, term in self._terms.items():
            for atom in monomial:
                if atom.function is None:
                    term = term * values[atom.text]
                    continue
                a, b = (x.evaluate(values, larger, smaller) if isinstance(x, Symbol) else x for x in atom.args)
                if atom.function is _floor_divide:
                    term = term * (a // b if b else 0)
                elif atom.function is broadcast:
                    term = term * (b if a == 1 else a)
                else:
                    term = term * (larger if atom.function is maximum else smaller)(a, b)
            result = result + term
        return result

    def substitute(self, values: Mapping[str, Dim]) -> Dim:
        """This dimension with the given names replaced."""
        if self._text.isidentifier():
            return total([values[self._text]]) if self._text in values else self

        def value(atom: _Atom) -> Dim:
            if atom.function is None:
                return values.get(atom.text, _from_terms({(atom,): 1}))
            a, b = (arg.substitute(values) if isinstance(arg, Symbol) else arg for arg in atom.args)
            try:
                return atom.function(a, b)
            except (ValueError, ZeroDivisionError):  # The op with this size objects, unless it never has to run.
                return maximum(a, b) if atom.function is broadcast else 0

        return total(factor * math.prod(map(value, monomial)) for monomial, factor in self._terms.items())

    def _traced_at(self) -> dict[str, int]:
        if not hasattr(self, "_values"):
            atoms = {atom for monomial in self._terms for atom in monomial}
            self._values = {atom.text: atom.value for atom in atoms if atom.value is not None}
            for arg in (arg for atom in atoms for arg in atom.args if isinstance(arg, Symbol)):
                self._values |= arg._traced_at()
        return self._values

    @_remembered
    def _plus(self, other: Dim) -> Dim:
        return total((self, other))

    @_remembered
    def _times(self, other: Dim) -> Dim:
        check_size(terms=len(self._terms) * len(_terms(other)) // _PRODUCTS_PER_TERM)
        terms: _Terms = {}
        for left, a in self._terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _from_terms(terms)

    @staticmethod
    def _divided(a: Dim, b: Dim) -> Dim:
        return _floor_divide(a, b)


Dim: TypeAlias = int | Symbol
_DATA_SIZE, _STAND_IN = "_found_", "_own_"


def data_size() -> Symbol:
    """A new symbol for a size that depends on the data. The first op that has it as an output axis settles it.

    Pass it to that op as an attribute, for its shape rule to return.
    """
    return Symbol(_DATA_SIZE + os.urandom(8).hex())  # unlike any in a program that is loaded later


def is_data_size(name: str) -> bool:
    return name.startswith(_DATA_SIZE)


def stand_in() -> Symbol:
    """A new symbol for use inside the blocks that one op owns. Making a plan leaves it for that op to replace."""
    return Symbol(_STAND_IN + os.urandom(8).hex())


def is_stand_in(name: str) -> bool:
    return name.startswith(_STAND_IN)


def traced_at(name: str, value: int) -> Symbol:
    """A symbol for one trace of a function, which may keep it. Outside that trace it stands for `value`."""
    symbol = Symbol(name)
    symbol._terms = {(_Atom(name, value=value),): 1}
    return symbol


def is_known(dim: Dim) -> bool:
    """Whether a dimension can be compared: it is a number, or a plan is being made. Checks on sizes ask this first."""
    return not isinstance(dim, Symbol) or dim._is_known()


def _terms(dim: Dim) -> _Terms:
    return dim._terms if isinstance(dim, Symbol) else {(): int(dim)}


def total(dims: Iterable[Dim]) -> Dim:
    terms: _Terms = {}
    for dim in dims:
        for monomial, factor in _terms(dim).items():
            terms[monomial] = terms.get(monomial, 0) + factor
    return _from_terms(terms)


def _from_terms(terms: _Terms) -> Dim:
    terms = {m: terms[m] for m in sorted(terms, key=lambda m: (not m, m)) if terms[m]}
    if not any(terms):
        return terms.get((), 0)
    # Each name in a product is a level, and so is each word of its factor.
    check_size(terms=len(terms), depth=max(len(m) + c.bit_length() // 64 for m, c in terms.items()))
    parts = ("*".join([str(c)] * (c != 1 or not m) + [atom.text for atom in m]) for m, c in terms.items())
    symbol = object.__new__(Symbol)
    symbol._terms, symbol._text = terms, " + ".join(parts).replace("+ -", "- ")
    check_size(characters=len(symbol._text))
    return symbol


def _bounds(dim: Dim) -> _Bounds:
    """Limits that hold whatever sizes the names stand for."""
    least: float = 0
    most: float = 0
    for monomial, factor in _terms(dim).items():
        ends: _Bounds = (factor, factor)
        for atom in monomial:
            products = [a * b if a and b else 0 for a in ends for b in atom.bounds]
            ends = min(products), max(products)
        least, most = least + ends[0], most + ends[1]
    return least, most


def _opaque(text: str, function: Callable[[Dim, Dim], Dim], a: Dim, b: Dim, bounds: _Bounds) -> Dim:
    depth = 1 + max((atom.depth for dim in (a, b) for monomial in _terms(dim) for atom in monomial), default=0)
    check_size(depth=depth)
    return _from_terms({(_Atom(text, function, (a, b), bounds, depth),): 1})


def _operands(dim: Dim, function: Callable[[Dim, Dim], Dim]) -> tuple[Dim, ...]:
    """`a` and `b` if the dimension is just `function(a, b)`, and otherwise nothing."""
    match list(_terms(dim).items()):
        case [((atom,), 1)] if atom.function is function:
            return atom.args
    return ()


def _long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Polynomials `q` and `r` with `a == q*b + r`."""

    def leading(terms: _Terms) -> tuple[_Atom, ...]:
        return max(terms, key=lambda monomial: (len(monomial), monomial[::-1]))

    divisor = leading(_terms(b))
    scale = _terms(b)[divisor]
    quotient: _Terms = {}
    rest: _Terms = {}
    while isinstance(a, Symbol) or a:
        check_size(terms=len(quotient) + len(rest))
        monomial = leading(_terms(a))
        factor, left = _terms(a)[monomial], Counter(monomial)
        left.subtract(divisor)
        if factor % scale or min(left.values(), default=0) < 0:
            rest[monomial] = factor
            a = a - _from_terms({monomial: factor})
        else:
            term = {tuple(left.elements()): factor // scale}
            quotient |= term
            a = a - _from_terms(term) * b
    return _from_terms(quotient), _from_terms(rest)


def _floor_divide(a: Dim, b: Dim) -> Dim:
    a, b = (dim if isinstance(dim, Symbol) else int(dim) for dim in (a, b))
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if same(b, 0):
        raise ZeroDivisionError(f"the dimension {a} is divided by 0")
    quotient, remainder = _long_division(a, b)
    if isinstance(remainder, int) and (remainder == 0 or isinstance(b, int)):
        return quotient + (remainder and remainder // b)
    if len(_terms(b)) > 1:
        quotient, remainder = 0, a
    least, most = _bounds(remainder)
    if isinstance(b, int) and b > 0:
        constant = _terms(remainder).get((), 0)
        match _operands(remainder - constant, _floor_divide):
            case (top, int(bottom)) if bottom > 0:  # one strided layer after another
                return quotient + (top + constant * bottom) // (bottom * b)
        least, most = (end // b if math.isfinite(end) else end for end in (least, most))
    else:
        least, most = (min(least, 0), max(most, 0)) if _bounds(b)[0] >= 0 else (-math.inf, math.inf)
    return quotient + _opaque(f"(({remainder}) // ({b}))", _floor_divide, remainder, b, (least, most))


def same(a: Dim | tuple[Dim, ...], b: Dim | tuple[Dim, ...]) -> bool:
    """Whether two dimensions, or two shapes, are certain to be equal."""
    if isinstance(a, Symbol) and type(b) is int and not b and is_known(a):  # An empty axis changes what ops do.
        return not a
    return repr(a) == repr(b)


def _commutative(name: str, function: Callable[[Dim, Dim], Dim], a: Dim, b: Dim, bounds: _Bounds) -> Dim:
    """For a function that is also associative and idempotent. Dropping repeats keeps a deep model's sizes short."""

    def members(dim: Dim) -> set[str]:
        return set().union(*map(members, parts)) if (parts := _operands(dim, function)) else {repr(dim)}

    a, b = sorted((a, b), key=repr)
    if members(a) >= members(b) or members(b) >= members(a):
        return a if members(a) >= members(b) else b
    return _opaque(f"{name}({a}, {b})", function, a, b, bounds)


def _at_least(a: Dim, b: Dim) -> bool:
    return _bounds(a - b)[0] >= 0


def _chosen(a: Dim, b: Dim, lead: Symbol) -> Dim | None:
    """While a plan is made, `a` if its lead is positive and `b` if that is negative. A tie goes to a number.

    None if that changes with a remainder, as padding may, since each outcome would need a plan of its own.
    """
    if not is_known(lead):
        return None
    period, ties_go_to_a = min(math.lcm(*lead.divisors()), 64), type(a) is int
    near, far = ([lead.evaluate(dict.fromkeys(lead.names, n)) for n in range(k, k + period)] for k in (0, period << 9))
    if period > 1 and near == far:
        if min(far) < 0 < max(far):
            return None
        ties_go_to_a = min(far) >= 0
    return a if (lead >= 0 if ties_go_to_a else lead > 0) else b


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger of two dimensions."""
    if isinstance(gap := a - b, int):
        return a if gap >= 0 else b
    if _at_least(a, b) or _at_least(b, a):
        return a if _at_least(a, b) else b
    if (chosen := _chosen(a, b, gap)) is not None:
        return chosen
    least, most = map(max, _bounds(a), _bounds(b))
    return _commutative("max", maximum, a, b, (least, most))


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller of two dimensions."""
    if isinstance(gap := a - b, int):
        return b if gap >= 0 else a
    if _at_least(a, b) or _at_least(b, a):
        return b if _at_least(a, b) else a
    if (chosen := _chosen(a, b, -gap)) is not None:
        return chosen
    least, most = map(min, _bounds(a), _bounds(b))
    return _commutative("min", minimum, a, b, (least, most))


def broadcast(a: Dim, b: Dim) -> Dim:
    if same(a, b) or same(b, 1):
        return a
    if same(a, 1):
        return b
    if is_known(a) and is_known(b):
        if a == b or b == 1 or a == 1:
            return b if a == 1 else a
        raise ValueError(f"sizes {a} and {b} do not broadcast")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for whole, part in ((a, b), (b, a)):  # as when a table of positions is cut to a sequence's length
        limits = [limit for limit in _operands(part, minimum) if not same(limit, whole)]
        if len(limits) == 1 and _at_least(limits[0], 1):
            return whole
    return _commutative("broadcast", broadcast, a, b, (0, math.inf))
