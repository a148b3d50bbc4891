"""Integer expressions in canonical form: polynomials over symbols, `//`, `%`, `min` and `max`.

A `Dim` is a plain `int` whenever it is constant. Equal keys mean equal expressions, so comparing and
hashing never simplify. Build quotients and extremes with `ferrule.shapes.simplify`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
#: A product of atoms (symbols and calls), sorted by key. The empty one stands for 1.
Monomial: TypeAlias = "tuple[Expr, ...]"
Interval = tuple[float, float]
Function = Literal["//", "%", "min", "max"]

_NO_SYMBOLS: frozenset[Symbol] = frozenset()


class Expr:
    __slots__ = ("interval", "key", "symbols")

    key: str
    #: Inclusive bounds on every value; they may be infinite.
    interval: Interval
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return str(self)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other)

    def __sub__(self, other: Dim) -> Dim:
        return _subtract(self, other) if isinstance(other, Expr) else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return _subtract(other, self)

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__


class Symbol(Expr):
    """An unknown: a size, a run-time integer, or (with an `extent`) a loop variable in `range(extent)`."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, low: float = 0, high: float = math.inf, extent: Dim | None = None) -> None:
        self.name = name
        self.extent = extent
        self.interval = (low, max(extent - 1, 0) if isinstance(extent, int) else high)
        self.key = f"{name!r}[{low},{high}]" if extent is None else f"{name!r}<({key_of(extent)})"
        self.symbols = frozenset((self,))

    def __reduce__(self) -> tuple[object, ...]:
        """By default its set of symbols would be rebuilt, and so hashed, before it has a key."""
        return Symbol, (self.name, *self.interval, self.extent)

    def __str__(self) -> str:
        return self.name


class Call(Expr):
    """A function that no rule could simplify away."""

    __slots__ = ("args", "function")

    def __init__(self, function: Function, args: tuple[Dim, ...], interval: Interval) -> None:
        self.function = function
        self.args = args
        self.interval = interval
        self.key = f"{function}({','.join(map(key_of, args))})"
        self.symbols = symbols_of(args)

    def __str__(self) -> str:
        if self.function in ("min", "max"):
            return f"{self.function}({', '.join(map(str, self.args))})"
        left, right = (f"({arg})" if isinstance(arg, Polynomial) else str(arg) for arg in self.args)
        return f"({left} {self.function} {right})"


class Polynomial(Expr):
    __slots__ = ("terms",)

    def __init__(self, coefficients: Mapping[Monomial, int]) -> None:
        named = sorted(("*".join(map(_key, m)), m, c) for m, c in coefficients.items())
        self.terms = {monomial: c for _, monomial, c in named}
        self.key = "+".join(f"{c}*{name}" for name, _, c in named)
        self.symbols = _NO_SYMBOLS.union(*[atom.symbols for monomial in coefficients for atom in monomial])
        low: float = 0
        high: float = 0
        for monomial, coefficient in coefficients.items():
            span: Interval = (coefficient, coefficient)
            for atom in monomial:
                span = _times(span, atom.interval)
            low, high = low + span[0], high + span[1]
        self.interval = (low, high)

    def __str__(self) -> str:
        text = ""
        for monomial, c in sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
            factors = [str(abs(c))] * (abs(c) != 1 or not monomial) + [str(atom) for atom in monomial]
            text += (" - " if c < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


@functools.lru_cache(maxsize=1 << 14)
def _add(a: Dim, b: Dim) -> Dim:
    return total((a, b))


@functools.lru_cache(maxsize=1 << 14)
def _subtract(a: Dim, b: Dim) -> Dim:
    result = dict(terms(a))
    for monomial, c in terms(b).items():
        result[monomial] = result.get(monomial, 0) - c
    return from_terms(result)


@functools.lru_cache(maxsize=1 << 14)
def _multiply(a: Dim, b: Dim) -> Dim:
    result: dict[Monomial, int] = {}
    for left, x in terms(a).items():
        for right, y in terms(b).items():
            monomial = tuple(sorted(left + right, key=_key))
            result[monomial] = result.get(monomial, 0) + x * y
    return from_terms(result)


def _key(expr: Expr) -> str:
    return expr.key


def _times(a: Interval, b: Interval) -> Interval:
    if a[0] >= 0 and b[0] >= 0 and a[1] and b[1]:
        return a[0] * b[0], a[1] * b[1]
    corners = [x * y if x and y else 0 for x in a for y in b]  # zero times an infinite bound is zero
    return min(corners), max(corners)


def key_of(dim: Dim) -> str:
    return dim.key if isinstance(dim, Expr) else str(dim)


def interval_of(dim: Dim) -> Interval:
    return dim.interval if isinstance(dim, Expr) else (dim, dim)


def symbols_of(dims: Iterable[Dim]) -> frozenset[Symbol]:
    return _NO_SYMBOLS.union(*[dim.symbols for dim in dims if isinstance(dim, Expr)])


def terms(dim: Dim) -> Mapping[Monomial, int]:
    """`dim` as a coefficient for each monomial."""
    if isinstance(dim, Polynomial):
        return dim.terms
    if isinstance(dim, Expr):
        return {(dim,): 1}
    return {(): dim} if dim else {}


def from_terms(coefficients: Mapping[Monomial, int]) -> Dim:
    coefficients = {monomial: c for monomial, c in coefficients.items() if c}
    if len(coefficients) > 1:
        return Polynomial(coefficients)
    for monomial, c in coefficients.items():
        if not monomial:
            return c
        return monomial[0] if c == 1 and len(monomial) == 1 else Polynomial(coefficients)
    return 0


def total(dims: Iterable[Dim]) -> Dim:
    result: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, c in terms(dim).items():
            result[monomial] = result.get(monomial, 0) + c
    return from_terms(result)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result
