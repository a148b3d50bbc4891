"""The IR's operations on terms.

An integer is any polynomial that equals it modulo 2**bits. Sums and products keep that true, so wrap-around is
applied only where a value is compared, divided, widened or used as an index. A bool is a condition. A float is
an integer that merely stands for it: all that the prover knows of floats is that equal operands give equal results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ferrule.dtypes import DType, bool_
from ferrule.dtypes.promotion import integer_range
from ferrule.ir import nodes as ir
from ferrule.ir.operations import reference
from ferrule.ir.prove.terms import Cond, Poly, Term, Terms, poly

#: Past these a polynomial only slows everything down.
_MAX_TERMS = 24
_MAX_DEGREE = 4
#: Two variables are combined bit by bit if one of them has no more bits than this. An outline leaves out a
#: shift with more cases.
_MAX_BITS = 12


def range_of(dtype: DType) -> tuple[int, int]:
    return integer_range(dtype) if dtype.kind in "biu" else (0, (1 << 64) - 1)


class Arithmetic:
    def __init__(self, terms: Terms, fits: Callable[[Poly, int, int], bool] = Poly.within) -> None:
        """`fits` may find that a value is within two bounds on the present path."""
        self.terms = terms
        self.fits = fits

    def constant(self, const: ir.Const) -> Term:
        if const.dtype.kind in "biu":
            return bool(const.value) if const.dtype is bool_ else poly(int(const.value))
        return poly(int(np.float64(const.value).view(np.uint64)))

    def exact(self, value: Term, dtype: DType) -> Poly:
        """The value itself, and for a bool 0 or 1."""
        if not isinstance(value, Poly):
            return self.terms.select(value, poly(1), poly(0))
        return value if self.fits(value, *range_of(dtype)) else self.terms.wrap(value, *range_of(dtype))

    def typed(self, value: Poly, dtype: DType) -> Term:
        return self.terms.not_negative(value - 1) if dtype is bool_ else value

    def apply(self, name: str, args: Sequence[Term], dtypes: Sequence[DType], result: DType) -> Term:
        if name == "where":
            assert not isinstance(args[0], Poly)
            return self.terms.choose(args[0], args[1], args[2])
        found: Term | None = None
        if dtypes[0].kind in "biu" and result.kind in "biu":
            found = self.modular(name, args, dtypes[0], result)
        if found is None:
            values = [self.exact(arg, dtype) for arg, dtype in zip(args, dtypes, strict=True)]
            if dtypes[0].kind in "iu" and result.kind in "biu":
                found = self.folded(name, values, dtypes[0], result)
                found = self.integer(name, values, dtypes[0], result) if found is None else found
        if found is None:
            unknown = self.terms.function(f"{name}:{dtypes[0]}:{result}", values, *range_of(result))
            return self.typed(poly(unknown), result)
        if isinstance(found, Poly) and len(found.terms) > _MAX_TERMS:
            return self.terms.integer("{}", [found], found.low, found.high)
        return found

    def modular(self, name: str, args: Sequence[Term], dtype: DType, result: DType) -> Term | None:
        """The operations that needn't know whether their operands have wrapped."""
        a, b = args[0], args[-1]
        if not (isinstance(a, Poly) or isinstance(b, Poly)):
            return self.exact(a, bool_) if name == "cast" and result is not bool_ else self.logic(name, a, b)
        a, b = poly(a), poly(b)
        match name:
            case "add":
                return a + b
            case "subtract":
                return a - b
            case "negative":
                return -a
            case "invert":
                return -a - 1
            case "copy" | "cast" | "bitcast" if result is not bool_ and result.bits <= dtype.bits:
                return a
            case "multiply" if len(a.terms) * len(b.terms) <= _MAX_TERMS:
                product = a * b
                if max(map(len, product.terms), default=0) <= _MAX_DEGREE and product.within(
                    -(1 << 200), 1 << 200
                ):
                    return product
            case "shift_left":
                return self.shifted(self.exact(b, dtype), dtype, lambda count: a * (1 << count), poly(0))
        return None

    def logic(self, name: str, a: Cond, b: Cond) -> Cond | None:
        terms = self.terms
        match name:
            case "and" | "minimum" | "copy" | "cast":
                return terms.all(a, b)
            case "or" | "maximum":
                return terms.any(a, b)
            case "invert":
                return terms.negate(a)
            case "less" | "less_equal":
                return (terms.all if name == "less" else terms.any)(terms.negate(a), b)
            case "equal" | "not_equal" | "xor":
                same = terms.all(terms.implies(a, b), terms.implies(b, a))
                return same if name == "equal" else terms.negate(same)
        return None

    def folded(self, name: str, values: Sequence[Poly], dtype: DType, result: DType) -> Term | None:
        if name == "pow" or any(value.constant is None for value in values):
            return None
        with np.errstate(all="ignore"):
            answer = reference(name, result)(*(np.full(1, value.low, dtype.numpy) for value in values))
        return self.constant(ir.Const(answer.item(), result))

    def integer(self, name: str, values: Sequence[Poly], dtype: DType, result: DType) -> Term | None:
        terms, a, b = self.terms, values[0], values[-1]
        match name:
            case "cast":
                return terms.negate(terms.equal(a, 0)) if result is bool_ else a
            case "equal":
                return terms.equal(a, b)
            case "not_equal":
                return terms.negate(terms.equal(a, b))
            case "less":
                return terms.less(a, b)
            case "less_equal":
                return terms.less(a, b + 1)
            case "minimum":
                return self.minimum(a, b)
            case "maximum":
                return self.maximum(a, b)
            case "abs":
                return self.maximum(a, -a)
            case "floor_divide" | "remainder":
                return self.divide(a, b)[name == "remainder"]
            case "shift_right":
                sign = terms.select(terms.less(a, 0), poly(-1), poly(0))
                return self.shifted(b, dtype, lambda count: terms.divide(a, 1 << count)[0], sign)
            case "and" | "or" | "xor":
                return self.bitwise(name, a, b, dtype)
            case "popcount" | "leading_zeros":
                return poly(terms.function(f"{name}:{dtype}", [a], 0, dtype.bits))
        return None

    def minimum(self, a: Poly, b: Poly) -> Poly:
        lesser = self.terms.less(a, b)
        if isinstance(lesser, bool):
            return a if lesser else b
        return self.terms.integer("(ite {} {} {})", [lesser, a, b], min(a.low, b.low), min(a.high, b.high))

    def maximum(self, a: Poly, b: Poly) -> Poly:
        lesser = self.terms.less(a, b)
        if isinstance(lesser, bool):
            return b if lesser else a
        return self.terms.integer("(ite {} {} {})", [lesser, b, a], max(a.low, b.low), max(a.high, b.high))

    def divide(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """As NumPy does: down, and both 0 for a divisor of 0. SMT-LIB rounds down for a positive divisor."""
        if (divisor := b.constant) is not None and divisor > 0:
            return self.terms.divide(a, divisor)
        most = max(-a.low, a.high)
        low, high = (0, a.high // max(b.low, 1)) if a.low >= 0 and b.low >= 0 else (-most, most)
        quotient = "(ite (> {1} 0) (div {0} {1}) " + (
            "(ite (< {1} 0) (div (- {0}) (- {1})) 0))" if b.low < 0 else "0)"
        )
        rest = "(ite (> {1} 0) (mod {0} {1}) " + (
            "(ite (< {1} 0) (- (mod (- {0}) (- {1}))) 0))" if b.low < 0 else "0)"
        )
        return (
            self.terms.opaque(quotient, [a, b], low, high),
            self.terms.opaque(rest, [a, b], min(b.low + 1, 0), max(b.high - 1, 0)),
        )

    def shifted(self, count: Poly, dtype: DType, by: Callable[[int], Poly], beyond: Poly) -> Poly:
        """A case for each count. One that is negative, or not below the width, gives `beyond`."""
        cases = [(k, by(k)) for k in range(max(count.low, 0), min(count.high, dtype.bits - 1) + 1)]
        last = cases.pop()[1] if count.within(0, dtype.bits - 1) else beyond
        value = functools.reduce(
            lambda rest, case: self.terms.select(self.terms.equal(count, case[0]), case[1], rest),
            cases[::-1],
            last,
        )
        return self.terms.opaque("{}", [value], value.low, value.high) if len(cases) > _MAX_BITS else value

    def bitwise(self, name: str, a: Poly, b: Poly, dtype: DType) -> Poly | None:
        if a.constant is not None or (b.constant is None and a.low >= 0 and not b.within(0, a.high)):
            a, b = b, a  # the constant, or else the shorter, goes second
        if (both := self.conjunction(a, b, dtype)) is None or name == "and":
            return both
        value = a + b - both * (1 if name == "or" else 2)
        if a.low < 0 or b.low < 0:
            return value
        return self.terms.integer("{}", [value], 0, (1 << max(a.high, b.high).bit_length()) - 1)

    def conjunction(self, a: Poly, b: Poly, dtype: DType) -> Poly | None:
        if b.constant is not None:
            return self.masked(a, b.constant) if b.constant >= 0 else a - self.masked(a, ~b.constant)
        if b.low < 0:
            return None
        if b.high.bit_length() > _MAX_BITS:
            return self.minimum(b, poly(self.terms.function(f"&{dtype}", [a, b], 0, range_of(dtype)[1])))
        total = poly(0)
        for bit in (1 << k for k in range(b.high.bit_length())):
            total += self.terms.select(self.terms.equal(self.masked(b, bit), 0), poly(0), self.masked(a, bit))
        return self.terms.integer("{}", [total], 0, b.high) if total.constant is None else total

    def masked(self, value: Poly, mask: int) -> Poly:
        """`value & mask` for a mask that isn't negative: a sum over its runs of ones."""
        total = poly(0)
        while mask:
            lowest = mask & -mask
            run = mask & ~(mask + lowest)
            field = self.terms.divide(self.terms.divide(value, lowest)[0], run // lowest + 1)[1]
            total, mask = total + field * lowest, mask - run
        return total
