"""Which values are the same for a whole workgroup, and whether barriers stand where all of it passes.

The analysis follows the flow: a variable becomes uniform again when a uniform value is assigned to it
under uniform control. Loops are repeated until nothing more becomes varying.
"""

from __future__ import annotations

from ferrule.ir import nodes as ir
from ferrule.ir.verify.report import Fault, Report


def check_uniformity(kernel: ir.Kernel, report: Report) -> None:
    analysis = _Analysis(kernel, report.varying)
    analysis.block(kernel.body, divergent=False)
    report.errors += analysis.faults.values()


def varying_variables(function: ir.Function) -> set[str]:
    """The variables of a function that vary when its parameters do."""
    ever = {parameter.name for parameter in function.parameters}
    _Analysis(None, ever).block(function.body, divergent=False)
    return ever


class _Analysis:
    def __init__(self, kernel: ir.Kernel | None, ever: set[str]) -> None:
        # Another invocation may be writing any other buffer, so only these give uniform loads.
        self.constant = {b.name for b in kernel.buffers if b.access == "read"} if kernel else set()
        self.ever = ever
        self.now = set(ever)
        self.faults: dict[int, Fault] = {}
        # What varied at each loop's head, which a later visit starts from. Without it nested loops
        # would take exponential time.
        self.at_head: dict[int, set[str]] = {}

    def varies(self, expr: ir.Expr) -> bool:
        match expr:
            case ir.Var(name):
                return name in self.now
            case ir.Id(kind):
                return kind == "local"
            case ir.Load(buffer) if buffer not in self.constant:
                return True
            case ir.SubgroupReduce():
                return False
        return any(map(self.varies, ir.operands(expr)))

    def set(self, var: ir.Var, varying: bool) -> None:
        if varying:
            self.now.add(var.name)
            self.ever.add(var.name)
        else:
            self.now.discard(var.name)

    def block(self, block: ir.Block, *, divergent: bool) -> None:
        for statement in block:
            if divergent:
                self.refuse_collectives(statement)
            match statement:
                case ir.Let(var, value):
                    self.set(var, self.varies(value))
                case ir.Assign(var, value):
                    self.set(var, divergent or self.varies(value))
                case ir.LoadRun(names, buffer, index):
                    for var in names:
                        self.set(var, buffer not in self.constant or self.varies(index))
                case ir.If():
                    self.branch(statement, divergent or self.varies(statement.condition))
                case ir.For():
                    self.loop(statement, divergent)

    def branch(self, statement: ir.If, divergent: bool) -> None:
        assigned = _assigned(statement)
        before = self.now & assigned
        self.block(statement.then, divergent=divergent)
        after_then = self.now & assigned
        self.now -= assigned
        self.now |= before
        self.block(statement.otherwise, divergent=divergent)
        self.now |= after_then

    def loop(self, statement: ir.For, divergent: bool) -> None:
        self.set(statement.var, self.varies(statement.start) or self.varies(statement.step))
        divergent = divergent or any(map(self.varies, ir.expressions(statement)))
        assigned = _assigned(statement)
        head = self.at_head.setdefault(id(statement), set())
        while True:
            head |= self.now & assigned
            self.now |= head
            self.block(statement.body, divergent=divergent)
            if self.now & assigned <= head:
                self.now |= head
                return

    def refuse_collectives(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Barrier):
            self.faults[id(statement)] = Fault("V010", "only some invocations reach this barrier", statement)
        elif any(isinstance(expr, ir.SubgroupReduce) for expr in ir.subexpressions(statement)):
            self.faults[id(statement)] = Fault(
                "V201", "only some invocations reach this reduction", statement
            )


def _assigned(statement: ir.Statement) -> set[str]:
    return {inner.var.name for inner in ir.walk((statement,)) if isinstance(inner, ir.Assign)}
