"""Kernels as text for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ferrule.ir import nodes as ir
from ferrule.ir.operations import CONVERSIONS

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
}


def format_kernel(kernel: ir.Kernel) -> str:
    parameters = [f"{b.name}: {b.access} {b.dtype.token}[]" for b in kernel.parameters]
    parameters += [f"{s.name}: {s.dtype.token}" for s in kernel.scalars]
    workgroup = "x".join(map(str, kernel.workgroup))
    lines = [f"kernel {kernel.name}({', '.join(parameters)}) workgroup {workgroup}:"]
    lines += [f"  shared {b.name}: {b.dtype.token}[{_expr(b.count)}]" for b in kernel.buffers if b.count]
    return "\n".join([*lines, *_block(kernel.body, "  ")])


def _block(block: ir.Block, indent: str) -> Iterator[str]:
    for statement in block:
        yield indent + format_statement(statement)
        for position, inner in enumerate(ir.blocks(statement)):
            if position and inner:
                yield indent + "else:"
            yield from _block(inner, indent + "  ")


def format_statement(statement: ir.Statement) -> str:
    """The statement's own line, without its blocks."""
    match statement:
        case ir.Let(var, value):
            return f"let {var.name} = {_expr(value)}"
        case ir.Assign(var, value):
            return f"{var.name} = {_expr(value)}"
        case ir.LoadRun(names, buffer, index):
            return f"let {_list(names)} = {buffer}[{_expr(index)}:]"
        case ir.Store(buffer, index, values):
            return f"{buffer}[{_expr(index)}{':' * (len(values) > 1)}] = {_list(values)}"
        case ir.Prefetch(buffer, index):
            return f"prefetch {buffer}[{_expr(index)}]"
        case ir.If(condition):
            return f"if {_expr(condition)}:"
        case ir.For(var, start, stop, step):
            return f"for {var.name} in range({_list((start, stop, step))}):"
    return f"{type(statement).__name__.lower()} {_list(ir.expressions(statement))}".strip()


def _list(exprs: Iterable[ir.Expr]) -> str:
    return ", ".join(map(_expr, exprs))


def _expr(expr: ir.Expr) -> str:
    match expr:
        case ir.Const(value):
            return repr(value)
        case ir.Var(name):
            return name
        case ir.Op(name, args) if name in _INFIX:
            return f" {_INFIX[name]} ".join(
                f"({_expr(a)})" if isinstance(a, ir.Op) else _expr(a) for a in args
            )
        case ir.Op(name, args, dtype):
            return f"{name}({_list(args)}{f', {dtype.token}' * (name in CONVERSIONS)})"
        case ir.Load(buffer, index):
            return f"{buffer}[{_expr(index)}]"
        case ir.Id(kind, axis):
            return f"{kind}_id({axis})"
        case ir.SubgroupReduce(combine, value):
            return f"subgroup_{combine}({_expr(value)})"
