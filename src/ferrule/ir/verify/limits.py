"""Size limits. They are checked without recursion, so that the other checks may recurse."""

from __future__ import annotations

from ferrule.ir import nodes as ir
from ferrule.ir.verify.report import Report

MAX_NESTING = 64
MAX_STATEMENTS = 100_000
MAX_EXPRESSION_DEPTH = 128


def check_limits(body: ir.Block, report: Report) -> None:
    pending = [(body, 0)]
    count = 0
    while pending:
        block, depth = pending.pop()
        count += len(block)
        if count > MAX_STATEMENTS:
            return report.add("V019", f"the kernel has over {MAX_STATEMENTS} statements")
        if block and depth > MAX_NESTING:
            return report.add("V018", f"statements nest more than {MAX_NESTING} deep")
        for statement in block:
            pending += [(inner, depth + 1) for inner in ir.blocks(statement)]
            if _too_deep(ir.expressions(statement)):
                return report.add("V033", f"an expression nests more than {MAX_EXPRESSION_DEPTH} deep")


def _too_deep(level: tuple[ir.Expr, ...]) -> bool:
    for _ in range(MAX_EXPRESSION_DEPTH):
        level = tuple({id(arg): arg for expr in level for arg in ir.operands(expr)}.values())
        if not level:
            return False
    return True
