"""Symbolic execution of one arbitrary invocation of a kernel in plain form.

It lists the accesses, each with its index, the condition of reaching it, and two clocks: how many barriers, and
how many grid barriers, have been passed. Accesses of two invocations are unordered when the clocks agree.

The argument for soundness: for any real invocation at any access, some values of the atoms make every term and
every path up to there exactly what it really was. A loop has one counter, which stands for the iteration of the
access, so nothing that is computed after a loop may mention it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ferrule.dtypes import DType, int64
from ferrule.ir import nodes as ir
from ferrule.ir.prove.arithmetic import Arithmetic, range_of
from ferrule.ir.prove.axes import Axes
from ferrule.ir.prove.recurrences import Recurrence, find_recurrences, gains_from_unrolling
from ferrule.ir.prove.solver import Solver
from ferrule.ir.prove.terms import ENDLESS, Atom, Cond, Poly, Term, Terms, atoms_of, definition, poly, text
from ferrule.ir.verify.uniformity import Level

#: The clocks are kept among the variables, under keys that no variable has.
CLOCKS = (Level.WORKGROUP, Level.GRID)

_MAX_STEPS = 30_000
_MAX_TRIPS = 33
#: Nested loops are written out until they make this many copies of a statement.
_MAX_COPIES = 128
#: No launch lives to see this many iterations.
_LONGEST_LOOP = 1 << 62

Variables = dict[str | Level, Term]


class TooLarge(Exception):
    """The kernel would take too long to go through."""


class Timing(NamedTuple):
    """One clock in the iteration that a loop's counter stands for."""

    head: Poly
    end: Poly
    #: The fewest barriers that a whole iteration passes.
    least: int


@dataclass
class Iteration:
    counter: Poly
    outer: tuple[Poly, ...]
    #: What is true of the clocks in this iteration, and the clocks whose pace varies.
    facts: list[Cond] = field(default_factory=list)
    irregular: dict[Level, Timing] = field(default_factory=dict)
    #: Each step that isn't a constant, and what stands for its product with the counter.
    strides: list[tuple[Poly, Poly]] = field(default_factory=list)


class Access(NamedTuple):
    statement: ir.Statement
    kind: str
    buffer: ir.Buffer
    indices: tuple[Poly, ...]
    sizes: tuple[Poly, ...]
    path: Cond
    inside: Cond
    clocks: dict[Level, Poly]
    loops: tuple[Iteration, ...]
    #: Every invocation comes here, once.
    certain: bool


class Test(NamedTuple):
    """What decides where an invocation goes from a branch or a loop."""

    statement: ir.Statement
    path: Cond
    values: tuple[Term, ...]
    counters: tuple[Poly, ...]


class _Exit(NamedTuple):
    region: str
    path: Cond
    variables: Variables


def _clamped(bound: int, least: int = range_of(int64)[0]) -> int:
    """A bound of something that is known to be an `int64`."""
    return max(min(bound, range_of(int64)[1]), least)


class Execution:
    def __init__(self, kernel: ir.Kernel, levels: Mapping[str, Level], solver: Solver) -> None:
        self.kernel = kernel
        self.levels = levels
        self.solver = solver
        self.terms = Terms()
        self.arithmetic = Arithmetic(self.terms, self.fits)
        self.axes = Axes(self.terms, solver)
        self.buffers = {buffer.name: buffer for buffer in kernel.buffers}
        self.written = {s.buffer for s in ir.walk(kernel.body) if isinstance(s, ir.Store | ir.Atomic)}
        self.mutable = ir.assigned(kernel.body)
        #: The ids, lengths and scalars, and each load from a global buffer with that buffer.
        self.inputs: dict[ir.Expr, Poly] = {}
        self.loads: dict[Atom, ir.Buffer] = {}
        self.accesses: list[Access] = []
        self.tests: list[Test] = []
        #: Each requirement with its path and condition, and what else a launch that succeeds has met.
        self.requirements: list[tuple[ir.Require, Cond, Cond]] = []
        self.presumed: list[Cond] = []
        self.path: Cond = True
        self.constants: dict[str, Term] = {}
        self.variables: Variables = dict.fromkeys(CLOCKS, poly(0))
        self.exits: list[_Exit] = []
        self.loops: tuple[Iteration, ...] = ()
        self.branches = self.steps = 0
        self.copies = 1

    def run(self) -> None:
        """Whatever is in `inputs` by now is kept, and the rest may be anything that a launch allows."""
        free, axes = self.terms.free, ir.grid_axes(self.kernel)
        for axis, extent in enumerate(self.kernel.extents):
            most = ir.GROUP_LIMIT - 1 if axis in axes else 1
            count = self.inputs.setdefault(ir.Id("count", axis), poly(free(1, most, private=False)))
            group = free(0, _clamped(count.high - 1, 0), parts=count.atoms)
            group.script += f"(assert (or (= {group.name} 0) (< {group.name} {text(count)})))"
            self.inputs |= {
                ir.Id("group", axis): poly(group),
                ir.Id("local", axis): poly(free(0, extent - 1)),
            }
        for length in (size for buffer in self.kernel.parameters for size in buffer.sizes):
            self.inputs.setdefault(length, poly(free(0, ir.LENGTH_LIMIT - 1, private=False)))
        for scalar in self.kernel.scalars:
            value = self.inputs.setdefault(scalar, poly(free(*range_of(scalar.dtype), private=False)))
            self.bind(scalar, self.arithmetic.typed(value, scalar.dtype))
        self.block(self.kernel.body)

    def ids(self, kind: str) -> list[Poly]:
        return [value for expr, value in self.inputs.items() if isinstance(expr, ir.Id) and expr.kind == kind]

    @property
    def counters(self) -> tuple[Poly, ...]:
        return tuple(loop.counter for loop in self.loops)

    def clock(self, level: Level) -> Poly:
        return poly(self.variables[level])

    def unknown(self, level: Level, low: int, high: int) -> Poly:
        """A value that is the same for all of a `level` in the same iterations."""
        args = [*self.counters, *(self.ids("group") if level is Level.WORKGROUP else ())]
        return self.terms.unknown(args if level <= Level.WORKGROUP else None, low, high)

    def anything(self, var: ir.Var) -> Term:
        level = self.levels.get(var.name, Level.GRID)
        return self.arithmetic.typed(self.unknown(level, *range_of(var.dtype)), var.dtype)

    def bind(self, var: ir.Var, value: Term) -> None:
        if var.name in self.mutable:
            self.variables[var.name] = value
        else:
            self.constants[var.name] = value

    def value(self, expr: ir.Expr) -> Term:
        match expr:
            case ir.Var(name):
                return self.variables[name] if name in self.mutable else self.constants[name]
            case ir.Const():
                return self.arithmetic.constant(expr)
            case ir.Op(name, args, dtype):
                return self.arithmetic.apply(
                    name, [*map(self.value, args)], [arg.dtype for arg in args], dtype
                )
        return self.inputs[expr]

    def integer(self, expr: ir.Expr) -> Poly:
        return self.arithmetic.exact(self.value(expr), expr.dtype)

    def fits(self, value: Poly, low: int, high: int) -> bool:
        """A product that may wrap is beyond z3, so it is worth asking whether the path keeps it from that."""
        if value.within(low, high) or all(len(monomial) < 2 for monomial in value.terms):
            return value.within(low, high)
        return self.solver.proves(self.path, self.terms.between(low, value, high))

    def index(self, buffer: ir.Buffer, expr: ir.Expr, size: Poly) -> Poly:
        return self.integer(expr)

    def condition(self, expr: ir.Expr) -> Cond:
        value = self.value(expr)
        assert not isinstance(value, Poly)
        return value

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self.steps += 1 + len(self.variables) // 64
            if self.steps > _MAX_STEPS:
                raise TooLarge
            if self.path is not False:
                self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(var, ir.Load(buffer, index)):
                self.bind(var, self.load(self.access(statement, "read", buffer, index), var.dtype))
            case ir.Let(var, value) | ir.Assign(var, value):
                self.bind(
                    var,
                    self.anything(var)
                    if isinstance(value, ir.Subgroup | ir.Extension)
                    else self.value(value),
                )
            case ir.Store(buffer, index):
                self.access(statement, "write", buffer, index)
            case ir.Atomic(var, _, buffer, index):
                self.access(statement, "atomic", buffer, index)
                self.bind(var, self.anything(var))
            case ir.Barrier(scope):
                for level in CLOCKS[: 1 + (scope == "grid")]:
                    self.variables[level] = self.clock(level) + 1
            case ir.Require(condition) if (holds := self.condition(condition)) is not True:
                self.requirements.append((statement, self.path, holds))
                self.path = self.terms.all(self.path, holds)
            case ir.Transfer(offset=offset, size=size):
                self.test(statement, self.integer(offset), self.integer(size))
            case ir.Exit(region):
                self.exits.append(_Exit(region, self.path, self.variables))
                self.path, self.variables = False, dict(self.variables)
            case ir.If():
                self.branch(statement)
            case ir.Region():
                self.region(statement)
            case ir.For() | ir.Loop():
                self.branches += 1
                self.counted(statement) if isinstance(statement, ir.For) else self.endless(statement)
                self.branches -= 1

    def test(self, statement: ir.Statement, *values: Term) -> None:
        self.tests.append(Test(statement, self.path, values, self.counters))

    def access(self, statement: ir.Statement, kind: str, name: str, index: ir.Expr) -> Access:
        buffer = self.buffers[name]
        sizes = tuple(map(self.integer, buffer.sizes))
        indices = tuple(self.index(buffer, *axis) for axis in zip(ir.components(index), sizes, strict=True))
        inside = self.terms.all(
            *(self.terms.between(0, i, size - 1) for i, size in zip(indices, sizes, strict=True))
        )
        clocks, certain = {level: self.clock(level) for level in CLOCKS}, not (self.branches or self.exits)
        self.accesses.append(
            Access(statement, kind, buffer, indices, sizes, self.path, inside, clocks, self.loops, certain)
        )
        return self.accesses[-1]

    def load(self, access: Access, dtype: DType) -> Term:
        """A buffer that nobody writes is a function. From any other, each load may give anything."""
        buffer, terms = access.buffer, self.terms
        if buffer.is_local:
            return self.arithmetic.typed(poly(terms.free(*range_of(dtype))), dtype)
        key = f"load{self.kernel.buffers.index(buffer)}"
        if buffer.name in self.written:
            key, indices = f"{key}.{self.steps}", (*access.indices, poly(terms.free(0, ENDLESS)))
        else:
            indices = access.indices
        atom = terms.function(key, indices, *range_of(dtype))
        self.loads[atom] = buffer
        if buffer.distinct:
            position = poly(terms.function(f"{key}.inverse", [poly(atom)], 0, ir.LENGTH_LIMIT))
            self.presumed.append(
                terms.implies(self.path, terms.all(access.inside, terms.equal(position, indices[0])))
            )
        return self.arithmetic.typed(poly(atom), dtype)

    def mark(self) -> tuple[int, int]:
        """Two marks are equal if no invocation has left between them."""
        return len(self.exits), len(self.requirements)

    def merged(self, arrivals: Sequence[tuple[Cond, Variables]], names: Variables) -> Variables:
        """The variables after ways meet, each given with the condition that tells it from the later ones."""
        merged = {name: arrivals[-1][1][name] for name in names}
        for cond, variables in reversed(arrivals[:-1]):
            merged = {name: self.terms.choose(cond, variables[name], value) for name, value in merged.items()}
        return merged

    def branch(self, branch: ir.If) -> None:
        taken, path, before, mark = self.condition(branch.condition), self.path, self.variables, self.mark()
        if isinstance(taken, bool):
            return self.block(branch.then if taken else branch.otherwise)
        self.test(branch, taken)
        self.branches += 1
        ends, arrivals = [], []
        for cond, block in ((taken, branch.then), (self.terms.negate(taken), branch.otherwise)):
            self.path, self.variables = self.terms.all(path, cond), dict(before)
            self.block(block)
            ends.append(self.path)
            arrivals += [(cond, self.variables)] * (self.path is not False)
        self.branches -= 1
        self.path = path if self.mark() == mark else self.terms.any(*ends)
        self.variables = self.merged(arrivals, before) if arrivals else before

    def region(self, region: ir.Region) -> None:
        path, before, mark = self.path, dict(self.variables), self.mark()
        self.block(region.body)
        arrivals = [(e.path, e.variables) for e in self.exits[mark[0] :] if e.region == region.name]
        arrivals += [(self.path, self.variables)] * (self.path is not False)
        self.exits[mark[0] :] = [e for e in self.exits[mark[0] :] if e.region != region.name]
        self.variables = self.merged(arrivals, before) if arrivals else before
        self.path = (
            path if arrivals and self.mark() == mark else self.terms.any(*(cond for cond, _ in arrivals))
        )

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
        return poly(self.terms.free(low := _clamped(start.low), _clamped(stop.high - 1, low)))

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
            _Exit(region, cond, after) for region, cond in zip(regions, paths, strict=False)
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
