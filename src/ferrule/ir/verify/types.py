"""Every operand, stored value, index and condition has the type that its place needs."""

from __future__ import annotations

from ferrule.dtypes import DType, bool_, int64
from ferrule.errors import DTypeError
from ferrule.ir import nodes as ir
from ferrule.ir.operations import CONVERSIONS, OPERATIONS, check_conversion, result_dtype
from ferrule.ir.verify.report import Report

_OPERAND_CODES = {"fma": "V028", "where": "V029", "cast": "V012", "bitcast": "V012"}
_ASSOCIATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def check_types(kernel: ir.Kernel, report: Report) -> None:
    elements = {buffer.name: buffer.dtype for buffer in kernel.buffers}
    for statement in ir.walk(kernel.body):
        checker = _Checker(elements, report, statement)
        for expr in ir.subexpressions(statement):
            checker.expression(expr)
        checker.statement()


class _Checker:
    def __init__(self, elements: dict[str, DType], report: Report, where: ir.Statement) -> None:
        self.elements = elements
        self.report = report
        self.where = where

    def expect(self, expr: ir.Expr, dtype: DType | None, code: str, what: str) -> None:
        if dtype is not None and expr.dtype is not dtype:
            self.report.add(code, f"{what} is {expr.dtype}, not {dtype}", self.where)

    def index(self, index: ir.Expr) -> None:
        if index.dtype.kind not in "iu":
            self.report.add("V122", f"the index is {index.dtype}", self.where)

    def statement(self) -> None:
        match self.where:
            case ir.Let(var, value) | ir.Assign(var, value):
                self.expect(value, var.dtype, "V045", f"the value for {var.name}")
            case ir.LoadRun(values, buffer, index) | ir.Store(buffer, index, values):
                self.index(index)
                for element in values:
                    self.expect(element, self.elements.get(buffer), "V121", f"an element of {buffer}")
            case ir.Prefetch(_, index):
                self.index(index)
            case ir.If(condition):
                self.expect(condition, bool_, "V123", "the condition")
            case ir.For(var, start, stop, step):
                self.expect(start, int64, "V124", "the loop's start")
                for bound in (stop, step, var):
                    self.expect(bound, int64, "V125", "the loop's stop, step or variable")
            case ir.Trap(values):
                for reported in values:
                    self.expect(reported, int64, "V200", "a trap's value")

    def expression(self, expr: ir.Expr) -> None:
        if expr.dtype.kind == "c":
            self.report.add("V200", "a complex number must be a pair of real ones", self.where)
        match expr:
            case ir.Op(name, args):
                self.operation(name, tuple(arg.dtype for arg in args), expr)
                if name in ("floor_divide", "remainder") and args[-1:] == (ir.Const(0, expr.dtype),):
                    self.report.add("V044", "the divisor is a literal zero", self.where)
            case ir.Load(buffer, index):
                self.index(index)
                self.expect(expr, self.elements.get(buffer), "V200", f"the load from {buffer}")
            case ir.SubgroupReduce(combine, value) if combine in _ASSOCIATIVE:
                self.operation(combine, (value.dtype, value.dtype), expr)
            case ir.SubgroupReduce(combine):
                self.report.add("V200", f"a subgroup can't be reduced by {combine}", self.where)

    def operation(self, name: str, dtypes: tuple[DType, ...], expr: ir.Expr) -> None:
        try:
            if name in CONVERSIONS and len(dtypes) == 1:
                check_conversion(name, dtypes[0], expr.dtype)
            elif name in OPERATIONS:
                self.expect(expr, result_dtype(name, dtypes), "V200", f"the result of {name}")
            else:
                self.report.add("V200", f"there is no operation {name} of {len(dtypes)} operands", self.where)
        except DTypeError as error:
            self.report.add(_OPERAND_CODES.get(name, "V200"), error.message, self.where)
