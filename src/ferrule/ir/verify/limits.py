"""Size limits. They are checked without recursion, so that the other checks may recurse."""

from __future__ import annotations

from ferrule.ir import nodes as ir
from ferrule.ir.verify.report import Findings

MAX_NESTING = 64
#: Regions are counted apart, since every call, `break` and `continue` has one.
MAX_REGIONS = 192
MAX_STATEMENTS = 100_000
MAX_EXPRESSION_DEPTH = 128
#: One node may stand in many places, so a shallow expression can still be vast.
MAX_NODES = 2_000_000


def check_limits(findings: Findings) -> None:
    kernel = findings.kernel
    exprs = [expr for b in kernel.buffers for expr in (b.count, b.predicate) if expr is not None]
    pending = [(kernel.body, 0, 0)]
    count = -1  # the top-level region is free
    while pending:
        block, depth, regions = pending.pop()
        count += len(block)
        if count > MAX_STATEMENTS:
            return findings.add("V019", f"the kernel has over {MAX_STATEMENTS:,} statements")
        if block and (depth > MAX_NESTING or regions > MAX_REGIONS):
            what = (
                f"statements nest over {MAX_NESTING}"
                if depth > MAX_NESTING
                else f"regions nest over {MAX_REGIONS}"
            )
            return findings.add("V018", f"{what} deep", site=block[0].site)
        for statement in block:
            exprs += ir.expressions(statement)
            for inner in ir.blocks(statement):
                is_region = type(statement) is ir.Region
                pending.append((inner, depth + (not is_region), regions + is_region))
    _check_expressions(exprs, findings)


def _check_expressions(level: list[ir.Expr], findings: Findings) -> None:
    count = 0
    for _ in range(MAX_EXPRESSION_DEPTH):
        below: list[ir.Expr] = []
        for expr in level:
            below += ir.operands(expr)
            if count + len(below) > MAX_NODES:
                return findings.add("V033", f"the expressions have over {MAX_NODES:,} parts")
        if not below:
            return None
        level, count = below, count + len(below)
    findings.add("V033", f"an expression nests over {MAX_EXPRESSION_DEPTH} deep")
