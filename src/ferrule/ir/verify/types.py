"""Every operand, stored value, index and condition has the type that its place needs, and the engine has it."""

from __future__ import annotations

from ferrule.dtypes import DType, bool_, int64
from ferrule.dtypes.promotion import integer_range
from ferrule.errors import DTypeError
from ferrule.ir import nodes as ir
from ferrule.ir.operations import (
    ASSOCIATIVE,
    ATOMICS,
    CONVERSIONS,
    OPERATIONS,
    check_conversion,
    result_dtype,
)
from ferrule.ir.verify.report import Findings, Options

_OPERAND_CODES = {"fma": "V028", "where": "V029", "cast": "V012", "bitcast": "V012"}
_DIVISIONS = ("floor_divide", "remainder")


def check_types(findings: Findings, options: Options) -> None:
    checker = TypeChecker(findings, options)
    for statement in ir.walk(findings.kernel.body):
        checker.statement(statement)


class TypeChecker:
    def __init__(self, findings: Findings, options: Options) -> None:
        self.findings = findings
        self.options = options
        self.elements = {buffer.name: buffer.dtype for buffer in findings.kernel.buffers}
        self.where: ir.Statement | None = None

    def add(self, code: str, message: str) -> None:
        self.findings.add(code, message, self.where)

    def expect(self, expr: ir.Expr, dtype: DType | None, code: str, what: str) -> None:
        if dtype is not None and expr.dtype is not dtype:
            self.add(code, f"{what} is {expr.dtype}, not {dtype}")

    def integer(self, expr: ir.Expr, code: str, what: str) -> None:
        self.expression(expr)
        if expr.dtype.kind not in "iu":
            self.add(code, f"{what} is {expr.dtype}")

    def index(self, index: ir.Expr) -> None:
        for part in ir.components(index):
            self.integer(part, "V122", "the index")

    def statement(self, statement: ir.Statement) -> None:
        self.where = statement
        match statement:
            case ir.Let() | ir.Assign():
                self.expression(statement.value)
                if statement.value.dtype is not statement.var.dtype:
                    self.expect(
                        statement.value, statement.var.dtype, "V045", f"the value for {statement.var.name}"
                    )
            case ir.If() | ir.Require():
                self.typed(statement.condition, bool_, "V123", "the condition")
            case ir.LoadRun(values, buffer, index) | ir.Store(buffer, index, values):
                self.elementwise(buffer, index, values)
            case ir.Atomic(var, operation, buffer, index, values):
                self.elementwise(buffer, index, (var, *values))
                if operation not in ATOMICS:
                    self.add("V016", f"there is no atomic {operation}")
                elif len(values) != 1 + (operation == "compare_exchange"):
                    self.add("V020", f"the atomic {operation} is given {len(values)} values")
                elif var.dtype.kind not in ATOMICS[operation]:
                    self.add("V022", f"there is no atomic {operation} on {var.dtype}")
            case ir.Prefetch(_, index):
                self.index(index)
            case ir.For(var, start, stop, step):
                self.typed(start, int64, "V124", "the loop's start")
                for bound in (stop, step, var):
                    self.typed(bound, int64, "V125", "the loop's stop, step or variable")
            case ir.Trap(values):
                for reported in values:
                    self.typed(reported, int64, "V022", "a trap's value")
            case ir.Transfer(offset=offset, size=size):
                self.integer(offset, "V122", "the transfer's offset")
                self.integer(size, "V122", "the transfer's size")
            case ir.ExtensionStatement():
                self.extension(statement, "V031")

    def typed(self, expr: ir.Expr, dtype: DType | None, code: str, what: str) -> None:
        self.expression(expr)
        self.expect(expr, dtype, code, what)

    def elementwise(self, buffer: str, index: ir.Expr, values: tuple[ir.Expr, ...]) -> None:
        self.index(index)
        for value in values:
            self.typed(value, self.elements.get(buffer), "V121", f"the value for {buffer}")

    def expression(self, expr: ir.Expr) -> None:
        if expr.dtype.kind == "c":
            return self.add("V012" if type(expr) is ir.Op else "V210", "a kernel has no complex numbers")
        if expr.dtype.is_narrow:
            self.findings.has_narrow = True
        match expr:
            case ir.Var():
                pass
            case ir.Op():
                for arg in expr.args:
                    self.expression(arg)
                self.operation(expr.name, expr.args, expr)
            case ir.Const():
                if not _fits(expr):
                    self.add("V210", f"{expr.value!r} is no value of {expr.dtype}")
            case ir.Load(buffer, index):
                self.index(index)
                self.expect(expr, self.elements.get(buffer), "V210", f"the load from {buffer}")
            case ir.Id(kind, axis):
                if not 0 <= axis < 3 or kind not in ("local", "group", "count"):
                    self.add("V210", f"there is no {kind} id along axis {axis}")
            case ir.Indices():
                self.add("V210", "several indices stand where one value belongs")
            case ir.Extension():
                self.extension(expr, "V030")
            case ir.Length():
                pass
            case _:
                self.subgroup(expr)

    def subgroup(self, expr: ir.Subgroup) -> None:
        if not self.options.subgroups:
            self.add("V041", "the engine has no subgroups")
        self.expression(expr.value)
        if isinstance(expr, ir.SubgroupBallot):
            self.expect(expr.value, bool_, "V123", "the ballot's condition")
        elif isinstance(expr, ir.SubgroupShuffle):
            self.typed(expr.lane, int64, "V022", "the lane")
            self.expect(expr, expr.value.dtype, "V210", "the result of the shuffle")
        elif expr.combine in ASSOCIATIVE:
            self.operation(expr.combine, (expr.value, expr.value), expr)
        else:
            self.add("V016", f"a subgroup can't combine values by {expr.combine}")

    def extension(self, node: ir.Extension | ir.ExtensionStatement, code: str) -> None:
        for arg in node.args:
            self.expression(arg)
        if not node.kind or not node.identity:
            self.add(code, f"the extension has no {'identity' if node.kind else 'kind'}")
        elif node.kind in self.options.extensions and (problem := self.options.extensions[node.kind](node)):
            self.add(code, f"the extension {node.kind} fails its check: {problem}")

    def operation(self, name: str, args: tuple[ir.Expr, ...], expr: ir.Expr) -> None:
        converts = name in CONVERSIONS
        if not converts and name not in OPERATIONS:
            return self.add("V016", f"there is no operation {name}")
        if len(args) != (arity := 1 if converts else OPERATIONS[name].arity):
            return self.add("V020", f"{name} takes {arity} operands, not {len(args)}")
        try:
            if converts:
                return self.conversion(name, args[0].dtype, expr.dtype)
            result = result_dtype(name, tuple([arg.dtype for arg in args]))
        except DTypeError as error:
            return self.add(_OPERAND_CODES.get(name, "V022"), error.message)
        if result is not expr.dtype:
            self.expect(expr, result, "V210", f"the result of {name}")
        if name in _DIVISIONS and result.kind != "f" and type(args[1]) is ir.Const and args[1].value == 0:
            self.add("V044", "the divisor is a literal zero")

    def conversion(self, name: str, source: DType, target: DType) -> None:
        check_conversion(name, source, target)
        if self.options.dtypes is not None and target not in self.options.dtypes:
            self.add("V034", f"the engine has no {target}")
        if target.bits < source.bits and target is not bool_:
            self.findings.warn("V035", f"the cast from {source} to {target} may lose a part", self.where)


def _fits(const: ir.Const) -> bool:
    if const.dtype.kind not in "biu":
        return isinstance(const.value, int | float)
    low, high = integer_range(const.dtype)
    return isinstance(const.value, int) and low <= const.value <= high
