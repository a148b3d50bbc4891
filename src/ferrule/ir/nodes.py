"""The kernel IR: what one invocation does, as structured statements over flat buffers.

A launch runs a grid of workgroups, each of several invocations. On a GPU an invocation is a thread;
on a CPU it is a SIMD lane. Expressions have no side effects, and each knows its dtype.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from ferrule.dtypes import DType, int64
from ferrule.errors import Site


@dataclass(frozen=True, slots=True)
class Const:
    value: Any
    dtype: DType


@dataclass(frozen=True, slots=True)
class Var:
    name: str
    dtype: DType


@dataclass(frozen=True, slots=True)
class Op:
    """An entry of `ferrule.ir.operations`, with the meaning that it has on arrays."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType


@dataclass(frozen=True, slots=True)
class Load:
    buffer: str
    index: Expr
    dtype: DType


@dataclass(frozen=True, slots=True)
class Id:
    kind: Literal["local", "group"]
    axis: int = 0
    dtype: ClassVar[DType] = int64


@dataclass(frozen=True, slots=True)
class SubgroupReduce:
    """`value` combined over the subgroup by the operation `combine`, in an unspecified but fixed order."""

    combine: str
    value: Expr
    dtype: DType


Expr: TypeAlias = Const | Var | Op | Load | Id | SubgroupReduce


@dataclass(frozen=True, slots=True)
class Statement:
    site: Site | None = field(default=None, kw_only=True, compare=False)


Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class Let(Statement):
    """Declare a variable for the rest of the enclosing block."""

    var: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Assign(Statement):
    var: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class LoadRun(Statement):
    """Declare variables holding consecutive elements: one wide load on a GPU, a transposition on a CPU."""

    vars: tuple[Var, ...]
    buffer: str
    index: Expr


@dataclass(frozen=True, slots=True)
class Store(Statement):
    """Write consecutive elements from `index` on; most often just one."""

    buffer: str
    index: Expr
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Prefetch(Statement):
    """A hint that an element will be read soon. It is no access, so any index will do."""

    buffer: str
    index: Expr


@dataclass(frozen=True, slots=True)
class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True, slots=True)
class For(Statement):
    """`for var in range(start, stop, step)`, with a positive step. The bounds are read once."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block


@dataclass(frozen=True, slots=True)
class Barrier(Statement):
    """Wait for the whole workgroup, and see its writes."""


@dataclass(frozen=True, slots=True)
class Trap(Statement):
    """Fail the launch, reporting two `int64` values. The invocation carries on."""

    values: tuple[Expr, Expr]


@dataclass(frozen=True, slots=True)
class Buffer:
    """A `shared` buffer belongs to one workgroup and has a `count`, which may read the kernel's scalars."""

    name: str
    dtype: DType
    access: Literal["read", "write", "read_write", "shared"]
    count: Expr | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    name: str
    workgroup: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    scalars: tuple[Var, ...]
    body: Block

    @property
    def parameters(self) -> tuple[Buffer, ...]:
        """The buffers that a launch supplies, in order."""
        return tuple(buffer for buffer in self.buffers if buffer.access != "shared")


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A pure function of scalars. It must end, and not fail, on any values at all."""

    name: str
    parameters: tuple[Var, ...]
    body: Block
    result: Expr


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Op():
            return expr.args
        case Load():
            return (expr.index,)
        case SubgroupReduce():
            return (expr.value,)
    return ()


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """What the statement itself evaluates, apart from its blocks."""
    match statement:
        case Let() | Assign():
            return (statement.value,)
        case Store():
            return (statement.index, *statement.values)
        case LoadRun() | Prefetch():
            return (statement.index,)
        case If():
            return (statement.condition,)
        case For():
            return (statement.start, statement.stop, statement.step)
        case Trap():
            return statement.values
    return ()


def blocks(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case If():
            return (statement.then, statement.otherwise)
        case For():
            return (statement.body,)
    return ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order of the text."""
    pending = list(reversed(block))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks(statement)):
            pending += reversed(inner)


def subexpressions(statement: Statement) -> Iterator[Expr]:
    pending = list(expressions(statement))
    while pending:
        expr = pending.pop()
        yield expr
        pending += operands(expr)
