"""What one thread computes by itself: variables, arithmetic and control flow, as scalar LLVM."""

from __future__ import annotations

import math
from collections import Counter

from ferrule.dtypes import DType, int64, uint64
from ferrule.engines.llvm.operations import literal, native, type_of
from ferrule.engines.llvm.text import Function, Value, Variable
from ferrule.errors import UnsupportedError, UnsupportedOperation
from ferrule.ir import nodes as ir
from ferrule.ir.math import library_function

#: The statements that the calls of one math function may add to a kernel by being inlined.
_INLINE_BUDGET = 2400
#: No access is wider, in elements, so a larger divisor tells nothing more.
_WIDEST = 16


class Thread:
    def __init__(self, fn: Function, body: ir.Block) -> None:
        self.fn = fn
        self.assigned = ir.assigned(body)
        operations = (e for s in ir.walk(body) for e in ir.subexpressions(s) if isinstance(e, ir.Op))
        self.calls = Counter(operation.name for operation in operations)
        self.values: dict[str, Value | Variable] = {}
        self.divisors: dict[str, int] = {}
        self.exits: dict[str, str] = {}

    def declare(self, var: ir.Var, value: Value, divisor: int = 1) -> None:
        changes = var.name in self.assigned
        self.values[var.name] = Variable(value) if changes else value
        self.divisors[var.name] = 1 if changes else divisor

    def divisor(self, expr: ir.Expr) -> int:
        """A power of two that always divides an index. It is what makes an access wide."""
        if expr.dtype not in (int64, uint64):
            return 1
        match expr:
            case ir.Const(value):
                return math.gcd(value, _WIDEST)
            case ir.Var(name):
                return self.divisors[name]
            case ir.Op("multiply", (a, b)):
                return min(self.divisor(a) * self.divisor(b), _WIDEST)
            case ir.Op("add" | "subtract" | "minimum" | "maximum" | "cast", args):
                return min(map(self.divisor, args))
        return 1

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        fn = self.fn
        match statement:
            case ir.Let(var, value):
                self.declare(var, self.expression(value), self.divisor(value))
            case ir.Assign(var, value):
                self.values[var.name].set(self.expression(value))  # type: ignore[union-attr]
            case ir.If(condition, then, otherwise):
                fn.branch(self.expression(condition), lambda: self.block(then), lambda: self.block(otherwise))
            case ir.For(var, start, stop, step, body):
                with fn.range(*map(self.expression, (start, stop, step))) as position:
                    self.declare(var, position, min(self.divisor(start), self.divisor(step)))
                    self.block(body)
            case ir.Loop(body):
                with fn.forever():
                    self.block(body)
            case ir.Region(name, body):
                outer, self.exits = self.exits, {**self.exits, name: fn.label()}
                self.block(body)
                fn.start(self.exits[name])
                self.exits = outer
            case ir.Exit(name):
                fn.jump(self.exits[name])
            case _:
                self.other_statement(statement)

    def expression(self, expr: ir.Expr) -> Value:
        match expr:
            case ir.Var(name):
                value = self.values[name]
                return value.get() if isinstance(value, Variable) else value
            case ir.Const(constant, dtype):
                return literal(self.fn, constant, dtype)
            case ir.Op(name, args, dtype):
                return self.apply(name, args[0].dtype, dtype, *map(self.expression, args))
        return self.other_expression(expr)

    def apply(self, name: str, operand: DType, result: DType, *values: Value) -> Value:
        if emit := native(name, operand, result):
            return emit(*values)
        function = library_function(name, operand)
        if function is None:
            raise UnsupportedError(f"CUDA has no {name} for {operand}", reason=UnsupportedOperation(name))
        if function.name not in self.fn.module.functions:
            self.define(function, self.calls[name])
        return self.fn.call(type_of(result), function.name, *values)

    def define(self, function: ir.Function, calls: int) -> None:
        is_small = calls <= 1 or calls * sum(1 for _ in ir.walk(function.body)) <= _INLINE_BUDGET
        types = [type_of(parameter.dtype) for parameter in function.parameters]
        fn = self.fn.module.function(
            function.name, type_of(function.result.dtype), types, "internal", "alwaysinline" * is_small
        )
        inner = Thread(fn, function.body)
        for parameter, value in zip(function.parameters, fn.args, strict=True):
            inner.declare(parameter, value)
        inner.block(function.body)
        fn.ret(inner.expression(function.result))

    def other_statement(self, statement: ir.Statement) -> None:
        raise AssertionError(f"a function can't hold a {type(statement).__name__}")

    def other_expression(self, expr: ir.Expr) -> Value:
        raise AssertionError(f"a function can't hold a {type(expr).__name__}")
