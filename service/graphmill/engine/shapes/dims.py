"""Dims as integer polynomials over symbols.

Dims that compare equal are equal in every run. Dims that compare unequal may still be equal in some runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from itertools import count
from math import prod

_MAX_TERMS, _MAX_DEGREE, _MAX_MEMBERS = 32, 8, 8


class Symbol:
    """An unknown integer, with a lower bound if one is proved. Equal keys give the same symbol."""

    __slots__ = ("dim", "key", "low", "serial")

    def __init__(self, key: tuple[Hashable, ...], low: int | None) -> None:
        self.key = key
        self.low = low
        self.serial = next(_serials)
        self.dim = Poly({(self,): 1})

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial


_serials = count()
_symbols: ContextVar[dict[Hashable, Symbol]] = ContextVar("symbols")
Monomial = tuple[Symbol, ...]
Terms = dict[Monomial, int]


class Poly:
    """An immutable polynomial that is not a constant. Arithmetic returns a plain int when the symbols cancel."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Poly):
            return self._plus_constant(other) if other else self
        terms = dict(self.terms)
        for monomial, factor in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _limit_terms(from_terms(terms))

    def _plus_constant(self, constant: int) -> Dim:
        terms = {**self.terms, (): self.terms.get((), 0) + constant}
        if not terms[()]:
            del terms[()]
        return _limit_terms(Poly(terms))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Poly):
            if other in (0, 1):
                return self if other else 0
            return Poly({monomial: factor * other for monomial, factor in self.terms.items()})
        terms: Terms = {}
        for left, first in self.terms.items():
            for right, second in other.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + first * second
        if len(terms) > _MAX_TERMS or max(map(len, terms), default=0) > _MAX_DEGREE:
            return symbol(("product", self, other), None)
        return from_terms(terms)

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if other is self else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        def label(item: Symbol) -> str:
            return str(item.key[1]) if item.key[0] == "input" else f"{item.key[0]}{item.serial}"

        return " + ".join(
            "*".join([str(factor)] * (factor != 1 or not monomial) + [label(item) for item in monomial])
            for monomial, factor in self.terms.items()
        )


Dim = int | Poly


def terms_of(dim: Dim) -> Terms:
    """Returns the coefficient of each monomial. The constant term has the empty monomial."""
    return dim.terms if isinstance(dim, Poly) else {(): dim}


def from_terms(terms: Terms) -> Dim:
    """Returns the dim with these terms. It is an int if no symbol has a coefficient other than 0."""
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Poly(terms) if any(terms) else terms.get((), 0)


def symbol(key: tuple[Hashable, ...], low: int | None = 0) -> Poly:
    """Returns the symbol for a key, whose first item names its kind. A new symbol gets the lower bound `low`."""
    table = _symbols.get(None)
    if table is None:
        _symbols.set(table := {})
    found = table.get(key)
    if found is None:
        found = table[key] = Symbol(key, low)
    return found.dim


def _limit_terms(dim: Dim) -> Dim:
    """Replaces a long sum with one symbol, so that a Concat of many inputs does not take quadratic time."""
    if isinstance(dim, int) or len(dim.terms) <= _MAX_TERMS:
        return dim
    return symbol(("sum", dim), lower_bound(dim))


def forget_symbols() -> None:
    """Discards all symbols, so that bounds proved for one model or input size are not applied to another."""
    _symbols.set({})


def learn_at_least(dim: Dim, bound: int) -> None:
    """Records that every run with `dim < bound` fails, if that gives a lower bound for a single symbol."""
    if not isinstance(dim, Poly):
        return
    terms = {monomial: factor for monomial, factor in dim.terms.items() if monomial}
    if len(terms) != 1:
        return
    ((monomial, factor),) = terms.items()
    needed = -((dim.terms.get((), 0) - bound) // factor)
    if factor < 0 or (len(monomial) > 1 and (needed < 1 or any(_may_be_negative(item) for item in monomial))):
        return
    for item in monomial:
        low = needed if len(monomial) == 1 else 1
        item.low = low if item.low is None else max(item.low, low)


def _may_be_negative(item: Symbol) -> bool:
    return item.low is None or item.low < 0


def key_of(dim: Dim) -> tuple[Hashable, ...]:
    """Returns the symbol's key if the dim is exactly one symbol, and otherwise an empty tuple."""
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0].key
    return ()


def product(dims: Iterable[Dim]) -> Dim:
    """Returns the product of the dims, which is 1 if there are none."""
    return prod(dims)


def lower_bound(dim: Dim, *, usually: bool = False) -> int | None:
    """Returns a proved lower bound, or None. With `usually`, it holds only for runs in which no input is empty."""
    if isinstance(dim, int):
        return dim
    # Each symbol is written as its bound plus a part that is not negative. If no coefficient is negative after
    # that, the constant term is a bound.
    constant, shifted = 0, Terms()
    for monomial, factor in dim.terms.items():
        lows = []
        for item in monomial:
            if item.low is None:
                return None
            lows.append(max(item.low, 1) if usually and item.key[0] == "input" else item.low)
        constant += factor * prod(lows)
        if len(monomial) == 1:
            shifted[monomial] = shifted.get(monomial, 0) + factor
        elif monomial:
            for term, coefficient in _shifted_product(monomial, lows).items():
                shifted[term] = shifted.get(term, 0) + factor * coefficient
    return constant if min(shifted.values()) >= 0 else None


def _shifted_product(monomial: Monomial, lows: list[int]) -> Terms:
    """Returns the terms of the product of each `symbol + low`, without the constant term."""
    terms: Terms = {(): 1}
    for item, low in zip(monomial, lows, strict=True):
        grown = {(*term, item): coefficient for term, coefficient in terms.items()}
        for term, coefficient in terms.items():
            grown[term] = grown.get(term, 0) + coefficient * low
        terms = grown
    del terms[()]
    return terms


def at_least(dim: Dim, bound: Dim, *, usually: bool = False) -> bool:
    """Returns whether `dim >= bound` is proved. See `lower_bound` for `usually`."""
    if not isinstance(bound, int):
        dim, bound = dim - bound, 0
    low = dim if isinstance(dim, int) else lower_bound(dim, usually=usually)
    return low is not None and low >= bound


def exact_quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """Returns the polynomial that gives `dim` when multiplied by `divisor`, or None if there is none."""
    if divisor == 0:
        return None
    if isinstance(dim, int) and isinstance(divisor, int):
        return None if dim % divisor else dim // divisor
    if dim == divisor:
        return 1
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
    """Returns `dim // divisor`. The divisor must be positive."""
    if isinstance(dim, int):
        return dim // divisor
    if divisor == 1:
        return dim
    terms = dim.terms
    whole = from_terms({term: k // divisor for term, k in terms.items() if not term or k % divisor == 0})
    rest = dim - whole * divisor
    if isinstance(rest, int):
        return whole
    low = lower_bound(rest)
    return whole + symbol(("floor", rest, divisor), None if low is None else low // divisor)


def count_steps(distance: Dim, step: int) -> Dim:
    """Returns how many steps of this length start within a distance, which may be negative."""
    return floor_divide(maximum(distance, 0) + step - 1, step)


def minimum(first: Dim, second: Dim) -> Dim:
    """Returns the smaller dim, or a symbol for it if the order of the two is not proved."""
    if at_least(second, first):
        return first
    if at_least(first, second):
        return second
    return symbol(("min", frozenset((first, second))), _least_bound((first, second)))


def maximum(first: Dim, second: Dim) -> Dim:
    """Returns the larger dim, or a symbol for it if the order of the two is not proved."""
    if at_least(first, second):
        return first
    if at_least(second, first):
        return second
    bounds = [low for dim in (first, second) if (low := lower_bound(dim)) is not None]
    return symbol(("max", frozenset((first, second))), max(bounds, default=None))


def broadcast(first: Dim, second: Dim) -> Dim:
    """Returns the size that two dims broadcast to. For two symbols it is a new symbol, since either may be 1."""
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
    """Returns the operands if the dim is a symbol of this kind, such as "min", and otherwise the dim itself."""
    key = key_of(dim)
    return key[1] if key and key[0] == kind and isinstance(key[1], frozenset) else frozenset([dim])


def _is_capped_member(dim: Dim, members: set[Dim]) -> bool:
    """Returns whether the dim is `min(n, cap)` for a member `n` and a constant cap above 1.

    Broadcasting such a dim with `n` gives `n`: if the two differ, `n` is above the cap and the run fails.
    """
    operands = _operands(dim, "min")
    return len(operands) == 2 and bool(operands & members) and any(isinstance(d, int) and d > 1 for d in operands)


def _least_bound(dims: Iterable[Dim]) -> int | None:
    """Returns the smallest of the dims' lower bounds, or None if a dim has no bound."""
    bounds = [lower_bound(dim) for dim in dims]
    return None if None in bounds else min(bound or 0 for bound in bounds)


def _leading_term(dim: Dim) -> tuple[Monomial, int]:
    """Returns the term of the highest degree. Among those, the newest symbols decide."""
    terms = terms_of(dim)
    if len(terms) == 1:
        return next(iter(terms.items()))
    return max(terms.items(), key=lambda term: (len(term[0]), [item.serial for item in reversed(term[0])]))
