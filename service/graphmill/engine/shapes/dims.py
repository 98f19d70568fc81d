"""Sizes as integer polynomials over symbols. Dims that compare equal are equal in every run; others may be too."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from itertools import count

_MAX_TERMS, _MAX_DEGREE, _MAX_MEMBERS = 32, 8, 8


class Symbol:
    """An integer that is not known. There is one symbol for each key, so equal expressions share theirs."""

    __slots__ = ("key", "low", "serial")

    def __init__(self, key: tuple[Hashable, ...], low: int | None) -> None:
        self.key = key
        self.low = low
        self.serial = next(_serials)

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial


_serials = count()
_symbols: ContextVar[dict[Hashable, Symbol]] = ContextVar("symbols")
Monomial = tuple[Symbol, ...]
Terms = dict[Monomial, int]


class Poly:
    """A polynomial that is not a constant. Arithmetic gives a plain int whenever the symbols cancel."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _abridged(from_terms(terms))

    def __mul__(self, other: Dim) -> Dim:
        terms: Terms = {}
        for left, first in self.terms.items():
            for right, second in terms_of(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + first * second
        if len(terms) > _MAX_TERMS or max(map(len, terms), default=0) > _MAX_DEGREE:
            return symbol(("product", self, other), None)
        return from_terms(terms)

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        def spell(item: Symbol) -> str:
            return str(item.key[1]) if item.key[0] == "input" else f"{item.key[0]}{item.serial}"

        return " + ".join(
            "*".join([str(factor)] * (factor != 1 or not monomial) + [spell(item) for item in monomial])
            for monomial, factor in self.terms.items()
        )


Dim = int | Poly


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Poly) else {(): dim}


def from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Poly(terms) if any(terms) else terms.get((), 0)


def symbol(key: tuple[Hashable, ...], low: int | None = 0) -> Poly:
    """The unknown that `key` stands for. Its first item says what kind it is."""
    table = _symbols.get(None)
    if table is None:
        _symbols.set(table := {})
    if key not in table:
        table[key] = Symbol(key, low)
    return Poly({(table[key],): 1})


def _abridged(dim: Dim) -> Dim:
    """One symbol for a long sum, so that a Concat of many parts does not cost their square."""
    if isinstance(dim, int) or len(dim.terms) <= _MAX_TERMS:
        return dim
    return symbol(("sum", dim), lower_bound(dim))


def forget_symbols() -> None:
    """Start afresh, so that what was learnt of one model, or at one size, is not believed of another."""
    _symbols.set({})


def learn_at_least(dim: Dim, bound: int) -> None:
    """Record that every run with `dim < bound` fails, as far as that bounds single symbols."""
    terms = {monomial: factor for monomial, factor in terms_of(dim).items() if monomial}
    if len(terms) != 1:
        return
    ((monomial, factor),) = terms.items()
    needed = -((terms_of(dim).get((), 0) - bound) // factor)
    if factor < 0 or (len(monomial) > 1 and (needed < 1 or any(_may_be_negative(item) for item in monomial))):
        return
    for item in monomial:
        low = needed if len(monomial) == 1 else 1
        item.low = low if item.low is None else max(item.low, low)


def _may_be_negative(item: Symbol) -> bool:
    return item.low is None or item.low < 0


def key_of(dim: Dim) -> tuple[Hashable, ...]:
    """The key of a dim that is one bare symbol, or else an empty one."""
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0].key
    return ()


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def lower_bound(dim: Dim, *, usually: bool = False) -> int | None:
    """With `usually`, a bound only for the runs in which no input is empty."""
    if isinstance(dim, int):
        return dim
    shifted: Terms = {}  # each symbol written as its bound plus something that is not negative
    for monomial, factor in dim.terms.items():
        expansion: Terms = {(): factor}
        for item in monomial:
            if (low := item.low) is None:
                return None
            if usually and item.key[0] == "input":
                low = max(low, 1)
            grown = {(*term, item): k for term, k in expansion.items()}
            for term, k in expansion.items():
                grown[term] = grown.get(term, 0) + k * low
            expansion = grown
        for term, k in expansion.items():
            shifted[term] = shifted.get(term, 0) + k
    return shifted.pop((), 0) if all(k >= 0 for term, k in shifted.items() if term) else None


def at_least(dim: Dim, bound: Dim, *, usually: bool = False) -> bool:
    """Whether `dim >= bound` is proved."""
    low = lower_bound(dim - bound, usually=usually)
    return low is not None and low >= 0


def exact_quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `dim` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    lead, lead_factor = _leading_term(divisor)
    quotient: Dim = 0
    for _ in range(_MAX_TERMS):
        if dim == 0:
            return quotient
        monomial, factor = _leading_term(dim)
        rest = list(monomial)
        for item in lead:
            if item not in rest:
                return None
            rest.remove(item)
        if factor % lead_factor:
            return None
        step = from_terms({tuple(rest): factor // lead_factor})
        quotient, dim = quotient + step, dim - step * divisor
    return None


def floor_divide(dim: Dim, divisor: int) -> Dim:
    """For a positive divisor."""
    if isinstance(dim, int):
        return dim // divisor
    terms = dim.terms
    whole = from_terms({term: k // divisor for term, k in terms.items() if not term or k % divisor == 0})
    rest = dim - whole * divisor
    if isinstance(rest, int):
        return whole
    low = lower_bound(rest)
    return whole + symbol(("floor", rest, divisor), None if low is None else low // divisor)


def minimum(first: Dim, second: Dim) -> Dim:
    if at_least(second, first):
        return first
    if at_least(first, second):
        return second
    return symbol(("min", frozenset((first, second))), _least_bound((first, second)))


def maximum(first: Dim, second: Dim) -> Dim:
    if at_least(first, second):
        return first
    if at_least(second, first):
        return second
    bounds = [low for dim in (first, second) if (low := lower_bound(dim)) is not None]
    return symbol(("max", frozenset((first, second))), max(bounds, default=None))


def broadcast(first: Dim, second: Dim) -> Dim:
    """The size of two broadcast dims. With two symbols it is neither of them, since either may be 1."""
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    if isinstance(first, int) or isinstance(second, int):
        return first if isinstance(first, int) else second
    members = {*_operands(first, "broadcast"), *_operands(second, "broadcast")}
    if len(members) > _MAX_MEMBERS:
        members = {first, second}
    members = {dim for dim in members if not _is_capped_member(dim, members)}
    if len(members) == 1:
        return members.pop()
    return symbol(("broadcast", frozenset(members)), max(_least_bound(members) or 0, 0))


def _operands(dim: Dim, kind: str) -> frozenset[Dim]:
    key = key_of(dim)
    return key[1] if key and key[0] == kind and isinstance(key[1], frozenset) else frozenset([dim])


def _is_capped_member(dim: Dim, members: set[Dim]) -> bool:
    """min(n, 512) broadcast with n is n: if they differ, n is above 512 and the run fails."""
    operands = _operands(dim, "min")
    return len(operands) == 2 and bool(operands & members) and any(isinstance(d, int) and d > 1 for d in operands)


def _least_bound(dims: Iterable[Dim]) -> int | None:
    bounds = [lower_bound(dim) for dim in dims]
    return None if None in bounds else min(bound or 0 for bound in bounds)


def _leading_term(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim).items(), key=lambda term: (len(term[0]), [item.serial for item in reversed(term[0])]))
