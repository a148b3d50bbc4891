"""Writing kernels and functions from Python, one statement at a time."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ferrule.dtypes import DType, int64
from ferrule.ir import nodes as ir
from ferrule.ir.scalar import Scalar


class Value(Scalar):
    """A constant or a named result. Each operation on it appends one `Let` to its builder."""

    __slots__ = ("builder", "dtype", "expr")

    def __init__(self, builder: Builder, expr: ir.Const | ir.Var) -> None:
        self.builder = builder
        self.expr = expr
        self.dtype = expr.dtype

    def constant(self, value: Any, dtype: DType) -> Value:
        return self.builder.constant(value, dtype)

    def make(self, name: str, args: tuple[Value, ...], dtype: DType) -> Value:
        return self.builder.let(ir.Op(name, tuple(arg.expr for arg in args), dtype))


class Variable(Value):
    """A value that `assign` changes. Each use reads what it holds at that point."""

    __slots__ = ()

    def lift(self, other: Any) -> Any:
        return other if isinstance(other, Value) else self.constant(other, self.dtype)

    def assign(self, value: Any) -> None:
        assert isinstance(self.expr, ir.Var)
        self.builder.add(ir.Assign(self.expr, self.lift(value).expr))


class Builder:
    def __init__(self) -> None:
        self.buffers: list[ir.Buffer] = []
        self.scalars: list[ir.Var] = []
        self._blocks: list[list[ir.Statement]] = [[]]
        self._numbers = itertools.count()

    def kernel(self, name: str, workgroup: int | tuple[int, ...], subgroup: int | None = None) -> ir.Kernel:
        """The statements so far, as one region. By default the workgroup is one subgroup."""
        sizes = (workgroup,) if isinstance(workgroup, int) else workgroup
        body = (ir.Region(name, tuple(self._blocks[0])),)
        lanes = subgroup or math.prod(sizes)
        return ir.Kernel(name, sizes, tuple(self.buffers), tuple(self.scalars), body, lanes)

    def function(self, name: str, result: Value) -> ir.Function:
        return ir.Function(name, tuple(self.scalars), tuple(self._blocks[0]), result.expr)

    def buffer(self, buffer: ir.Buffer) -> ir.Buffer:
        self.buffers.append(buffer)
        return buffer

    def scalar(self, dtype: DType, hint: str = "s") -> Value:
        """Declare the next scalar parameter."""
        self.scalars.append(self._fresh(dtype, hint))
        return Value(self, self.scalars[-1])

    def add(self, statement: ir.Statement) -> None:
        self._blocks[-1].append(statement)

    def constant(self, value: Any, dtype: DType = int64) -> Value:
        return Value(self, ir.Const(dtype.numpy.type(value).item(), dtype))

    def let(self, expr: ir.Expr, hint: str = "v") -> Value:
        var = self._fresh(expr.dtype, hint)
        self.add(ir.Let(var, expr))
        return Value(self, var)

    def variable(self, initial: Value, hint: str = "acc") -> Variable:
        return Variable(self, self.let(initial.expr, hint).expr)

    def load(self, buffer: ir.Buffer, index: Value | int) -> Value:
        return self.let(ir.Load(buffer.name, self._index(index), buffer.dtype))

    def load_run(self, buffer: ir.Buffer, index: Value | int, count: int) -> list[Value]:
        names = tuple(self._fresh(buffer.dtype, "v") for _ in range(count))
        self.add(ir.LoadRun(names, buffer.name, self._index(index)))
        return [Value(self, name) for name in names]

    def store(self, buffer: ir.Buffer, index: Value | int, values: Sequence[Value]) -> None:
        self.add(ir.Store(buffer.name, self._index(index), tuple(value.expr for value in values)))

    def atomic(self, operation: str, buffer: ir.Buffer, index: Value | int, *values: Value) -> Value:
        old = self._fresh(buffer.dtype, "v")
        self.add(ir.Atomic(old, operation, buffer.name, self._index(index), tuple(v.expr for v in values)))
        return Value(self, old)

    @property
    def depth(self) -> int:
        return len(self._blocks)

    @contextlib.contextmanager
    def hoisted(self, depth: int) -> Iterator[None]:
        """Append to an enclosing block, ahead of the branches and loops that are still open inside it."""
        inner = self._blocks[depth:]
        del self._blocks[depth:]
        yield
        self._blocks += inner

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self._blocks.append([])
        yield
        then = tuple(self._blocks.pop())
        self.add(ir.If(condition.expr, then))

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        branch = self._blocks[-1].pop()
        assert isinstance(branch, ir.If)
        self._blocks.append([])
        yield
        otherwise = tuple(self._blocks.pop())
        self.add(ir.If(branch.condition, branch.then, otherwise))

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        var = self._fresh(int64, "i")
        self._blocks.append([])
        yield Value(self, var)
        body = tuple(self._blocks.pop())
        self.add(ir.For(var, self._index(start), self._index(stop), self._index(step), body))

    @contextlib.contextmanager
    def region(self, name: str, *, exclusive: bool = False) -> Iterator[ir.Exit]:
        """A region. Add the statement that it gives to leave it."""
        self._blocks.append([])
        yield ir.Exit(name)
        body = tuple(self._blocks.pop())
        self.add(ir.Region(name, body, exclusive))

    @contextlib.contextmanager
    def forever(self) -> Iterator[ir.Exit]:
        """A loop that runs until the statement that it gives."""
        with self.region(f"loop{next(self._numbers)}") as leave:
            self._blocks.append([])
            yield leave
            body = tuple(self._blocks.pop())
            self.add(ir.Loop(body))

    def _index(self, index: Value | int) -> ir.Expr:
        return index.expr if isinstance(index, Value) else ir.Const(index, int64)

    def _fresh(self, dtype: DType, hint: str) -> ir.Var:
        return ir.Var(f"{hint}{next(self._numbers)}", dtype)
