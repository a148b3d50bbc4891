"""Scopes, access rights, and the fields of each statement."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.dtypes import int32, int64, uint32
from ferrule.ir import nodes as ir
from ferrule.ir.operations import ASSOCIATIVE
from ferrule.ir.verify.report import Findings, Options

ORDERINGS = ("seq_cst", "acq_rel", "acquire", "release")
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast")


class _Declared(NamedTuple):
    var: ir.Var
    depth: int
    is_loop: bool


def check_structure(findings: Findings, options: Options) -> set[type]:
    """Gives the classes of the statements that it has met."""
    scopes = _Scopes(findings, options)
    scopes.block(findings.kernel.body, findings.kernel.scalars)
    return scopes.kinds


class _Scopes:
    def __init__(self, findings: Findings, options: Options) -> None:
        self.add = findings.add
        self.options = options
        self.buffers = {buffer.name: buffer for buffer in findings.kernel.buffers}
        self.visible: dict[str, _Declared] = {}
        #: For each open block, what the names that it declares meant before.
        self.hidden: list[dict[str, _Declared | None]] = []
        self.regions: list[str] = []
        self.exclusive: set[str] = set()
        self.kinds: set[type] = set()

    def block(self, block: ir.Block, given: tuple[ir.Var, ...] = (), owner: ir.For | None = None) -> None:
        if not block and not given:
            return
        self.hidden.append({})
        for var in given:
            self.declare(var, owner, is_loop=owner is not None)
        previous = None
        for statement in block:
            if type(previous) is ir.Exit:
                self.add("V112", "this statement follows an exit, and never runs", statement)
            self.statement(previous := statement)
            self.kinds.add(type(statement))
        for name, outer in self.hidden.pop().items():
            if outer is None:
                del self.visible[name]
            else:
                self.visible[name] = outer

    def declare(self, var: ir.Var, where: ir.Statement | None, *, is_loop: bool = False) -> None:
        old, depth = self.visible.get(var.name), len(self.hidden)
        if old is not None and old.depth == depth:
            return self.add("V032", f"{var.name} is declared twice in one block", where)
        if old is not None and not self.options.allow_shadowing:
            self.add("V008", f"{var.name} shadows an outer variable", where)
        self.hidden[-1][var.name] = old
        self.visible[var.name] = _Declared(var, depth, is_loop)

    def statement(self, statement: ir.Statement) -> None:
        for expr in ir.subexpressions(statement):
            if type(expr) is ir.Var:
                self.use(expr, "V066", "V210", statement)
            elif type(expr) is ir.Load:
                self.access(expr.buffer, expr.index, 1, statement)
            elif type(expr) is ir.Length and (buffer := self.buffer(expr.buffer, "V065", statement)):
                self.field(0 <= expr.axis < buffer.rank, f"{buffer.name} has no axis {expr.axis}", statement)
        if type(statement) is ir.Let:
            return self.declare(statement.var, statement)
        if type(statement) is ir.Assign:
            return self.assign(statement.var, statement)
        match statement:
            case ir.If():
                self.block(statement.then)
                self.block(statement.otherwise)
            case ir.Store(name, index, values):
                self.access(name, index, len(values), statement, writes=True)
            case ir.LoadRun(names, name, index):
                self.access(name, index, len(names), statement)
                for var in names:
                    self.declare(var, statement)
            case ir.For(var, step=step, body=body):
                if (
                    isinstance(step, ir.Const)
                    and step.dtype is int64
                    and not 0 < step.value <= ir.RANGE_LIMIT
                ):
                    self.add("V211", f"the loop's step is {step.value}", statement)
                self.block(body, (var,), statement)
            case ir.Loop(body):
                self.block(body)
            case ir.Region():
                self.region(statement)
            case ir.Atomic():
                self.atomic(statement)
            case _:
                self.other(statement)

    def other(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Exit(region) if region not in self.regions:
                self.add("V066", f"no enclosing region is named {region}", statement)
            case ir.Prefetch(name):
                self.buffer(name, "V065", statement)
            case ir.Barrier(_, "relaxed"):
                self.add("V043", "the barrier is relaxed", statement)
            case ir.Barrier(scope, ordering):
                self.field(scope in ("workgroup", "grid"), f"a barrier has no scope {scope!r}", statement)
                self.field(ordering in ORDERINGS, f"a barrier has no ordering {ordering!r}", statement)
            case ir.Transfer():
                self.transfer(statement)
            case ir.Wait(""):
                self.add("V128", "the wait has an empty tag", statement)
            case ir.Dispatch():
                self.dispatch(statement)
            case ir.Collective():
                self.collective(statement)

    def field(self, valid: bool, message: str, where: ir.Statement) -> None:
        if not valid:
            self.add("V210", message, where)

    def use(self, var: ir.Var, if_missing: str, if_retyped: str, where: ir.Statement) -> bool:
        declared = self.visible.get(var.name)
        if declared is None:
            self.add(if_missing, f"{var.name} is not in scope", where)
        elif declared.var.dtype is not var.dtype:
            self.add(if_retyped, f"{var.name} is {declared.var.dtype}, not {var.dtype}", where)
        return declared is not None

    def assign(self, var: ir.Var, where: ir.Statement) -> None:
        if var.name not in self.visible and var.name in self.buffers and self.buffers[var.name].is_constant:
            self.add("V119", f"{var.name} is a read-only buffer", where)
        elif self.use(var, "V120", "V045", where) and self.visible[var.name].is_loop:
            self.add("V011", f"the loop variable {var.name} is assigned", where)

    def region(self, region: ir.Region) -> None:
        if region.exclusive and region.name in self.exclusive:
            self.add("V115", f"the exclusive region {region.name} stands twice", region)
        if region.exclusive:
            self.exclusive.add(region.name)
        self.regions.append(region.name)
        self.block(region.body)
        self.regions.pop()

    def buffer(self, name: str, if_missing: str, where: ir.Statement) -> ir.Buffer | None:
        if name not in self.buffers:
            self.add(if_missing, f"no buffer is named {name}", where)
        return self.buffers.get(name)

    def access(
        self, name: str, index: ir.Expr, width: int, where: ir.Statement, *, writes: bool = False
    ) -> None:
        buffer = self.buffer(name, "V064" if writes else "V065", where)
        if buffer is None:
            return None
        if writes and buffer.is_constant:
            self.add("V063", f"{name} is read-only", where)
        indices = ir.components(index)
        if len(indices) != buffer.rank:
            return self.add(
                "V122", f"{name} has {buffer.rank} axes, and is given {len(indices)} indices", where
            )
        self.field(width == 1 or (width > 1 and buffer.rank == 1), "only one axis can hold a run", where)
        for axis, part in enumerate(indices):
            if type(part) is ir.Const:
                sizes = [size.value for size in buffer.sizes[axis : axis + 1] if isinstance(size, ir.Const)]
                if part.value < 0 or any(part.value + width > size for size in sizes):
                    self.add("V036", f"the index {part.value} is out of range for {name}", where)

    def atomic(self, atomic: ir.Atomic) -> None:
        buffer = self.buffers.get(atomic.buffer)
        if buffer and buffer.access not in ("read_write", "shared", "output"):
            self.add("V009", f"{buffer.name} isn't read-write", atomic)
        else:
            self.access(atomic.buffer, atomic.index, 1, atomic, writes=True)
        self.declare(atomic.var, atomic)

    def transfer(self, transfer: ir.Transfer) -> None:
        if not transfer.tag:
            self.add("V117", "the transfer has an empty tag", transfer)
        self.field(transfer.direction in ("load", "store"), "a transfer is a load or a store", transfer)
        self.access(transfer.source, ir.Id("local"), 1, transfer)
        self.access(transfer.destination, ir.Id("local"), 1, transfer, writes=True)
        ends = [
            self.buffers[name] for name in (transfer.source, transfer.destination) if name in self.buffers
        ]
        self.field(
            all(b.access != "private" for b in ends), "a transfer can't use a private buffer", transfer
        )
        if len({buffer.dtype for buffer in ends}) > 1:
            self.add("V121", f"the transfer is from {ends[0].dtype} to {ends[1].dtype}", transfer)

    def dispatch(self, dispatch: ir.Dispatch) -> None:
        buffer = self.buffer(dispatch.buffer, "V127", dispatch)
        if dispatch.offset % 4 or not 0 <= dispatch.offset < ir.LENGTH_LIMIT:
            self.add("V126", f"the count is {dispatch.offset} bytes into {dispatch.buffer}", dispatch)
        if buffer and (buffer.dtype not in (int32, uint32) or buffer.rank != 1):
            self.add("V126", f"{buffer.name} isn't one axis of 32-bit integers", dispatch)
        self.field(not buffer or buffer.is_constant, "the count must be in a read-only buffer", dispatch)
        alone = len(self.hidden) == 2 and ir.Dispatch not in self.kinds
        self.field(alone, "a kernel has one indirect dispatch at most, outside any branch or loop", dispatch)

    def collective(self, collective: ir.Collective) -> None:
        valid = (
            collective.operation in COLLECTIVES and collective.combine in ASSOCIATIVE and collective.root >= 0
        )
        self.field(valid, "there is no such collective", collective)
        if not self.options.collectives:
            self.add("V046", "the engine has no collectives", collective)
        source, destination = (
            self.buffer(n, "V046", collective) for n in (collective.source, collective.destination)
        )
        if source and destination:
            if source.is_local or destination.is_local:
                self.add("V046", "a collective takes only global buffers", collective)
            if source.dtype is not destination.dtype:
                self.add("V046", f"the collective is from {source.dtype} to {destination.dtype}", collective)
            if destination.is_constant:
                self.add("V063", f"{destination.name} is read-only", collective)
