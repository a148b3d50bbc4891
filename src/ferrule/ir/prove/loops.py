"""Symbolic execution of loops: written out where that helps, and else one arbitrary iteration with invariants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule.dtypes import int64
from ferrule.ir import nodes as ir
from ferrule.ir.prove.arithmetic import range_of
from ferrule.ir.prove.execution import CLOCKS, Execution, Leaving, Variables, clamped
from ferrule.ir.prove.records import Iteration, Timing
from ferrule.ir.prove.recurrences import Recurrence, find_recurrences, gains_from_unrolling
from ferrule.ir.prove.terms import ENDLESS, Cond, Poly, atoms_of, definition, poly, text
from ferrule.ir.verify.uniformity import Level

_MAX_TRIPS = 33
#: Nested loops are written out until they make this many copies of a statement.
_MAX_COPIES = 128
#: No launch lives to see this many iterations.
_LONGEST_LOOP = 1 << 62


class LoopExecution(Execution):
    #: How often the present statement is being written out.
    copies = 1

    def loop(self, loop: ir.For | ir.Loop) -> None:
        self.counted(loop) if isinstance(loop, ir.For) else self.endless(loop)

    def endless(self, loop: ir.Loop) -> None:
        """Write the loop out if constants decide when it ends."""
        records: tuple[list[Any], ...] = (
            self.accesses,
            self.tests,
            self.requirements,
            self.presumed,
            self.exits,
        )
        lengths, path, before, copies = [*map(len, records)], self.path, dict(self.variables), self.copies
        for trips in range(1, min(_MAX_TRIPS, _MAX_COPIES // copies + 1) + 1):
            self.copies = copies * trips
            self.block(loop.body)
            if self.path is not path:
                break
        self.copies = copies
        if self.path is not False:
            for record, length in zip(records, lengths, strict=True):
                del record[length:]
            self.path, self.variables = path, before
            self.summarize(loop, None, lambda: True)

    def counted(self, loop: ir.For) -> None:
        terms = self.terms
        start, stop, step = map(self.integer, ir.expressions(loop))
        trips = self.arithmetic.maximum(-self.arithmetic.divide(start - stop, step)[0], poly(0))
        self.test(loop, trips)
        count = trips.constant
        few = count is not None and count <= _MAX_TRIPS and count * self.copies <= _MAX_COPIES
        if count is not None and (count < 2 or (few and gains_from_unrolling(loop))):
            copies, self.copies = self.copies, self.copies * max(count, 1)
            for trip in range(count):
                self.constants[loop.var.name] = start + step * trip
                self.block(loop.body)
            self.copies = copies
            return

        def enter() -> Cond:
            exact = start + self.covered(step)
            position = self.constants[loop.var.name] = self.position(exact, start, stop, step)
            return terms.all(terms.equal(position, exact), terms.between(start, position, stop - 1))

        self.summarize(loop, trips, enter)

    def position(self, exact: Poly, start: Poly, stop: Poly, step: Poly) -> Poly:
        """A loop's variable. It gets an atom of its own where that has a more useful interval."""
        if exact.within(*range_of(int64)) and step.constant is not None:
            return exact
        return poly(self.terms.free(low := clamped(start.low), clamped(stop.high - 1, low)))

    def summarize(self, loop: ir.For | ir.Loop, trips: Poly | None, enter: Callable[[], Cond]) -> None:
        """Go through one arbitrary iteration, and then on from the loop's end."""
        terms, path, before, first_exit = self.terms, self.path, self.variables, len(self.exits)
        changed = [var for name, var in ir.assigned(loop.body).items() if name in before]
        recurrences = find_recurrences(loop)
        amounts = {name: poly(self.value(found.amount)) for name, found in recurrences.items()}
        scopes = {s.scope for s in ir.walk(loop.body) if isinstance(s, ir.Barrier)}
        clocks = CLOCKS[: bool(scopes) + ("grid" in scopes)]

        most = _LONGEST_LOOP if trips is None else max(trips.high - 1, 0)
        iteration = Iteration(poly(terms.free(0, most)), self.counters)
        self.loops, self.variables = (*self.loops, iteration), dict(before)
        self.variables |= {var.name: self.anything(var) for var in changed}
        self.variables |= {level: self.clock(level) + self.unknown(level, 0, ENDLESS) for level in clocks}
        entered = enter()
        self.path = terms.all(self.path, entered)
        guesses = [
            self.guess(found, poly(before[name]), amounts[name]) for name, found in recurrences.items()
        ]
        heads = dict(self.variables)
        self.block(loop.body)
        for confirm in guesses:
            confirm()

        exits, self.loops = self.exits[first_exit:], self.loops[:-1]
        ends = [(e.path, e.variables) for e in exits] + [(self.path, self.variables)]
        self.path = path  # what follows is true of those who ran no iteration too
        after = dict(before) | {var.name: self.anything(var) for var in changed}
        trips = None if exits else trips
        if trips is not None:
            after |= {
                n: self.advanced(found, poly(before[n]), amounts[n], trips)
                for n, found in recurrences.items()
            }
        for level in clocks:
            last = poly(self.merged(ends, {level: True})[level])
            after[level] = self.time(iteration, level, poly(before[level]), poly(heads[level]), last, trips)
        self.leave(loop, path, after, first_exit)

    def leave(self, loop: ir.For | ir.Loop, path: Cond, after: Variables, first_exit: int) -> None:
        """An invocation takes any one of the ways out."""
        regions = list(dict.fromkeys(exit_.region for exit_ in self.exits[first_exit:]))
        ways = len(regions) + isinstance(loop, ir.For)
        choice = poly(self.terms.free(0, max(ways - 1, 0)))
        paths = [self.terms.all(path, self.terms.equal(choice, way)) for way in range(ways)]
        self.exits[first_exit:] = [
            Leaving(region, cond, after) for region, cond in zip(regions, paths, strict=False)
        ]
        self.path, self.variables = paths[-1] if isinstance(loop, ir.For) else False, dict(after)

    def time(
        self, iteration: Iteration, level: Level, entry: Poly, head: Poly, last: Poly, trips: Poly | None
    ) -> Poly:
        """Note what is known of a clock within the loop, and give it after the loop."""
        terms, counter, end = self.terms, iteration.counter, self.clock(level)
        least = max((end - head).low, 0)
        if (end - head).constant is not None:
            iteration.facts.append(terms.equal(head, entry + counter * least))
            if trips is not None:
                return entry + trips * least
        else:
            iteration.irregular[level] = Timing(head, end, least)
            iteration.facts.append(terms.not_negative(head - entry - counter * least))
            iteration.facts.append(terms.implies(terms.equal(counter, 0), terms.equal(head, entry)))
        after = entry + self.unknown(level, 0, ENDLESS) + (0 if trips is None else trips * least)
        iteration.facts.append(
            terms.not_negative(after - last - (0 if trips is None else (trips - counter - 1) * least))
        )
        return after

    def covered(self, step: Poly) -> Poly:
        """The step times the innermost counter. z3 does badly at products, so it gets only linear facts of one."""
        terms, loop = self.terms, self.loops[-1]
        product = step * loop.counter
        if step.constant is not None or loop.counter.constant is not None:
            return product
        total = poly(
            terms.function(
                f"times{text(step)}{product.low}:{product.high}",
                [step, loop.counter],
                product.low,
                product.high,
            )
        )
        later = terms.all(terms.less(poly(1), loop.counter), terms.not_negative(step))
        first = (terms.implies(terms.equal(loop.counter, n), terms.equal(total, step * n)) for n in (0, 1))
        self.path = terms.all(self.path, *first, terms.implies(later, terms.not_negative(total - step * 2)))
        loop.strides.append((step, total))
        return total

    def advanced(self, found: Recurrence, start: Poly, amount: Poly, trips: Poly) -> Poly:
        """The variable after so many iterations."""
        if found.operation in ("add", "subtract"):
            return start + amount * trips * (1 if found.operation == "add" else -1)
        dtype = found.var.dtype
        count = self.arithmetic.minimum(amount * trips, poly(dtype.bits))
        start = self.arithmetic.exact(start, dtype)
        return poly(self.arithmetic.apply(found.operation, [start, count], [dtype, dtype], dtype))

    def guess(self, found: Recurrence, start: Poly, amount: Poly) -> Callable[[], None]:
        """Give the variable its closed form. If that might wrap, guess that it doesn't.

        The guess isn't relied on until the function that is given back, called after the body, has shown that an
        iteration which starts without wrap-around ends so.
        """
        terms, name, dtype = self.terms, found.var.name, found.var.dtype
        start, amount = (self.arithmetic.exact(value, dtype) for value in (start, amount))
        if found.operation in ("add", "subtract"):
            closed = self.advanced(found, start, self.covered(amount), poly(1))
        else:
            closed = self.advanced(found, start, amount, self.loops[-1].counter)
        if closed.within(*range_of(dtype)):
            self.variables[name] = closed
            return lambda: None
        head = poly(self.variables[name])
        weak, strong = terms.equal(head, self.arithmetic.exact(closed, dtype)), terms.equal(head, closed)
        fact = terms.atom(atoms_of(weak, strong), private=True)

        def settle(cond: Cond) -> None:
            fact.parts, fact.script = tuple(atoms_of(cond)), definition(fact, "Bool", text(cond))

        def confirm() -> None:
            low, high = range_of(dtype)
            following = self.advanced(found, head, amount, poly(1))
            if self.solver.proves(terms.all(self.path, strong), terms.between(low, following, high)):
                settle(strong)

        settle(weak)
        self.path = terms.all(self.path, fact)
        return confirm
