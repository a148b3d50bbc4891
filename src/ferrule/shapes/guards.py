"""Relations between sizes that a program relies on, and what follows from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ferrule.dtypes import DType
from ferrule.dtypes.promotion import integer_range
from ferrule.errors import ConstraintError, Error, NumberOverflowError, OutOfRangeError, Site
from ferrule.shapes.evaluate import Values, evaluate, negative_size
from ferrule.shapes.expr import Dim, Symbol, symbols_of, terms
from ferrule.shapes.simplify import proves_at_most, proves_equal, substitute

#: `indexes`: left is a valid index into an axis of size right. `sizes`: left can be an axis length.
#: `fits`: left is a value of the guard's dtype. `exists`: left neither overflows nor divides by zero.
Relation = Literal["==", "!=", "<=", "<", "indexes", "sizes", "fits", "exists"]
Comparison = tuple[Dim, Literal["==", "!=", "<="], Dim]


@dataclass(frozen=True)
class Guard:
    """A relation that is checked before anything runs.

    If a `branch` guard fails, the call needs another program. If any other fails, the call is wrong.
    """

    left: Dim
    relation: Relation
    right: Dim = 0
    why: str = ""
    fix: str | None = None
    branch: bool = False
    family: str = "core"
    instruction: str = ""
    site: Site | None = None
    dtype: DType | None = None
    raises: type[ConstraintError] = ConstraintError

    def comparisons(self) -> list[Comparison]:
        """The guard in the three comparisons that engines know."""
        left, right = self.left, self.right
        match self.relation:
            case "<":
                return [(left, "<=", right - 1)]
            case "indexes":
                return [(-right, "<=", left), (left, "<=", right - 1)]
            case "sizes":
                return [(0, "<=", left)]
            case "fits":
                assert self.dtype is not None
                low, high = integer_range(self.dtype)
                return [(low, "<=", left), (left, "<=", min(high, (1 << 63) - 1))]
            case "exists":
                return [(left, "==", left)]
            case relation:
                return [(left, relation, right)]

    def decide(self, known: dict[Symbol, Dim] | None = None) -> bool | None:
        """True if it holds for all sizes, False if for none, and None if that is unknown."""
        if self.relation == "exists":
            return None
        known = known or {}
        verdicts = [
            _decide(substitute(a, known), op, substitute(b, known)) for a, op, b in self.comparisons()
        ]
        return False if False in verdicts else None if None in verdicts else True

    def holds(self, values: Values) -> bool:
        return all(_decide(evaluate(a, values), op, evaluate(b, values)) for a, op, b in self.comparisons())

    def error(self, values: Values | None = None) -> Error:
        """The failure of this guard for the given sizes, or for all sizes."""
        left, right = (
            dim if isinstance(dim, int) else None if values is None else evaluate(dim, values)
            for dim in (self.left, self.right)
        )
        error: Error
        if self.relation == "indexes":
            error = out_of_range(self.left if left is None else left, self.right if right is None else right)
        elif self.relation == "sizes":
            error = negative_size(self.left, left)
        elif self.relation == "fits":
            error = number_overflow(self.left if left is None else left, self.dtype)
        else:
            error = self._constraint_error(left, right)
        error.site = self.site
        return error

    def _constraint_error(self, left: int | None, right: int | None) -> ConstraintError:
        sides = ((self.left, left), (self.right, right))
        facts = [f"{dim} is {value}" for dim, value in sides if value is not None and dim != value]
        detail = f", but {' and '.join(facts)}" if facts else ", which can never hold"
        if isinstance(self.left, int) and isinstance(self.right, int):
            message = f"{self.why}: {left} against {right}" if self.relation == "==" else self.why
        else:
            message = f"{self.why}: this needs {self}{detail}"
        return self.raises(
            message,
            fix=self.fix,
            family=self.family,
            instruction=self.instruction,
            relation=self.relation,
            left=str(self.left),
            right=str(self.right),
            left_value=left,
            right_value=right,
        )

    def __str__(self) -> str:
        return {
            "indexes": f"{self.left} indexes an axis of {self.right}",
            "sizes": f"{self.left} >= 0",
            "fits": f"{self.left} fits {self.dtype}",
            "exists": f"{self.left} has a value",
        }.get(self.relation, f"{self.left} {self.relation} {self.right}")


def _decide(left: Dim, op: str, right: Dim) -> bool | None:
    if isinstance(left, int) and isinstance(right, int):
        return left <= right if op == "<=" else (left == right) == (op == "==")
    if op == "<=":
        return True if proves_at_most(left, right) else False if proves_at_most(right + 1, left) else None
    if proves_equal(left, right):
        return op == "=="
    if proves_at_most(left + 1, right) or proves_at_most(right + 1, left):
        return op == "!="
    return None


def solve(guards: Iterable[Guard]) -> tuple[tuple[Guard, ...], dict[Symbol, Dim]]:
    """The guards that still need checking, and the symbols that their equalities determine.

    Raises if the guards contradict each other.
    """
    kept: dict[tuple[Comparison, ...], Guard] = {}
    known: dict[Symbol, Dim] = {}
    for guard in guards:
        verdict = guard.decide(known)
        if verdict is False:
            met = [f"{s} == {dim}" for s, dim in known.items() if s in symbols_of((guard.left, guard.right))]
            given = f", where earlier operations need {' and '.join(met)}" if met else ""
            raise replace(guard, why=guard.why + given).error()
        if verdict is None:
            kept.setdefault(tuple(guard.comparisons()), guard)
            if guard.relation == "==":
                found = _isolate(substitute(guard.right - guard.left, known))
                known = {symbol: substitute(dim, found) for symbol, dim in known.items()} | found
    return tuple(kept.values()), known


def _isolate(zero: Dim) -> dict[Symbol, Dim]:
    """Solve `zero == 0` for one symbol, if that loses no knowledge of its sign."""
    for monomial, coefficient in sorted(terms(zero).items(), key=lambda term: -term[1]):
        match monomial:
            case [Symbol() as symbol] if abs(coefficient) == 1:
                value = symbol - coefficient * zero
                keeps_sign = symbol.interval[0] < 0 or proves_at_most(0, value)
                if keeps_sign and symbol not in symbols_of([value]):
                    return {symbol: value}
    return {}


def out_of_range(index: Dim, size: Dim) -> OutOfRangeError:
    return OutOfRangeError(
        f"index {index} is out of range for an axis of size {size}",
        index=index,
        size=size,
        fix="an empty axis has no valid index" if size == 0 else f"use an index from {-size} to {size - 1}",
    )


def number_overflow(value: Dim, dtype: DType | None) -> NumberOverflowError:
    return NumberOverflowError(
        f"the Python integer {value} doesn't fit in {dtype}",
        value=value,
        dtype=dtype,
        fix="cast the array to a wider dtype first, with fr.astype",
    )
