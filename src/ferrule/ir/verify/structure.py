"""Declarations, scopes and access rights."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ferrule.ir import nodes as ir
from ferrule.ir.verify.report import Report


class _Declared(NamedTuple):
    var: ir.Var
    depth: int
    is_loop: bool


def check_structure(kernel: ir.Kernel, report: Report) -> None:
    if not kernel.workgroup or min(kernel.workgroup) < 1:
        report.add("V106", f"the workgroup is {kernel.workgroup}")
    for name, count in Counter(buffer.name for buffer in kernel.buffers).items():
        if count > 1:
            report.add("V107", f"{count} buffers are named {name}")
    for buffer in kernel.buffers:
        empty = buffer.count is None or (isinstance(buffer.count, ir.Const) and buffer.count.value < 1)
        if buffer.access == "shared" and empty:
            report.add("V109", f"the shared buffer {buffer.name} has no elements")
    _Scopes(kernel, report).block(kernel.body, 0, kernel.scalars)


class _Scopes:
    def __init__(self, kernel: ir.Kernel, report: Report) -> None:
        self.report = report
        self.buffers = {buffer.name: buffer for buffer in kernel.buffers}
        self.visible: dict[str, _Declared] = {}

    def block(self, block: ir.Block, depth: int, given: tuple[ir.Var, ...] = ()) -> None:
        outer = len(self.visible)
        for var in given:
            self.declare(_Declared(var, depth, is_loop=depth > 0), None)
        for statement in block:
            self.statement(statement, depth)
        while len(self.visible) > outer:
            self.visible.popitem()

    def declare(self, new: _Declared, where: ir.Statement | None) -> None:
        old = self.visible.setdefault(new.var.name, new)
        if old is not new and old.depth == new.depth:
            self.report.add("V032", f"{new.var.name} is declared twice in one block", where)
        elif old is not new:
            self.report.add("V008", f"{new.var.name} shadows an outer variable", where)

    def statement(self, statement: ir.Statement, depth: int) -> None:
        for expr in ir.subexpressions(statement):
            if isinstance(expr, ir.Var):
                self.use(expr, "V066", "V200", statement)
            elif isinstance(expr, ir.Load):
                self.access(expr.buffer, expr.index, 1, "V065", statement)
        match statement:
            case ir.Let(var):
                self.declare(_Declared(var, depth, False), statement)
            case ir.LoadRun(names, buffer, index):
                self.access(buffer, index, len(names), "V065", statement)
                for var in names:
                    self.declare(_Declared(var, depth, False), statement)
            case ir.Assign(var):
                if self.use(var, "V120", "V045", statement) and self.visible[var.name].is_loop:
                    self.report.add("V011", f"the loop variable {var.name} is assigned", statement)
            case ir.Store(buffer, index, values):
                self.access(buffer, index, len(values), "V064", statement)
                if buffer in self.buffers and self.buffers[buffer].access == "read":
                    self.report.add("V063", f"{buffer} is read-only", statement)
            case ir.Prefetch(buffer) if buffer not in self.buffers:
                self.report.add("V065", f"no buffer is named {buffer}", statement)
            case ir.If(_, then, otherwise):
                self.block(then, depth + 1)
                self.block(otherwise, depth + 1)
            case ir.For(var, step=step, body=body):
                if isinstance(step, ir.Const) and step.value < 1:
                    self.report.add("V202", f"the loop's step is {step.value}", statement)
                self.block(body, depth + 1, (var,))

    def use(self, var: ir.Var, if_missing: str, if_retyped: str, where: ir.Statement) -> bool:
        declared = self.visible.get(var.name)
        if declared is None:
            self.report.add(if_missing, f"{var.name} is not in scope", where)
        elif declared.var.dtype is not var.dtype:
            self.report.add(if_retyped, f"{var.name} is {declared.var.dtype}, not {var.dtype}", where)
        return declared is not None

    def access(self, name: str, index: ir.Expr, width: int, if_missing: str, where: ir.Statement) -> None:
        if name not in self.buffers:
            self.report.add(if_missing, f"no buffer is named {name}", where)
        elif isinstance(index, ir.Const):
            count = self.buffers[name].count
            if index.value < 0 or (isinstance(count, ir.Const) and index.value + width > count.value):
                self.report.add("V036", f"{name}[{index.value}] is out of range", where)
