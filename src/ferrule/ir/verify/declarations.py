"""The kernel as a whole: its workgroup, its buffers and its top level."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from ferrule.dtypes import bool_, int64
from ferrule.ir import nodes as ir
from ferrule.ir.operations import reference
from ferrule.ir.verify.report import Findings, Options
from ferrule.ir.verify.types import TypeChecker

MAX_WORKGROUP = 1024
MAX_LOCAL_BYTES = 64 << 20
MAX_RANK = 8
USAGES = {"linear": (1, 1), "affine": (0, 1), "relevant": (1, math.inf)}

#: What the size of an output may be made with.
SIZE_OPERATIONS = ("add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "maximum")


def check_declarations(findings: Findings) -> None:
    kernel = findings.kernel
    if not 1 <= len(kernel.workgroup) <= 3 or min(kernel.workgroup) < 1:
        findings.add("V106", f"the workgroup is {kernel.workgroup}")
    elif kernel.size > MAX_WORKGROUP:
        findings.add("V213", f"the workgroup has {kernel.size} invocations")
    if not kernel.body or not all(isinstance(statement, ir.Region) for statement in kernel.body):
        findings.add("V105", "the top level of the kernel isn't made of regions")
    for name, count in Counter(buffer.name for buffer in kernel.buffers).items():
        if count > 1:
            findings.add("V107", f"{count} buffers are named {name}")
    for binding, count in Counter(b.binding for b in kernel.buffers if b.binding is not None).items():
        if count > 1:
            findings.add("V108", f"{count} buffers have the binding {binding}")
    for scalar in kernel.scalars:
        if scalar.dtype.kind == "c":
            findings.add("V210", f"the scalar {scalar.name} is complex, and must be a pair of real ones")
    for buffer in kernel.buffers:
        _check_buffer(buffer, findings)
    local = sum(
        (fixed_count(b) or 0) * b.dtype.itemsize * (kernel.size if b.access == "private" else 1)
        for b in kernel.buffers
    )
    if local > MAX_LOCAL_BYTES:
        findings.add("V213", f"a workgroup's shared and private buffers take {local:,} bytes")


def fixed_count(buffer: ir.Buffer) -> int | None:
    """The number of elements of a shared or private buffer, if that is a constant."""
    sizes = buffer.sizes if buffer.is_local and buffer.count is not None else ()
    known = [size.value for size in sizes if isinstance(size, ir.Const) and size.dtype is int64]
    return math.prod(max(size, 0) for size in known) if known and len(known) == len(sizes) else None


def _check_buffer(buffer: ir.Buffer, findings: Findings) -> None:
    name, sizes = buffer.name, ir.components(buffer.count) if buffer.count else ()
    if buffer.is_local:
        from_scalars = fixed_count(buffer) is None and len(sizes) == 1 and _is_size(sizes[0], findings)
        if not fixed_count(buffer) and not from_scalars:
            findings.add("V109", f"the {buffer.access} buffer {name} has no elements")
        if buffer.binding is not None:
            findings.add("V108", f"the {buffer.access} buffer {name} has a binding")
    elif buffer.access == "output" and not (sizes and all(_is_size(size, findings) for size in sizes)):
        findings.add("V130", f"the output {name} has no size that a launch could work out")
    problems = {
        f"has {buffer.rank} axes": not 1 <= buffer.rank <= MAX_RANK or len(sizes) not in (0, buffer.rank),
        "has a count, which only the launch can give": bool(sizes)
        and not buffer.is_local
        and buffer.access != "output",
        "is complex, and must hold pairs of real numbers": buffer.dtype.kind == "c",
        f"has the usage {buffer.usage}": buffer.usage is not None and buffer.usage not in USAGES,
        "is distinct, which only read-only integers along one axis can be": buffer.distinct
        and not (buffer.is_constant and buffer.dtype.kind in "iu" and buffer.rank == 1),
    }
    for problem, found in problems.items():
        if found:
            findings.add("V210", f"the buffer {name} {problem}")
    if buffer.predicate is not None:
        _check_predicate(buffer, buffer.predicate, findings)


def _is_size(expr: ir.Expr, findings: Findings) -> bool:
    given = {b.name: b.rank for b in findings.kernel.parameters if b.access != "output"}
    return all(
        part.dtype is int64
        and (
            isinstance(part, ir.Const)
            or part in findings.kernel.scalars
            or (isinstance(part, ir.Length) and 0 <= part.axis < given.get(part.buffer, 0))
            or (isinstance(part, ir.Op) and part.name in SIZE_OPERATIONS and len(part.args) == 2)
        )
        for part in ir.parts(expr)
    )


def _check_predicate(buffer: ir.Buffer, predicate: ir.Expr, findings: Findings) -> None:
    before = len(findings.report.errors)
    checker = TypeChecker(findings, Options())
    for part in ir.parts(predicate):
        if not isinstance(part, ir.Const | ir.Op) and part != ir.COUNT:
            return findings.add("V083", f"the predicate of {buffer.name} reads more than its count")
    checker.expression(predicate)
    checker.expect(predicate, bool_, "V123", f"the predicate of {buffer.name}")
    count = fixed_count(buffer)
    if (
        len(findings.report.errors) == before
        and count
        and count < ir.LENGTH_LIMIT
        and not _value(predicate, count)
    ):
        findings.add("V083", f"{buffer.name} has {count} elements, which fails its predicate")


def _value(expr: ir.Expr, count: int) -> Any:
    if not isinstance(expr, ir.Op):
        return np.full(1, expr.value if isinstance(expr, ir.Const) else count, expr.dtype.numpy)
    with np.errstate(all="ignore"):
        return reference(expr.name, expr.dtype)(*(_value(arg, count) for arg in expr.args))
