"""The prover's language: polynomials over the true integers, and conditions on them.

Whatever isn't a sum or a product is an atom, which carries its own SMT-LIB definition. Two things keep proofs
from being vacuous: a definition can be met for any values of its parts, and an interval holds on every path.
In a name, `@` stands for the suffix of an invocation; an atom without one is the same for the whole launch.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

#: The bound of an atom that has none.
ENDLESS = 1 << 256


class Outline(NamedTuple):
    """What linear reasoning is told of an atom, in place of its definition."""

    script: str
    parts: tuple[Atom, ...]


class Atom:
    __slots__ = (
        "conjuncts",
        "high",
        "low",
        "name",
        "negation",
        "outline",
        "parts",
        "script",
        "serial",
        "slack",
    )

    def __init__(self, serial: int, name: str, parts: Iterable[Atom], low: int = 0, high: int = 1) -> None:
        self.serial = serial
        self.name = name
        self.parts = tuple(parts)
        self.low = low
        self.high = high
        self.script = ""
        self.outline: Outline | None = None
        #: For a condition: what it joins by `and`, what it negates, or what it says isn't negative.
        self.conjuncts: tuple[Atom, ...] = ()
        self.negation: Atom | None = None
        self.slack: Poly | None = None

    def told(self, outline: bool) -> Atom | Outline:
        return self.outline if outline and self.outline else self

    @property
    def private(self) -> bool:
        """It may differ between two invocations."""
        return self.name[-1] == "@"


Monomial: TypeAlias = tuple[Atom, ...]


class Poly:
    __slots__ = ("high", "low", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self.low = self.high = 0
        for monomial, factor in self.terms.items():
            low = high = factor
            for atom in monomial:
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
            self.low += low
            self.high += high

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    @property
    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def __add__(self, other: Poly | int) -> Poly:
        terms = dict(self.terms)
        for monomial, factor in poly(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __neg__(self) -> Poly:
        return self * -1

    def __mul__(self, other: Poly | int) -> Poly:
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), poly(other).terms.items()):
            monomial = tuple(sorted(left + right, key=_serial)) if left and right else left + right
            terms[monomial] = terms.get(monomial, 0) + a * b
        return Poly(terms)

    def __divmod__(self, divisor: Poly) -> tuple[Poly, Poly]:
        """Long division: no term of the remainder is a multiple of the divisor's leading term."""
        lead = max(divisor.terms, key=_rank)
        wanted, unit, quotient, rest = Counter(lead), divisor.terms[lead], poly(0), self
        while found := [m for m, c in rest.terms.items() if c % unit == 0 and wanted <= Counter(m)]:
            top = max(found, key=_rank)
            part = Poly({tuple((Counter(top) - wanted).elements()): rest.terms[top] // unit})
            quotient, rest = quotient + part, rest - part * divisor
        return quotient, rest


Cond: TypeAlias = Atom | bool
Term: TypeAlias = Poly | Cond


def _serial(atom: Atom) -> int:
    return atom.serial


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def poly(value: Poly | Atom | int) -> Poly:
    if isinstance(value, Atom):
        return Poly({(value,): 1}) if value.low < value.high else Poly({(): value.low})
    return value if isinstance(value, Poly) else Poly({(): value})


def text(term: Term | int) -> str:
    if isinstance(term, Atom):
        return term.name
    if isinstance(term, int):
        return str(term).lower() if isinstance(term, bool) or term >= 0 else f"(- {-term})"
    products = [
        [text(factor)] * (factor != 1 or not m) + [a.name for a in m] for m, factor in term.terms.items()
    ]
    summands = sorted(words[0] if len(words) == 1 else f"(* {' '.join(words)})" for words in products)
    return f"(+ {' '.join(summands)})" if len(summands) > 1 else summands[0] if summands else "0"


def definition(atom: Atom, sort: str, body: str) -> str:
    """Not by `define-fun`, whose definitions z3 keeps in its context from one question to the next."""
    return f"(declare-const {atom.name} {sort})(assert (= {atom.name} {body}))"


def _declaration(atom: Atom) -> str:
    upper = text(atom.high) if atom.high < ENDLESS else ""
    return f"(declare-const {atom.name} Int)(assert (<= {text(atom.low)} {atom.name} {upper}))"


def _ranges(args: Sequence[Term | int]) -> str:
    """The intervals of the products, for a solver that doesn't look inside them."""
    products = (Poly({m: 1}) for arg in args if isinstance(arg, Poly) for m in arg.terms if len(m) > 1)
    return "".join(f"(assert (<= {text(p.low)} {text(p)} {text(p.high)}))" for p in products)


def atoms_of(*terms: Term | int) -> list[Atom]:
    return [
        a for t in terms for a in (t.atoms if isinstance(t, Poly) else [t] if isinstance(t, Atom) else [])
    ]


def cone(atoms: Iterable[Atom], *, outline: bool = False) -> list[Atom]:
    """The atoms and all that they are defined by, each after its parts."""
    seen = set(atoms)
    pending = list(seen)
    while pending:
        for part in pending.pop().told(outline).parts:
            if part not in seen:
                seen.add(part)
                pending.append(part)
    return sorted(seen, key=_serial)


def conjuncts(cond: Cond) -> list[Atom]:
    found, pending = dict[Atom, None](), atoms_of(cond)
    while pending:
        if (atom := pending.pop()) not in found:
            found[atom] = None
            pending += atom.conjuncts
    return [atom for atom in found if not atom.conjuncts]


class Terms:
    """Makes atoms, each once."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self._known: dict[str, Atom] = {}

    def atom(self, parts: Sequence[Atom], low: int = 0, high: int = 1, *, private: bool = False) -> Atom:
        serial, private = next(self._serials), private or any(part.private for part in parts)
        return Atom(serial, f"a{serial}{'@' * private}", parts, low, high)

    def free(self, low: int, high: int, *, private: bool = True, parts: Sequence[Atom] = ()) -> Atom:
        atom = self.atom(parts, low, high, private=private)
        atom.script = _declaration(atom)
        return atom

    def define(
        self, sort: str, pattern: str, args: Sequence[Term | int], low: int = 0, high: int = 1
    ) -> Atom:
        body = pattern.format(*map(text, args))
        if body not in self._known:
            atom = self._known[body] = self.atom(atoms_of(*args), low, high)
            atom.script = definition(atom, sort, body)
            if ranges := _ranges(args):
                atom.outline = Outline(atom.script + ranges, atom.parts)
        return self._known[body]

    def integer(self, pattern: str, args: Sequence[Term | int], low: int, high: int) -> Poly:
        return poly(low) if low == high else poly(self.define("Int", pattern, args, low, high))

    def opaque(self, pattern: str, args: Sequence[Term | int], low: int, high: int) -> Poly:
        """The same, for what z3 finds hard. An outline has only its interval."""
        if low == high:
            return poly(low)
        atom = self.define("Int", pattern, args, low, high)
        atom.outline = Outline(_declaration(atom), ())
        return poly(atom)

    def function(self, key: str, args: Sequence[Poly], low: int, high: int) -> Atom:
        """An unknown function, which has one range wherever its `key` is used. It names its arguments too."""
        call = " ".join([key, *map(text, args)])
        if key not in self._known:
            function = self._known[key] = self.atom(())
            function.script = f"(declare-fun {function.name} ({' Int' * len(args)}) Int)"
        if call + " " not in self._known:
            function = self._known[key]
            atom = self._known[call + " "] = self.free(
                low, high, private=False, parts=[function, *atoms_of(*args)]
            )
            names = [f"i{axis}{atom.name}" for axis in range(len(args))]
            for name, arg in zip(names, args, strict=True):
                atom.script += f"(declare-const {name} Int)(assert (= {name} {text(arg)}))"
            applied = f"({' '.join([function.name, *names])})" if args else function.name
            atom.script += f"(assert (= {atom.name} {applied}))"
        return self._known[call + " "]

    def unknown(self, args: Sequence[Poly] | None, low: int, high: int) -> Poly:
        """A new value that `args` decide, or that nothing does if they are None."""
        return poly(
            self.free(low, high)
            if args is None
            else self.function(f"?{next(self._serials)}", args, low, high)
        )

    def not_negative(self, value: Poly) -> Cond:
        if value.low >= 0 or value.high < 0:
            return value.low >= 0
        atom = self.define("Bool", "(<= 0 {})", [value])
        atom.slack = value
        return atom

    def less(self, a: Poly, b: Poly | int) -> Cond:
        return self.not_negative(poly(b) - a - 1)

    def between(self, low: Poly | int, value: Poly, high: Poly | int) -> Cond:
        return self.all(self.not_negative(value - low), self.not_negative(poly(high) - value))

    def equal(self, a: Poly, b: Poly | int) -> Cond:
        difference = a - b
        if difference.constant == 0 or difference.low > 0 or difference.high < 0:
            return difference.constant == 0
        return self.define("Bool", "(= 0 {})", [difference])

    def negate(self, cond: Cond) -> Cond:
        if isinstance(cond, bool):
            return not cond
        if cond.slack is not None:
            return self.not_negative(-cond.slack - 1)
        if cond.negation is None:
            cond.negation = self.define("Bool", "(not {})", [cond])
            cond.negation.negation = cond
        return cond.negation

    def all(self, *conds: Cond) -> Cond:
        atoms = list(dict.fromkeys(atoms_of(*conds)))
        if False in conds or len(atoms) < 2:
            return False if False in conds else atoms[0] if atoms else True
        joined = self.define("Bool", f"(and{' {}' * len(atoms)})", atoms)
        joined.conjuncts = tuple(atoms)
        return joined

    def any(self, *conds: Cond) -> Cond:
        return self.negate(self.all(*map(self.negate, conds)))

    def implies(self, premise: Cond, conclusion: Cond) -> Cond:
        return self.any(self.negate(premise), conclusion)

    def select(self, cond: Cond, then: Poly, otherwise: Poly) -> Poly:
        """What the two have in common stays outside the choice, where intervals can still see it."""
        if isinstance(cond, bool) or then.terms == otherwise.terms:
            return then if cond else otherwise
        common = Poly({m: factor for m, factor in then.terms.items() if otherwise.terms.get(m) == factor})
        a, b = then - common, otherwise - common
        return common + self.integer("(ite {} {} {})", [cond, a, b], min(a.low, b.low), max(a.high, b.high))

    def choose(self, cond: Cond, then: Term, otherwise: Term) -> Term:
        if then is otherwise:
            return then
        if isinstance(then, Poly) or isinstance(otherwise, Poly):
            return self.select(cond, poly(then), poly(otherwise))
        return self.any(self.all(cond, then), self.all(self.negate(cond), otherwise))

    def divide(self, value: Poly, divisor: int) -> tuple[Poly, Poly]:
        """The quotient, rounded down, and the remainder, for a positive divisor."""
        whole = Poly({m: c // divisor for m, c in value.terms.items() if c % divisor == 0})
        rest = value - whole * divisor
        low, high = rest.low // divisor, rest.high // divisor
        if low == high:
            return whole + low, rest - low * divisor
        step = math.gcd(divisor, *rest.terms.values())
        quotient = self.integer("(div {} {})", [rest, divisor], low, high)
        return whole + quotient, self.integer("(mod {} {})", [rest, divisor], 0, divisor - step)

    def wrap(self, value: Poly, low: int, high: int) -> Poly:
        """The one integer from `low` to `high` that equals `value` modulo their count."""
        count = high - low + 1
        turns = (value.low - low) // count
        if turns == (value.high - low) // count:
            return value - turns * count if turns else value
        if value.within(low - count, high + count):
            pattern = "(ite (< {0} {1}) (+ {0} {3}) (ite (> {0} {2}) (- {0} {3}) {0}))"
            return self.integer(pattern, [value, low, high, count], low, high)
        return self.integer("(+ (mod {} {}) {})", [value - low, count, low], low, high)
