"""Subgroup operations through shared memory, and the uniform control that their barriers need.

WGSL's own subgroups are of no use here: their size varies, and nothing says which invocations form one.
"""

from __future__ import annotations

from dataclasses import replace

from ferrule.dtypes import DType, bool_, uint32
from ferrule.engines.webgpu.rewriting import Rewriter
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Value
from ferrule.ir.operations import identity
from ferrule.ir.predication import Predication
from ferrule.ir.rewrite import const, local_number, op, unused_prefix
from ferrule.ir.verify.uniformity import Level, Uniformity

#: The scope of a barrier that orders only shared memory, and that whole subgroups may stay away from.
SUBGROUP = "subgroup"


def without_subgroups(kernel: ir.Kernel) -> ir.Kernel:
    if not any(isinstance(s, ir.Let) and isinstance(s.value, ir.Subgroup) for s in ir.walk(kernel.body)):
        return kernel
    return _Exchanges(kernel).run()


class _Exchanges(Rewriter):
    """Each lane puts its value in a table, and reads those of the others between two barriers."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        #: Whether lanes may be absent from an operation. They then add nothing to it, as on the CPU.
        self.partial = any(found.code == "V208" for found in Uniformity.of(kernel).divergences())

    def run(self) -> ir.Kernel:
        self.announce(self.let(local_number(self.source)), False)
        start, kernel = tuple(self._blocks[0]), super().run()
        return replace(kernel, body=(*start, *kernel.body))

    def table(self, name: str, dtype: DType) -> ir.Buffer:
        buffer = ir.Buffer(self.prefix + name, dtype, "shared", const(self.source.size))
        return buffer if buffer in self.buffers else self.buffer(buffer)

    def statement(self, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.Let) and isinstance(expr := statement.value, ir.Subgroup)):
            return self.add(statement)
        own, data = self.let(local_number(self.source)), self.value(expr.value)
        first = own - own % self.source.subgroup
        end = (first + self.source.subgroup).min(self.source.size)
        table = self.table(f"lanes_{data.dtype}", data.dtype)
        self.store(table, own, [data])
        self.announce(own, True)
        self.add(ir.Barrier(SUBGROUP))
        if isinstance(expr, ir.SubgroupShuffle):
            result = self.load(table, first + self.value(expr.lane).cast(own.dtype) % (end - first))
        else:
            result = self.combined(expr, table, first, own + 1 if isinstance(expr, ir.SubgroupScan) else end)
        self.add(ir.Barrier(SUBGROUP))
        self.announce(own, False)
        self.add(ir.Let(statement.var, result.expr))

    def announce(self, lane: Value, present: bool) -> None:
        if self.partial:
            self.store(self.table("present", bool_), lane, [self.constant(present, bool_)])

    def combined(
        self,
        expr: ir.SubgroupReduce | ir.SubgroupScan | ir.SubgroupBallot,
        table: ir.Buffer,
        first: Value,
        end: Value,
    ) -> Value:
        combine = "or" if isinstance(expr, ir.SubgroupBallot) else expr.combine
        total = self.variable(self.constant(identity(combine, expr.dtype), expr.dtype))
        with self.loop(first, end) as lane:
            term = self.load(table, lane)
            if isinstance(expr, ir.SubgroupBallot):
                term = term.cast(uint32) << (lane - first).cast(uint32)
            new: Value = total.apply(combine, term)
            if self.partial:
                new = self.load(self.table("present", bool_), lane).select(new, total)
            total.assign(new)
        return total


def with_uniform_barriers(kernel: ir.Kernel) -> ir.Kernel:
    """A barrier that a part of the workgroup misses can hang a GPU, so all go to each, running or not."""
    barriers = [s for s in ir.walk(kernel.body) if isinstance(s, ir.Barrier)]
    divergent = Uniformity.of(kernel).statements_above(Level.WORKGROUP) if barriers else frozenset()
    if not any(id(barrier) in divergent for barrier in barriers):
        return kernel
    lockstep = _Lockstep(unused_prefix(kernel), divergent)
    start = (ir.Let(lockstep.seen, ir.Load(lockstep.tally.name, const(0), uint32)), ir.Barrier(SUBGROUP))
    body = (*start, *lockstep.run(kernel.body, const(True, bool_)))
    return replace(kernel, buffers=(*kernel.buffers, lockstep.tally), body=body)


class _Lockstep(Predication):
    """A vote adds to a tally that is never cleared, and compares it with what it was after the last.

    It may start as anything: wgpu doesn't clear shared memory, though the standard does.
    """

    def __init__(self, prefix: str, divergent: frozenset[int]) -> None:
        super().__init__(prefix, checked=False)
        self.divergent = divergent
        self.tally = ir.Buffer(prefix + "tally", uint32, "shared", const(1))
        self.seen = ir.Var(prefix + "seen", uint32)

    def construct(self, statement: ir.Statement, out: list[ir.Statement]) -> None:
        if isinstance(statement, ir.Barrier):
            self.checked = statement.scope != SUBGROUP and id(statement) in self.divergent
        super().construct(statement, out)

    def anyone(self, out: list[ir.Statement]) -> ir.Var:
        old = ir.Var(f"{self.prefix}v{next(self.numbers)}", uint32)
        vote = ir.Atomic(old, "add", self.tally.name, const(0), (const(1, uint32),))
        out += [ir.If(self.running, (vote,)), ir.Barrier(SUBGROUP)]
        now = self.named(ir.Load(self.tally.name, const(0), uint32), out)
        changed = self.named(op("not_equal", now, self.seen), out)
        out += [ir.Assign(self.seen, now), ir.Barrier(SUBGROUP)]
        return changed
