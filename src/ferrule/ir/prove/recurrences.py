"""The variables that a loop changes in one of the usual ways, and the loops that are better written out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ferrule.ir import nodes as ir

_SHIFTS = ("shift_left", "shift_right", "pow")


class Recurrence(NamedTuple):
    """Each iteration does `var = operation(var, amount)` once, by `add`, `subtract` or a constant shift."""

    var: ir.Var
    operation: str
    amount: ir.Expr


def find_recurrences(loop: ir.For | ir.Loop) -> dict[str, Recurrence]:
    statements = list(ir.walk((loop,)))
    counts = Counter(s.var.name for s in statements if isinstance(s, ir.Assign))
    inner = {var.name for s in statements for var in ir.declared(s)}
    changing = inner | set(counts) | {s.var.name for s in statements if isinstance(s, ir.For)}
    found = {}
    for statement in _always_run(loop.body, set()):
        if (
            isinstance(statement, ir.Assign)
            and counts[statement.var.name] == 1
            and statement.var.name not in inner
        ):
            recurrence = _recurrence(statement.var, statement.value)
            if recurrence and not any(
                isinstance(e, ir.Var) and e.name in changing for e in ir.parts(recurrence.amount)
            ):
                found[statement.var.name] = recurrence
    return found


def _always_run(block: ir.Block, regions: set[str]) -> Iterator[ir.Statement]:
    """The statements that every iteration which comes round again has run. `regions` lie within the loop."""
    for statement in block:
        if isinstance(statement, ir.Region):
            yield from _always_run(statement.body, regions | {statement.name})
        yield statement
        if regions & ir.escapes((statement,)):
            return


def _recurrence(var: ir.Var, value: ir.Expr) -> Recurrence | None:
    if not (isinstance(value, ir.Op) and var.dtype.kind in "iu" and len(value.args) == 2):
        return None
    name, (first, amount) = value.name, value.args
    if name in ("add", "multiply") and amount == var:
        first, amount = amount, first
    if first != var:
        return None
    if name in ("add", "subtract"):
        return Recurrence(var, name, amount)
    number = amount.value if isinstance(amount, ir.Const) else 0
    if name in ("multiply", "floor_divide") and number > 1 and number.bit_count() == 1:
        name, number = "shift_left" if name == "multiply" else "shift_right", number.bit_length() - 1
    if name in ("shift_left", "shift_right") and 0 < number < var.dtype.bits:
        return Recurrence(var, name, ir.Const(number, var.dtype))
    return None


def gains_from_unrolling(loop: ir.For) -> bool:
    """Whether the loop shifts by a variable, carries an integer, or passes a varying number of barriers."""
    statements = list(ir.walk(loop.body))
    inner = {var.name for s in statements for var in ir.declared(s)}
    carried = {name for name, var in ir.assigned(loop.body).items() if var.dtype.kind != "f"} - inner
    exprs = (expr for statement in statements for expr in ir.subexpressions(statement))
    return (
        bool(carried)
        or any(
            isinstance(e, ir.Op) and e.name in _SHIFTS and not isinstance(e.args[1], ir.Const) for e in exprs
        )
        or any(
            isinstance(s, ir.Barrier)
            for outer in statements
            if isinstance(outer, ir.If)
            for s in ir.walk((outer,))
        )
    )
