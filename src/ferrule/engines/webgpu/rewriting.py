"""What the passes before the emitter share, and the first of them."""

from __future__ import annotations

from dataclasses import replace

from ferrule.dtypes import DType, int64
from ferrule.ir import nodes as ir
from ferrule.ir.builder import Builder, Value
from ferrule.ir.rewrite import cast, map_blocks, map_operands, op, substitute, unused_prefix


class Rewriter(Builder):
    """Copies a kernel. A subclass's `statement` adds what is to stand in the place of each."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.source = kernel
        self.prefix = unused_prefix(kernel)
        self.buffers, self.scalars = list(kernel.buffers), list(kernel.scalars)

    def run(self) -> ir.Kernel:
        body = self.block(self.source.body)
        return replace(self.source, buffers=tuple(self.buffers), scalars=tuple(self.scalars), body=body)

    def block(self, block: ir.Block) -> ir.Block:
        self._blocks.append([])
        for statement in block:
            self.statement(map_blocks(statement, self.block) if ir.blocks(statement) else statement)
        return tuple(self._blocks.pop())

    def statement(self, statement: ir.Statement) -> None:
        raise NotImplementedError

    def value(self, expr: ir.Expr) -> Value:
        return Value(self, expr) if isinstance(expr, ir.Const | ir.Var) else self.let(expr)

    def _fresh(self, dtype: DType, hint: str) -> ir.Var:
        return super()._fresh(dtype, self.prefix + hint)


class Flattening(Rewriter):
    """Gives each load and subgroup operation a `Let`, and each access one element at an `int64` index."""

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Prefetch):
            return
        if isinstance(statement, ir.Let) and not any(map(_stands_alone, ir.parts(statement.value))):
            return self.add(statement)
        match statement := map_operands(statement, lambda expr: substitute(expr, self.hoist)):
            case ir.LoadRun(names, buffer, index):
                for var, at in zip(names, self.run_from(index, len(names)), strict=True):
                    self.add(ir.Let(var, ir.Load(buffer, at, var.dtype)))
            case ir.Store(buffer, index, values):
                for value, at in zip(values, self.run_from(index, len(values)), strict=True):
                    self.add(ir.Store(buffer, at, (value,)))
            case ir.Atomic():
                self.add(replace(statement, index=cast(statement.index)))
            case _:
                self.add(statement)

    def hoist(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Load):
            expr = replace(expr, index=cast(expr.index))
        return self.let(expr).expr if _stands_alone(expr) else expr

    def run_from(self, index: ir.Expr, count: int) -> list[ir.Expr]:
        start = self.value(cast(index, int64)).expr
        return [op("add", start, k) if k else start for k in range(count)]


def _stands_alone(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Load | ir.Subgroup)
