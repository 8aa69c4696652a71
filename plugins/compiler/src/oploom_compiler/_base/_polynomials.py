"""Polynomials with integer factors, over atoms that are known only by their numbers."""

from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
"""In one order, the leading term first, so that equal polynomials are equal tuples."""


def collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = (term for term in factors.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0][::-1]), reverse=True))


def constant(number: int) -> Terms:
    return (((), number),) if number else ()


def product(a: Terms, b: Terms) -> Terms:
    return collected((tuple(sorted(left + right)), x * y) for left, x in a for right, y in b)


def long_division(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """`q` and `r` with `a == q*b + r`. If `b` divides `a`, `r` is empty."""
    (divisor, scale), quotient, rest = b[0], [], []
    while a:
        (monomial, factor), left = a[0], list(a[0][0])
        for atom in divisor:
            if atom in left:
                left.remove(atom)
        if len(left) + len(divisor) == len(monomial) and (not factor % scale or (not monomial and factor // scale)):
            quotient.append((tuple(left), factor // scale))
            a = collected([*a, *product(((tuple(left), -(factor // scale)),), b)])
        else:
            rest.append(a[0])
            a = a[1:]
    return collected(quotient), tuple(rest)


def python_text(terms: Terms) -> str:
    """In which atom 3 is `a3`."""
    products = ([str(factor)] * (factor != 1 or not atoms) + [f"a{atom}" for atom in atoms] for atoms, factor in terms)
    return "+".join(map("*".join, products)) or "0"
