"""Making every barrier stand under uniform control, whatever the kernel's branches and exits do.

Each invocation gets a variable that is 0 while it runs, and else names the construct whose end it waits for.
Everyone then goes through every branch that holds a barrier, and round such a loop until a vote finds nobody
left in it. A barrier that only some of the running invocations reach is a trap.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from ferrule.dtypes import bool_, int64
from ferrule.ir import nodes as ir
from ferrule.ir.rewrite import const, map_blocks, op

#: What stands for a lane past the end of the workgroup.
_ABSENT = -1


def holds_barrier(statement: ir.Statement) -> bool:
    return any(isinstance(inner, ir.Barrier) for inner in ir.walk((statement,)))


class Predication:
    def __init__(self, prefix: str, *, checked: bool) -> None:
        self.prefix = prefix
        self.checked = checked
        self.numbers = itertools.count(1)
        self.waiting = ir.Var(f"{prefix}waiting", int64)
        self.running = op("equal", self.waiting, 0)
        self.regions: dict[str, int] = {}
        #: These gather a result from all the invocations.
        self.votes: set[str] = set()

    def run(self, body: ir.Block, present: ir.Expr) -> ir.Block:
        return (ir.Let(self.waiting, op("where", present, const(0), _ABSENT)), *self.block(body))

    def named(self, value: ir.Expr, out: list[ir.Statement]) -> ir.Var:
        out.append(ir.Let(var := ir.Var(f"{self.prefix}v{next(self.numbers)}", value.dtype), value))
        return var

    def wait(self, who: ir.Expr, construct: int) -> ir.Statement:
        return ir.Assign(self.waiting, op("where", who, construct, self.waiting))

    def resume(self, construct: int) -> ir.Statement:
        return self.wait(op("equal", self.waiting, construct), 0)

    def anyone(self, out: list[ir.Statement]) -> ir.Var:
        vote = self.named(const(False, bool_), out)
        self.votes.add(vote.name)
        out += [ir.Assign(vote, op("or", vote, ir.SubgroupReduce("or", self.running, bool_))), ir.Barrier()]
        return vote

    def synchronizes(self, statement: ir.Statement) -> bool:
        return holds_barrier(statement)

    def block(self, block: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        for synchronizes, statements in itertools.groupby(block, self.synchronizes):
            if synchronizes:
                for statement in statements:
                    self.construct(statement, out)
            else:
                self.guarded(tuple(statements), out)
        return tuple(out)

    def guarded(self, statements: ir.Block, out: list[ir.Statement]) -> None:
        name, inner = f"{self.prefix}r{next(self.numbers)}", list[ir.Statement]()

        def redirected(block: ir.Block) -> ir.Block:
            last = block[-1] if block else None
            if isinstance(last, ir.Exit) and last.region in self.regions:
                return (
                    *redirected(block[:-1]),
                    ir.Assign(self.waiting, const(self.regions[last.region])),
                    ir.Exit(name),
                )
            return tuple(map_blocks(statement, redirected) for statement in block)

        for statement in redirected(statements):
            if isinstance(statement, ir.Let | ir.Atomic):  # whose variable must outlive the guard
                var = statement.var
                out.append(ir.Let(var, const(0, var.dtype)))
                held = ir.Var(f"{self.prefix}v{next(self.numbers)}", var.dtype)
                inner += [replace(statement, var=held), ir.Assign(var, held)]
            else:
                inner.append(statement)
        out.append(ir.If(self.running, (ir.Region(name, tuple(inner)),)))

    def construct(self, statement: ir.Statement, out: list[ir.Statement]) -> None:
        number = next(self.numbers)
        match statement:
            case ir.Barrier():
                if self.checked:
                    trap = ir.Trap((const(statement.site.line if statement.site else 0), const(0)))
                    out.append(ir.If(op("and", self.anyone(out), op("less", 0, self.waiting)), (trap,)))
                out.append(statement)
            case ir.Region(name, body):
                self.regions[name] = number
                out += [*self.block(body), self.resume(number)]
            case ir.If(condition, then, otherwise):
                out += [
                    self.wait(op("and", self.running, op("invert", condition)), number),
                    *self.block(then),
                ]
                other = next(self.numbers)
                out += [
                    self.wait(self.running, other),
                    self.resume(number),
                    *self.block(otherwise),
                    self.resume(other),
                ]
            case ir.For(var, start, stop, step, body):
                out.append(ir.Let(var, start))
                finished, step = op("less_equal", self.named(stop, out), var), self.named(step, out)
                test = self.wait(op("and", self.running, finished), number)
                out += [
                    self.loop([test], (*self.block(body), ir.Assign(var, op("add", var, step)))),
                    self.resume(number),
                ]
            case ir.Loop(body):
                out.append(self.loop([], self.block(body)))

    def loop(self, head: list[ir.Statement], body: ir.Block) -> ir.Statement:
        name = f"{self.prefix}r{next(self.numbers)}"
        leave = ir.If(op("invert", self.anyone(head)), (ir.Exit(name),))
        return ir.Region(name, (ir.Loop((*head, leave, *body)),))
