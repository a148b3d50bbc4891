"""From a proved kernel to what engines take: flat buffers, one axis of groups, and a check for all that is unproved.

The result's buffers are the kernel's parameters, then one of a single element for each scalar. Its scalars are
the number of groups, the grid's three sizes, and the size of each parameter along each axis.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ferrule.dtypes import int64, uint64
from ferrule.errors import Error, RequirementError, Site, TrapError
from ferrule.ir import nodes as ir
from ferrule.ir.interpreter import unsupported
from ferrule.ir.prove import Proof
from ferrule.ir.rewrite import (
    cast,
    const,
    fold,
    headroom,
    local_number,
    map_blocks,
    op,
    substitute_block,
    unused_prefix,
)
from ferrule.ir.verify import Fault, Verified
from ferrule.ir.verify.declarations import fixed_count
from ferrule.ir.verify.report import kernel_error
from ferrule.shapes.guards import out_of_range

#: A trap's second value holds the number of its check in this many bits, and a size above them.
_CHECK_BITS = 16
#: Each branch that is marked likely is emitted twice, so only the outer ones are.
_LIKELY_DEPTH = 3


class Check(NamedTuple):
    #: `index`, `requirement`, `trap` or `barrier`.
    kind: str
    message: str
    site: Site | None

    def error(self, kernel: str, value: int, size: int) -> Error:
        error: Error
        if self.kind == "index":
            error = out_of_range(value, size)
            error.message += f", in {self.message}"
            error.fix = (
                "guard the access, or launch with sizes that it fits; a negative index is out of range"
            )
        elif self.kind == "trap":
            error = TrapError(f"the kernel {kernel} trapped with the value {value}", value=value)
        elif self.kind == "barrier":
            site = self.site._replace(line=value) if self.site and value else None
            return kernel_error(kernel, [Fault("V010", "only some invocations reached a barrier", site)])
        else:
            message = (
                f"this launch of {kernel} fails a requirement: {self.message or 'its condition is false'}"
            )
            error = RequirementError(message, fix="launch it with sizes and data that meet the requirement")
        error.site = self.site
        return error


class Lowered(NamedTuple):
    verified: Verified
    checks: list[Check]

    def error(self, kernel: str, first: int, second: int) -> Error:
        size, number = divmod(second, 1 << _CHECK_BITS)
        return self.checks[number].error(kernel, first, size)


@headroom()
def lower(proof: Proof) -> Lowered:
    assert proof.plain is not None and not proof.report.errors
    return _Lowering(proof.plain, proof).run()


class _Lowering:
    def __init__(self, kernel: ir.Kernel, proof: Proof) -> None:
        self.kernel = kernel
        self.proof = proof
        self.buffers = {buffer.name: buffer for buffer in kernel.buffers}
        self.prefix = unused_prefix(kernel)
        self.names = 0
        barriers = (s.site for s in ir.walk(kernel.body) if isinstance(s, ir.Barrier))
        #: The first is for the engine, which reports a divergent barrier's line.
        self.checks = {Check("barrier", "", next(barriers, None)): 0}
        [top] = kernel.body
        assert isinstance(top, ir.Region)
        self.top = top

    def variable(self, hint: str) -> ir.Var:
        self.names += 1
        return ir.Var(f"{self.prefix}{hint}{self.names}", int64)

    def run(self) -> Lowered:
        kernel = self.kernel
        counts = {ir.Id("count", axis): self.variable("count") for axis in range(3)}
        lengths = {size: self.variable("length") for buffer in kernel.parameters for size in buffer.sizes}
        groups = {ir.Id("group", axis): self.variable("group") for axis in range(3)}
        cells = [ir.Buffer(self.variable("scalar").name, var.dtype, "read") for var in kernel.scalars]
        start = [
            ir.Let(var, ir.Load(cell.name, const(0), var.dtype))
            for var, cell in zip(kernel.scalars, cells, strict=True)
        ]
        body = (
            *start,
            *self.coordinates([*groups.values()], [*counts.values()]),
            *self.clear(),
            *self.block(self.top.body, 0),
        )
        inputs: dict[ir.Expr, ir.Var] = {**lengths, **counts, **groups}  # type: ignore[dict-item]
        body = substitute_block(body, lambda e: inputs.get(e, e) if isinstance(e, ir.Id | ir.Length) else e)
        flat = ir.Kernel(
            "kernel_" + re.sub("[^A-Za-z0-9]", "_", kernel.name) + "_",
            kernel.workgroup,
            (
                *map(self.flat, kernel.parameters),
                *cells,
                *(self.flat(b) for b in kernel.buffers if b.is_local),
            ),
            (self.variable("groups"), *counts.values(), *lengths.values()),
            (ir.Region(self.top.name, (ir.Let(self.number, ir.Id("group")), *body)),),
            kernel.subgroup,
        )
        return Lowered(Verified(flat, derived=True), list(self.checks))

    @property
    def number(self) -> ir.Var:
        return ir.Var(f"{self.prefix}number", int64)

    def coordinates(self, groups: list[ir.Var], counts: list[ir.Var]) -> Iterator[ir.Statement]:
        rest, last = cast(self.number, uint64), max(ir.grid_axes(self.kernel))
        for axis, (group, count) in enumerate(zip(groups[: last + 1], counts, strict=False)):
            yield ir.Let(group, cast(rest if axis == last else op("remainder", rest, cast(count, uint64))))
            rest = op("floor_divide", rest, cast(count, uint64))

    def flat(self, buffer: ir.Buffer) -> ir.Buffer:
        if not buffer.is_local:
            return ir.Buffer(buffer.name, buffer.dtype, "read" if buffer.is_constant else "read_write")
        copies = self.kernel.size if buffer.access == "private" else 1
        return ir.Buffer(buffer.name, buffer.dtype, "shared", const((fixed_count(buffer) or 0) * copies))

    def clear(self) -> Iterator[ir.Statement]:
        """Shared memory is cleared too, since a read before a write can be refuted but isn't proved absent."""
        for buffer in map(self.flat, (b for b in self.kernel.buffers if b.is_local)):
            assert buffer.count is not None
            at, zero = self.variable("at"), const(0, buffer.dtype)
            step = const(self.kernel.size)
            yield ir.For(
                at, local_number(self.kernel), buffer.count, step, (ir.Store(buffer.name, at, (zero,)),)
            )
        if any(buffer.access == "shared" for buffer in self.kernel.buffers):
            yield ir.Barrier()

    def trap(self, kind: str, message: str, where: ir.Statement, value: ir.Expr, size: ir.Expr) -> ir.Trap:
        check = Check(kind, message, where.site)
        if len(self.checks) == (1 << _CHECK_BITS) - 4 and check not in self.checks:
            check = Check(kind, "one of many places", None)
        number = self.checks.setdefault(check, len(self.checks))
        return ir.Trap((value, op("add", op("shift_left", size, _CHECK_BITS), number)))

    def block(self, block: ir.Block, depth: int, region: str | None = None) -> ir.Block:
        """`region` is the one that ends with this block."""
        out: list[ir.Statement] = []
        for position, statement in enumerate(block):
            match statement:
                case ir.If(condition, (ir.Exit(name),), ()) if name == region and depth < _LIKELY_DEPTH:
                    rest = self.block(block[position + 1 :], depth + 1, region)
                    return (*out, ir.If(op("invert", condition), rest, likely=True))
                case ir.If(condition):
                    likely = depth < _LIKELY_DEPTH and not (
                        isinstance(condition, ir.Op) and condition.name == "equal"
                    )
                    likely &= any(
                        isinstance(s, ir.Store | ir.Atomic | ir.For) or _is_load(s)
                        for s in ir.walk(statement.then)
                    )
                    out.append(
                        map_blocks(replace(statement, likely=likely), lambda b: self.block(b, depth + 1))
                    )
                case ir.Region(name, body):
                    out.append(ir.Region(name, self.block(body, depth, name)))
                case ir.For() | ir.Loop():
                    out.append(map_blocks(statement, lambda b: self.block(b, depth)))
                case _:
                    out += self.statement(statement)
        return tuple(out)

    def statement(self, statement: ir.Statement) -> list[ir.Statement]:
        match statement:
            case ir.Let(_, ir.Extension() as node) | (ir.Collective() | ir.ExtensionStatement() as node):
                raise unsupported(node)
            case ir.Let(_, ir.Load(buffer, index)) | ir.Store(buffer, index) | ir.Atomic(_, _, buffer, index):
                return self.access(statement, self.buffers[buffer], ir.components(index))
            case ir.Require(condition, message) if id(statement) not in self.proof.safe:
                return [
                    self.stop(
                        op("invert", condition),
                        self.trap("requirement", message, statement, const(0), const(0)),
                    )
                ]
            case ir.Trap((value, _)):
                return [self.trap("trap", "", statement, value, const(0))]
            case ir.Require() | ir.Transfer() | ir.Dispatch():
                return []
        return [statement]

    def stop(self, condition: ir.Expr, trap: ir.Trap) -> ir.Statement:
        return ir.If(condition, (trap, ir.Exit(self.top.name)))

    def access(
        self, statement: ir.Statement, buffer: ir.Buffer, indices: tuple[ir.Expr, ...]
    ) -> list[ir.Statement]:
        position = indices[0]
        for index, size in zip(indices[1:], buffer.sizes[1:], strict=True):
            position = op("add", op("multiply", position, size), index)
        if buffer.access == "private":
            position = op("add", op("multiply", position, self.kernel.size), local_number(self.kernel))
        if isinstance(statement, ir.Let):
            flat: ir.Statement = ir.Let(statement.var, ir.Load(buffer.name, position, buffer.dtype))
        else:
            flat = replace(statement, index=position)  # type: ignore[call-arg]
        if id(statement) in self.proof.safe:
            return [flat]

        def failure(index: ir.Expr, size: ir.Expr) -> tuple[ir.Expr, ir.Trap]:
            outside = op("less_equal", cast(size, uint64), cast(index, uint64))
            return outside, self.trap("index", buffer.name.partition(".")[0], statement, index, size)

        if extremes := self.proof.extremes.get(id(statement)):
            ends = ((end, size) for pair, size in zip(extremes, buffer.sizes, strict=True) for end in pair)
            return [*(self.stop(*failure(end, size)) for end, size in ends), flat]
        return self.guarded(
            flat, [failure(index, size) for index, size in zip(indices, buffer.sizes, strict=True)]
        )

    def guarded(self, access: ir.Statement, failures: list[tuple[ir.Expr, ir.Trap]]) -> list[ir.Statement]:
        """An access that is out of range doesn't happen, and gives 0."""
        before: list[ir.Statement] = []
        then: ir.Block = (access,)
        if isinstance(access, ir.Let | ir.Atomic):
            var, inner = access.var, replace(self.variable("value"), dtype=access.var.dtype)
            before, then = (
                [ir.Let(var, const(0, var.dtype))],
                (replace(access, var=inner), ir.Assign(var, inner)),
            )
        inside = op("invert", fold("or", [outside for outside, _ in failures]))
        return [
            *before,
            ir.If(inside, then, tuple(ir.If(outside, (trap,)) for outside, trap in failures), likely=True),
        ]


def _is_load(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Let) and isinstance(statement.value, ir.Load)
