"""Running a workgroup of any size on one thread's SIMD lanes.

The kernel is cut at its barriers, and each stretch becomes a loop over the workgroup, one vector at a time. The
control around the barriers is uniform, and stays outside those loops. A variable that lives from one stretch
to another stays a scalar if it is uniform, is computed again if that is cheap, and else waits in memory.

With a grid barrier the same is done to the whole grid, whose size is the first scalar: see `sweeps`.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

from ferrule.dtypes import float32, int64, uint64
from ferrule.ir import nodes as ir
from ferrule.ir.predication import Predication, holds_barrier
from ferrule.ir.rewrite import cast, const, map_blocks, op, substitute_block, unused_prefix
from ferrule.ir.verify import Verified
from ferrule.ir.verify.uniformity import Level, Uniformity
from ferrule.schedule.cpu import Machine

#: A variable that takes more operations than this to compute again is stored.
_MAX_RECOMPUTED = 24


def fold_workgroup(verified: Verified, machine: Machine) -> Verified:
    """A kernel whose workgroup is one vector, and whose barriers therefore need no code."""
    kernel = verified.kernel
    if kernel.size == kernel.subgroup and not verified.derived:
        return verified
    return Verified(_Folding(kernel, machine).run(), derived=True)


def has_grid_barrier(kernel: ir.Kernel) -> bool:
    return any(isinstance(s, ir.Barrier) and s.scope == "grid" for s in ir.walk(kernel.body))


def _choose_lanes(kernel: ir.Kernel, machine: Machine) -> int:
    exprs = (expr for statement in ir.walk(kernel.body) for expr in ir.subexpressions(statement))
    if kernel.workgroup == (kernel.subgroup,) or any(isinstance(expr, ir.Subgroup) for expr in exprs):
        return min(kernel.subgroup, 1 << (kernel.size - 1).bit_length())
    widest = 2 * machine.lanes(float32)
    along_rows = math.gcd(
        kernel.workgroup[0], widest
    )  # where the id along axis 0 rises by one from lane to lane
    return along_rows if along_rows >= 4 else math.gcd(kernel.size, widest)


def _is_outer(statement: ir.Statement) -> bool:
    return holds_barrier(statement) or bool(ir.escapes((statement,)))


def _with_tails(block: ir.Block) -> ir.Block:
    """What follows a region's last barrier gets a region of the same name, which its exits then stay within."""

    def with_tail(statement: ir.Statement) -> ir.Statement:
        if not holds_barrier(statement):
            return statement
        statement = map_blocks(statement, _with_tails)
        if not isinstance(statement, ir.Region):
            return statement
        cut = max(n for n, inner in enumerate(statement.body, 1) if holds_barrier(inner))
        head, tail = statement.body[:cut], statement.body[cut:]
        return (
            replace(statement, body=(*head, ir.Region(statement.name, tail)))
            if statement.name in ir.escapes(tail)
            else statement
        )

    return tuple(map(with_tail, block))


def _outer(block: ir.Block) -> Iterator[ir.Statement]:
    for statement in filter(_is_outer, block):
        yield statement
        for inner in ir.blocks(statement):
            yield from _outer(inner)


def _mentions(block: ir.Block) -> Counter[str]:
    statements = list(ir.walk(block))
    reads = Counter(e.name for s in statements for e in ir.subexpressions(s) if isinstance(e, ir.Var))
    return reads + Counter(s.var.name for s in statements if isinstance(s, ir.Assign))


class _Folding:
    def __init__(self, kernel: ir.Kernel, machine: Machine) -> None:
        self.kernel = kernel
        self.lanes = _choose_lanes(kernel, machine)
        self.padded = -(-kernel.size // self.lanes) * self.lanes
        self.whole_grid = has_grid_barrier(kernel)
        self.prefix = unused_prefix(kernel)
        self.numbers = itertools.count()
        #: The number in the workgroup of a vector's first invocation and of this one, and the workgroup's own.
        self.base, self.slot, self.group = (
            ir.Var(self.prefix + name, int64) for name in ("base", "slot", "group")
        )
        self.votes: Set[str] = frozenset()
        self.body, self.varying = self.uniform_control()
        self.mentions = _mentions(self.body)
        self.mutable = ir.assigned(self.body)
        #: Of the variables that live across stretches, these are the scalars, and these the others.
        self.scalars = {var.name: var for var in kernel.scalars}
        self.recipes: dict[str, list[ir.Let]] = {}
        self.stored: dict[str, ir.Var] = {}

    def uniform_control(self) -> tuple[ir.Block, Set[str]]:
        """The body with uniform control around its barriers, and the variables that can't be scalars."""
        level, body = Level.GRID if self.whole_grid else Level.WORKGROUP, _with_tails(self.kernel.body)
        uniformity = Uniformity(body, self.kernel)
        varying, divergent = uniformity.variables_above(level), uniformity.statements_above(level)

        def differs(e: ir.Expr) -> bool:
            return e.name in varying if isinstance(e, ir.Var) else not isinstance(e, ir.Const | ir.Op)

        splits = any(id(s) in divergent or any(map(differs, ir.subexpressions(s))) for s in _outer(body))
        if not splits and self.padded == self.kernel.size:
            return body, varying
        predication = Predication(self.prefix, checked=not self.whole_grid)
        body = predication.run(self.kernel.body, op("less", self.slot, self.kernel.size))
        self.votes = predication.votes
        return body, {var.name for s in ir.walk(body) for var in ir.declared(s)} - self.votes

    def run(self) -> ir.Kernel:
        kernel, body = self.kernel, self.block(self.body)
        local = [b for b in kernel.buffers if b.is_local]
        local += [
            ir.Buffer(self.prefix + name, var.dtype, "shared", const(self.padded))
            for name, var in self.stored.items()
        ]
        if self.whole_grid:
            local = [replace(b, count=op("multiply", kernel.scalars[0], b.sizes[0])) for b in local]
        region = ir.Region(self.prefix, body)
        return ir.Kernel(
            kernel.name, (self.lanes,), (*kernel.parameters, *local), kernel.scalars, (region,), self.lanes
        )

    def block(self, block: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        for outer, statements in itertools.groupby(block, _is_outer):
            if not outer:
                self.stretch(tuple(statements), out)
            for statement in statements if outer else ():
                if isinstance(statement, ir.For):
                    self.scalars[statement.var.name] = statement.var
                out.append(map_blocks(statement, self.block))
        return tuple(out)

    def stretch(self, statements: ir.Block, out: list[ir.Statement]) -> None:
        mentions, changed = _mentions(statements), ir.assigned(statements)
        recomputed = {let.var.name: let for name in mentions for let in self.recipes.get(name, ())}
        first: list[ir.Statement] = [*recomputed.values()]
        first += [
            ir.Let(self.stored[n], ir.Load(self.prefix + n, self.slot, self.stored[n].dtype))
            for n in mentions
            if n in self.stored
        ]
        kept = [self.stored[name] for name in changed if name in self.stored]
        # Every vector of the workgroup changes a scalar alike, so each must start from the same value.
        for var in (var for name, var in changed.items() if name in self.scalars and name not in self.votes):
            out.append(ir.Let(saved := self.fresh(var), var))
            first.append(ir.Assign(var, saved))
        body: list[ir.Statement] = []
        for statement in statements:
            if isinstance(statement, ir.Let) and statement.var.name not in self.varying:
                var = self.scalars[statement.var.name] = statement.var
                out.append(ir.Let(var, const(0, var.dtype)))
                body += [ir.Assign(var, statement.value)] * (var.name not in self.votes)
                continue
            body.append(statement)
            for var in ir.declared(statement):
                if recipe := self.recipe(statement):
                    self.recipes[var.name] = recipe
                elif self.mentions[var.name] > mentions[var.name]:
                    kept.append(self.stored.setdefault(var.name, var))
        last = [ir.Store(self.prefix + var.name, self.slot, (var,)) for var in kept]
        out.append(self.repeated((*first, *body, *last)))

    def fresh(self, like: ir.Var) -> ir.Var:
        return ir.Var(f"{self.prefix}saved{next(self.numbers)}", like.dtype)

    def recipe(self, statement: ir.Statement) -> list[ir.Let]:
        """The statements that compute the variable from ids and unchanging scalars alone, if a few do."""
        if (
            not isinstance(statement, ir.Let)
            or statement.var.name in self.mutable
            or statement.var.dtype.kind == "f"
        ):
            return []
        steps: dict[str, ir.Let] = {}
        for part in ir.parts(statement.value):
            if isinstance(part, ir.Var) and part.name in self.recipes:
                steps |= {let.var.name: let for let in self.recipes[part.name]}
            elif isinstance(part, ir.Var):
                if part.name not in self.scalars or part.name in self.mutable:
                    return []
            elif not isinstance(part, ir.Const | ir.Op | ir.Id):
                return []
        recipe = [*steps.values(), statement]
        return (
            recipe
            if sum(isinstance(e, ir.Op) for let in recipe for e in ir.parts(let.value)) <= _MAX_RECOMPUTED
            else []
        )

    def repeated(self, body: ir.Block) -> ir.Statement:
        body = (ir.Let(self.slot, op("add", self.base, ir.Id("local"))), *substitute_block(body, self.folded))
        if self.whole_grid:
            body = self.per_group(body)
        loop = ir.For(self.base, const(0), const(self.padded), const(self.lanes), body)
        return (
            ir.For(self.group, const(0), self.kernel.scalars[0], const(1), (loop,))
            if self.whole_grid
            else loop
        )

    def folded(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Id("local", axis):
                return self.local_id(axis)
            case ir.Id("group") if self.whole_grid:
                return self.group
            case ir.SubgroupShuffle(lane=lane) if self.padded != self.kernel.size:
                present = op("minimum", op("subtract", self.kernel.size, self.base), self.lanes)
                return replace(expr, lane=op("remainder", lane, present))
        return expr

    def local_id(self, axis: int) -> ir.Expr:
        extents = self.kernel.extents
        if extents[axis] in (1, self.kernel.size):
            return const(0) if extents[axis] == 1 else self.slot
        in_one_row = extents[0] % self.lanes == 0
        start = cast(self.base if in_one_row else self.slot, uint64)
        id_ = cast(op("remainder", op("floor_divide", start, math.prod(extents[:axis])), extents[axis]))
        return op("add", id_, ir.Id("local")) if in_one_row and axis == 0 else id_

    def per_group(self, block: ir.Block) -> ir.Block:
        """Each workgroup has its own part of every shared buffer."""
        counts = {buffer.name: buffer.sizes[0] for buffer in self.kernel.buffers if buffer.is_local}
        counts |= {self.prefix + name: const(self.padded) for name in self.stored}

        def moved(node: ir.Expr | ir.Statement) -> Any:
            if isinstance(node, ir.Load | ir.Store | ir.Atomic) and node.buffer in counts:
                return replace(
                    node, index=op("add", op("multiply", self.group, counts[node.buffer]), node.index)
                )
            return node

        def stores(block: ir.Block) -> ir.Block:
            return tuple(map_blocks(moved(statement), stores) for statement in block)

        return stores(substitute_block(block, moved))
