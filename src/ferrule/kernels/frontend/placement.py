"""From Python's function scope to the IR's blocks: each variable is declared as far in as its uses allow.

That keeps most variables single assignments, which both the prover and the engines make the most of. One that
may be read before it is assigned starts as zero.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from ferrule.ir import nodes as ir
from ferrule.ir.rewrite import const, map_blocks


class _Uses(NamedTuple):
    #: Assigned anywhere; read perhaps before being assigned; surely assigned by the end.
    assigned: dict[str, ir.Var]
    exposed: set[str]
    certain: set[str]


def declare_variables(body: ir.Block, given: Set[str]) -> ir.Block:
    placement = _Placement()
    return placement.declare(body, placement.block(body).assigned.keys() - given)


class _Placement:
    def __init__(self) -> None:
        self.uses: dict[int, _Uses] = {}
        self.variables: dict[str, ir.Var] = {}

    def block(self, block: ir.Block) -> _Uses:
        total = _Uses({}, set(), set())
        for statement in block:
            uses = self.uses[id(statement)] = self.statement(statement)
            total.assigned.update(uses.assigned)
            total.exposed.update(uses.exposed - total.certain)
            total.certain.update(uses.certain)
        return total

    def statement(self, statement: ir.Statement) -> _Uses:
        exposed = {expr.name for expr in ir.subexpressions(statement) if isinstance(expr, ir.Var)}
        if isinstance(statement, ir.Assign):
            self.variables[statement.var.name] = statement.var
            return _Uses({statement.var.name: statement.var}, exposed, {statement.var.name})
        inner = [self.block(block) for block in ir.blocks(statement)]
        assigned = {name: var for uses in inner for name, var in uses.assigned.items()}
        certain = inner[0].certain & inner[1].certain if isinstance(statement, ir.If) else set()
        return _Uses(assigned, exposed.union(*(uses.exposed for uses in inner)), certain)

    def declare(self, block: ir.Block, names: Set[str]) -> ir.Block:
        """Nothing outside the block needs the values that `names` have within it."""
        here = {name for s in block for name in self.uses[id(s)].exposed if name in names}
        here |= {s.var.name for s in block if isinstance(s, ir.Assign) and s.var.name in names}
        deeper, out = names - here, list[ir.Statement]()
        for statement in block:
            uses = self.uses[id(statement)]
            new = sorted(name for name in {*uses.exposed, *uses.assigned} if name in here)
            here.difference_update(new)
            if isinstance(statement, ir.Assign) and statement.var.name in set(new) - uses.exposed:
                new.remove(statement.var.name)
                statement = ir.Let(statement.var, statement.value, site=statement.site)
            out += [
                ir.Let(var := self.variables[name], const(0, var.dtype), site=statement.site) for name in new
            ]
            inside = {name for name in uses.assigned if name in deeper}
            out.append(map_blocks(statement, lambda inner: self.declare(inner, inside)))  # noqa: B023
        return tuple(out)
