"""What passes over the IR share: copying nodes with changes, short ways to write new ones, and stack room."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ferrule import forks
from ferrule.dtypes import DType, int64
from ferrule.ir import nodes as ir
from ferrule.ir.operations import result_dtype

Node = TypeVar("Node")

#: Enough frames for any pass over a kernel that is within the limits.
_FRAMES = 4000
_limit_lock = forks.Lock()


@contextlib.contextmanager
def headroom() -> Iterator[None]:
    """Let passes recurse over a kernel, however deep their caller already is."""
    with _limit_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
    try:
        yield
    finally:
        with _limit_lock:
            sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)


@functools.cache
def _fields(cls: Any, annotation: str) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if annotation in field.type]


def _mapped(node: Any, annotation: str, change: Callable[[Any], Any]) -> Any:
    cls: Any = type(node)
    new = {name: change(getattr(node, name)) for name in _fields(cls, annotation)}
    return dataclasses.replace(node, **new) if new else node


def map_operands(node: Node, change: Callable[[ir.Expr], ir.Expr]) -> Node:
    """The statement or expression, with `change` applied to each expression directly in it, in order."""
    if isinstance(node, ir.Op):  # most nodes are
        return ir.Op(node.name, tuple(map(change, node.args)), node.dtype)  # type: ignore[return-value]
    new: Node = _mapped(node, "Expr", lambda x: tuple(map(change, x)) if isinstance(x, tuple) else change(x))
    return new


def map_blocks(statement: Node, change: Callable[[ir.Block], ir.Block]) -> Node:
    new: Node = _mapped(statement, "Block", change)
    return new


def substitute(expr: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """Apply `change` to every part of an expression, from the leaves up."""
    return change(map_operands(expr, lambda operand: substitute(operand, change)))


def substitute_block(block: ir.Block, change: Callable[[ir.Expr], ir.Expr]) -> ir.Block:
    return tuple(
        map_blocks(map_operands(s, lambda e: substitute(e, change)), lambda b: substitute_block(b, change))
        for s in block
    )


def const(value: Any, dtype: DType = int64) -> ir.Const:
    return ir.Const(dtype.numpy.type(value).item(), dtype)


def op(name: str, *args: ir.Expr | int) -> ir.Expr:
    """An operation. A Python integer takes the dtype of the last operand that has one."""
    dtype = next((arg.dtype for arg in reversed(args) if not isinstance(arg, int)), int64)
    typed = tuple(const(arg, dtype) if isinstance(arg, int) else arg for arg in args)
    return ir.Op(name, typed, result_dtype(name, tuple(arg.dtype for arg in typed)))


def cast(expr: ir.Expr, dtype: DType = int64) -> ir.Expr:
    return expr if expr.dtype is dtype else ir.Op("cast", (expr,), dtype)


def fold(name: str, exprs: list[ir.Expr]) -> ir.Expr:
    return functools.reduce(functools.partial(op, name), exprs)


def local_number(kernel: ir.Kernel) -> ir.Expr:
    """The invocation's number within its workgroup."""
    number: ir.Expr = ir.Id("local", len(kernel.workgroup) - 1)
    for axis in reversed(range(len(kernel.workgroup) - 1)):
        number = op("add", op("multiply", number, kernel.workgroup[axis]), ir.Id("local", axis))
    return number


def needed_variables(block: ir.Block) -> set[ir.Expr]:
    """Those whose values are used, other than by copies into variables that aren't needed."""
    copies, pending = defaultdict[ir.Expr, list[ir.Expr]](list), list[ir.Expr]()
    for statement in ir.walk(block):
        if isinstance(statement, ir.Let | ir.Assign) and isinstance(statement.value, ir.Var):
            copies[statement.var].append(statement.value)
        else:
            pending += (expr for expr in ir.subexpressions(statement) if isinstance(expr, ir.Var))
    for var in pending:  # which grows meanwhile
        pending += copies.pop(var, ())
    return set(pending)


def unused_prefix(kernel: ir.Kernel) -> str:
    """A start that no name in the kernel has."""
    names = [named.name for named in kernel.buffers] + [var.name for var in kernel.scalars]
    for statement in ir.walk(kernel.body):
        names += [var.name for var in ir.declared(statement)]
        names += [statement.var.name] if isinstance(statement, ir.For) else []
        names += [statement.name] if isinstance(statement, ir.Region) else []
    return "#" * (1 + max((len(name) - len(name.lstrip("#")) for name in names), default=0))
