"""Proofs about a generated kernel, for the launches that its plan can make rather than for every launch."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ferrule.ir import nodes as ir
from ferrule.ir.normalize import normalize
from ferrule.ir.prove.arithmetic import Arithmetic
from ferrule.ir.prove.execution import TooLarge
from ferrule.ir.prove.loops import LoopExecution
from ferrule.ir.prove.races import possible_races
from ferrule.ir.prove.solver import Solver
from ferrule.ir.prove.terms import Poly, poly, text
from ferrule.ir.rewrite import headroom
from ferrule.ir.verify import Verified
from ferrule.ir.verify.uniformity import Uniformity
from ferrule.shapes import Call, Dim, Symbol, interval_of, substitute, symbols_of, terms


@headroom()
def unproved(verified: Verified, scalars: Sequence[Dim], groups: Dim, lengths: Sequence[Dim]) -> str | None:
    """What stands in the way of a proof that the launch has no race and no index out of range, if anything does."""
    execution = _Launch(normalize(verified.kernel)[0], scalars, groups, lengths)
    try:
        execution.run()
        for requirement, path, holds in execution.requirements:
            if not execution.solver.proves(path, holds):
                return requirement.message
        for first, *_ in possible_races(execution, ordered=True):
            return f"the accesses to {first.buffer.name} may race"
    except _Outside as error:
        return f"an access to {error} may be out of range"
    except TooLarge:
        return "it is too large for the prover"
    return None


class _Outside(Exception):
    """An index into the buffer of this name isn't proved to be in range."""


def _intervals(scalars: Sequence[Dim], groups: Dim, lengths: Sequence[Dim]) -> dict[Dim, tuple[int, int]]:
    """A launch of no groups runs nothing, and the buffers of any other are in memory. That limits the sizes."""
    lows, highs = dict[Dim, int](), dict[Dim, int]()
    for symbol in symbols_of([*scalars, groups, *lengths]):
        low, high = symbol.interval
        empty = low == 0 and interval_of(substitute(groups, {symbol: 0}))[1] <= 0
        lows[symbol], highs[symbol] = int(max(low + empty, -(1 << 63))), int(min(high, (1 << 63) - 1))
    for monomial, factor in (item for n in lengths if len(terms(n)) == 1 for item in terms(n).items()):
        for position, size in enumerate(monomial):
            others = [lows.get(x, interval_of(x)[0]) for x in monomial[:position] + monomial[position + 1 :]]
            if size in highs and min(factor, *others, 1) > 0:
                highs[size] = min(highs[size], int(ir.LENGTH_LIMIT // (factor * math.prod(others))))
    return {symbol: (lows[symbol], highs[symbol]) for symbol in lows}


class _Launch(LoopExecution):
    """It stops at the first index that isn't proved, so that no index need be taken to wrap."""

    def __init__(
        self, kernel: ir.Kernel, scalars: Sequence[Dim], groups: Dim, lengths: Sequence[Dim]
    ) -> None:
        super().__init__(kernel, Uniformity.of(kernel).levels(), Solver())
        made, intervals = self.terms, _intervals(scalars, groups, lengths)
        self.symbols = {symbol: poly(made.free(*ends, private=False)) for symbol, ends in intervals.items()}
        sizes = {ir.Length(b.name): self.size(n) for b, n in zip(kernel.parameters, lengths, strict=True)}
        self.inputs.update(sizes.items())
        self.inputs.update(zip(kernel.scalars, map(self.size, scalars), strict=True))
        self.inputs[ir.Id("count")] = count = self.size(groups)
        in_memory = (made.between(0, size, ir.LENGTH_LIMIT) for size in sizes.values())
        self.path = made.all(made.not_negative(count - 1), *in_memory)
        self.arithmetic = _LaunchArithmetic(self)

    def size(self, dim: Dim) -> Poly:
        if isinstance(dim, Symbol):
            return self.symbols[dim]
        if not isinstance(dim, Call):
            products = ([poly(factor), *map(self.size, m)] for m, factor in terms(dim).items())
            return sum((functools.reduce(Poly.__mul__, factors) for factors in products), poly(0))
        args = [*map(self.size, dim.args)]
        if dim.function in ("//", "%"):
            return self.arithmetic.divide(*args)[dim.function == "%"]
        return functools.reduce(
            self.arithmetic.minimum if dim.function == "min" else self.arithmetic.maximum, args
        )

    def fits(self, value: Poly, low: int, high: int) -> bool:
        """Generated code never means to wrap."""
        return self.solver.proves(self.path, self.terms.between(low, value, high))

    def position(self, exact: Poly, start: Poly, stop: Poly, step: Poly) -> Poly:
        """A sum shows which tile it lies in, and `fits` finds that it doesn't wrap."""
        return super().position(exact, start, stop, step) if step.constant is None else exact

    def index(self, buffer: ir.Buffer, expr: ir.Expr, size: Poly) -> Poly:
        if self.axes.inside(self.path, index := poly(self.value(expr)), size):
            return index
        if not self.axes.within(self.path, index := self.integer(expr), size, patient=True):
            raise _Outside(buffer.name)
        return index


class _LaunchArithmetic(Arithmetic):
    """Generated code gets its place in a grid by dividing the number of its group."""

    def __init__(self, launch: _Launch) -> None:
        super().__init__(launch.terms, launch.fits)
        self.launch = launch
        #: By their text, the group's number and its quotients, each with what it is below.
        self.limits: dict[str, Poly] = {}

    def divide(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        """If `0 <= a < b * count`, the quotient is below `count`, and the two results tell what `a` is."""
        quotient, rest = super().divide(a, b)
        launch, made = self.launch, self.terms
        self.limits.setdefault(text(launch.inputs[ir.Id("group")]), launch.inputs[ir.Id("count")])
        limit = self.limits.get(text(a))
        if limit is None or b.constant == 0:
            return quotient, rest
        count, spare = divmod(limit, b)
        if not spare.terms:
            self.limits[text(quotient)] = count
            whole = poly(made.function(f"whole{a.low}:{a.high}", [quotient, rest, b], a.low, a.high))
            given = made.all(made.between(0, a, limit - 1), made.not_negative(b))
            found = made.between(0, quotient, count - 1), made.between(0, rest, b - 1), made.equal(whole, a)
            launch.path = made.all(launch.path, made.implies(given, made.all(*found)))
        return quotient, rest
