"""Statements and expressions as WGSL text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

from ferrule.dtypes import DType, int64, uint32
from ferrule.engines.webgpu.instructions import HIDE, instruction, literal, type_of
from ferrule.engines.webgpu.routines import routine
from ferrule.engines.webgpu.subgroups import SHARED_ONLY
from ferrule.engines.webgpu.target import Target, refusal
from ferrule.engines.webgpu.words import TRY_EXCHANGE
from ferrule.errors import InternalError
from ferrule.ir import nodes as ir
from ferrule.ir.rewrite import cast, op

#: WGSL allows braces this deep.
_MAX_DEPTH = 127
_ATOMICS = {"minimum": "Min", "maximum": "Max"} | {
    n: n.title() for n in ("add", "and", "or", "xor", "exchange")
}


class Module:
    """The functions of one shader.

    Every operation is a call, which drivers inline. In place, WGSL would evaluate those of constants while it
    compiles, by other rules: an overflow or a division by zero is an error there.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, str] = {}
        self.has_loops = False

    def type(self, dtype: DType) -> str:
        if (name := type_of(dtype, self.target)) in HIDE:
            self.functions[f"hide_{name}"] = HIDE[name]
        return name

    def function(self, name: str, operands: tuple[DType, ...], result: DType) -> str:
        """The name of the function for an operation, which is written if it is new."""
        dtypes = dict.fromkeys(str(dtype.token or dtype) for dtype in (*operands, result))
        title = "_".join([re.sub("^_", "raw_", name), *dtypes])
        if title not in self.functions:
            self.functions[title] = f"fn {title}{self._definition(name, operands, result)}"
        return title

    def _definition(self, name: str, operands: tuple[DType, ...], result: DType) -> str:
        types, returned = [self.type(dtype) for dtype in operands], self.type(result)
        if text := instruction(name, operands[0], result, self.target):
            parameters = ", ".join(map("{}: {}".format, "abc", types))
            return f"({parameters}) -> {returned} {{ return {text}; }}"
        function = routine(name, operands, result, self.target)
        if function is None:
            raise refusal(name, f"the WebGPU engine has no {name} for {operands[0]}", "run it on the CPU")
        body = Body(self, function.body)
        parameters = ", ".join(map("{}: {}".format, map(body.name, function.parameters), types))
        body.block(function.body)
        body.line(f"return {body.expression(function.result)};")
        return f"({parameters}) -> {returned} {body}"


class Memory(NamedTuple):
    name: str
    is_atomic: bool


class _Region(NamedTuple):
    name: str
    number: int


class Body:
    """One function.

    WGSL has no jumps, so an exit sets `leaving` to its region's number, and all is skipped from there to the
    region's end. An exit from the whole of a kernel is a `return`.
    """

    def __init__(self, module: Module, body: ir.Block) -> None:
        self.module = module
        self.assigned = ir.assigned(body)
        self.names: dict[str, str] = {}
        self.numbers = itertools.count(1)
        self.lines: list[str] = []
        self.depth = 1
        self.regions: list[_Region] = []
        self.leaves = False
        # What only a kernel has; the caller supplies it.
        self.memory: Mapping[str, Memory] = {}
        self.ids: Mapping[ir.Expr, ir.Expr] = {}

    def __str__(self) -> str:
        return "\n".join(["{", *["  var leaving = 0u;"] * self.leaves, *self.lines, "}"])

    def line(self, text: str) -> None:
        if self.depth >= _MAX_DEPTH:
            message = (
                f"this kernel's branches and early exits nest over {_MAX_DEPTH} deep, which WGSL forbids"
            )
            raise refusal("nesting", message, "split the kernel, or give its helpers fewer returns")
        self.lines.append("  " * self.depth + text)

    def open(self, text: str) -> None:
        self.line(f"{text} {{")
        self.depth += 1

    def close(self) -> None:
        self.depth -= 1
        self.line("}")

    def name(self, var: ir.Var) -> str:
        self.names[var.name] = identifier(var.name, next(self.numbers))
        return self.names[var.name]

    def declare(self, var: ir.Var, value: str, *, mutable: bool = False) -> None:
        keyword = "var" if mutable or var.name in self.assigned else "let"
        self.line(f"{keyword} {self.name(var)}: {self.module.type(var.dtype)} = {value};")

    def held(self, expr: ir.Expr) -> ir.Var:
        self.declare(var := ir.Var(f" {next(self.numbers)}", expr.dtype), self.expression(expr))
        return var

    def block(self, block: ir.Block) -> set[_Region]:
        """Gives the regions that may be being left at its end."""
        depth, pending, left = self.depth, set[_Region](), set[_Region]()
        for statement in block:
            if left:
                self.open("if leaving == 0u")
            pending |= (left := self.statement(statement))
        while self.depth > depth:
            self.close()
        return pending

    def nested(self, head: str, block: ir.Block) -> set[_Region]:
        self.open(head)
        pending = self.block(block)
        self.close()
        return pending

    def statement(self, statement: ir.Statement) -> set[_Region]:
        match statement:
            case ir.If(condition, then, otherwise):
                pending = self.nested(f"if {self.expression(condition)}", then)
                return pending | self.nested("else", otherwise) if otherwise else pending
            case ir.For() | ir.Loop():
                return self.loop(statement)
            case ir.Region():
                return self.region(statement)
            case ir.Exit():
                return self.exit(statement)
        self.action(statement)
        return set()

    def action(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(var, value):
                self.declare(var, self.expression(value))
            case ir.Assign(var, value):
                self.line(f"{self.names[var.name]} = {self.expression(value)};")
            case ir.Store(buffer, index, (value,)):
                form = "atomicStore(&{}, {});" if self.memory[buffer].is_atomic else "{} = {};"
                self.line(form.format(self.element(buffer, index), self.expression(value)))
            case ir.Atomic(var, operation, buffer, index, values):
                args = ", ".join(["&" + self.element(buffer, index), *map(self.expression, values)])
                if operation == TRY_EXCHANGE:
                    self.declare(var, f"atomicCompareExchangeWeak({args}).exchanged")
                else:
                    self.declare(var, f"atomic{_ATOMICS[operation]}({args})")
            case ir.Barrier("grid"):
                message = "WebGPU can't make one workgroup wait for another"
                raise refusal("grid barrier", message, "cut the kernel in two at the grid barrier")
            case ir.Barrier(scope):
                self.line("workgroupBarrier();" + " storageBarrier();" * (scope != SHARED_ONLY))
            case ir.Trap(values):
                self.line(f"trap({', '.join(self.words(value) for value in values)});")
            case _:
                raise InternalError(f"a {type(statement).__name__} must be lowered before an engine gets it")

    def loop(self, loop: ir.For | ir.Loop) -> set[_Region]:
        self.module.has_loops = True
        head = "loop"
        if isinstance(loop, ir.For):
            stop, step = self.held(loop.stop), self.held(loop.step)
            self.declare(loop.var, self.expression(loop.start), mutable=True)
            test, following = (
                self.expression(op(*args)) for args in (("less", loop.var, stop), ("add", loop.var, step))
            )
            head = f"for (; {test}; {self.names[loop.var.name]} = {following})"
        self.open(head)
        if pending := self.block(loop.body):
            self.line("if leaving != 0u { break; }")
        self.close()
        return pending

    def region(self, region: ir.Region) -> set[_Region]:
        self.regions.append(own := _Region(region.name, next(self.numbers)))
        pending = self.block(region.body)
        self.regions.pop()
        if own in pending:
            self.line(f"if leaving == {own.number}u {{ leaving = 0u; }}")
        return pending - {own}

    def exit(self, exit_: ir.Exit) -> set[_Region]:
        region = next((region for region in reversed(self.regions) if region.name == exit_.region), None)
        if region is None:
            self.line("return;")
            return set()
        self.leaves = True
        self.line(f"leaving = {region.number}u;")
        return {region}

    def words(self, value: ir.Expr) -> str:
        low, high = (cast(part, uint32) for part in (value, op("shift_right", value, 32)))
        return f"{self.expression(low)}, {self.expression(high)}"

    def element(self, buffer: str, index: ir.Expr) -> str:
        """No buffer has 2**32 words."""
        assert index.dtype is int64
        return f"{self.memory[buffer].name}[{self.expression(cast(index, uint32))}]"

    def expression(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Var(name):
                return self.names[name]
            case ir.Const(value, dtype):
                self.module.type(dtype)
                return literal(value, dtype, self.module.target)
            case ir.Op(name, args, dtype):
                function = self.module.function(name, tuple(arg.dtype for arg in args), dtype)
                return f"{function}({', '.join(map(self.expression, args))})"
            case ir.Load(buffer, index):
                element = self.element(buffer, index)
                return f"atomicLoad(&{element})" if self.memory[buffer].is_atomic else element
            case ir.Id():
                return self.expression(self.ids[expr])
        raise InternalError(f"a {type(expr).__name__} must be lowered before an engine gets it")


def identifier(hint: str, number: int) -> str:
    """Only letters of a user's name are kept, and no word of WGSL's, nor function of ours, ends as these do."""
    return f"{re.sub('[^A-Za-z]', '', hint)[:24] or 'v'}_{number}"
