"""How widely each value is the same, and whether barriers stand where everyone passes.

One pass builds a graph of what depends on what: a point for each value that a variable takes, for each place
where two of them meet, and for each stretch of control. The fixed point is then what the ids can reach in
that graph, which takes linear time, and the way that they reached it is the explanation.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ferrule.ir import nodes as ir
from ferrule.ir.collector import collector_paused
from ferrule.ir.verify.report import Fault, Findings, Note


class Level(enum.IntEnum):
    """The largest set of invocations over which something is known to be the same."""

    GRID = 0
    WORKGROUP = 1
    SUBGROUP = 2
    INVOCATION = 3


_UNIFORM = Level.GRID


class _Point:
    """A value or a stretch of control. `what` is the pattern of its line in an explanation."""

    __slots__ = ("cause", "inputs", "level", "users", "what", "where")

    def __init__(self, what: str, where: ir.Statement | None, inputs: Sequence[_Point] = ()) -> None:
        self.what = what
        self.where = where
        self.level = _UNIFORM
        self.cause: _Point | None = None
        self.users: list[_Point] = []
        self.inputs = inputs
        for point in inputs:
            point.users.append(self)

    def depend_on(self, point: _Point) -> None:
        self.inputs = (*self.inputs, point)
        point.users.append(self)


_TEST = "this condition differs between {others}"
_CONTROL = "control"
_EXIT = "only some {others} leave here"
_VALUE = "{name} is set here"
_ASSIGNED = "{name} is assigned here"
_OTHERS = {Level.WORKGROUP: "workgroups", Level.SUBGROUP: "subgroups", Level.INVOCATION: "invocations"}
_MAX_NOTES = 8


class Divergence(NamedTuple):
    """A statement that all the invocations of some `level` must reach, and that only some of them may."""

    code: str
    message: str
    statement: ir.Statement
    level: Level
    point: _Point

    def tests(self) -> list[ir.Statement] | None:
        """The branches and loops that would have to go one way for all. None if it is a value that differs."""
        found, seen, pending = [], set(), [self.point]
        while pending:
            point = pending.pop()
            if point.level > self.level and point not in seen:
                seen.add(point)
                if point.what is _TEST and point.where is not None:
                    found.append(point.where)
                elif point.what is _CONTROL or point.what is _EXIT:
                    pending += point.inputs
                else:
                    return None
        return found

    def fault(self, findings: Findings) -> Fault:
        return findings.fault(self.code, self.message, self.statement, notes=self.notes())

    def notes(self) -> tuple[Note, ...]:
        """From the statement to the branch, and on to the value that diverged."""
        notes: list[Note] = []
        point: _Point | None = self.point
        while point is not None:
            name = getattr(getattr(point.where, "var", None), "name", "")
            if point.what not in ("", _CONTROL) and not (name.startswith(".") and "{name}" in point.what):
                text = point.what.format(name=name.partition(".")[0], others=_OTHERS[point.level])
                notes.append(Note(text, point.where.site if point.where else None))
            point = point.cause
        return tuple(notes if len(notes) <= _MAX_NOTES else notes[: _MAX_NOTES - 2] + notes[-2:])


class Uniformity:
    def __init__(self, body: ir.Block, kernel: ir.Kernel | None, varying: Iterable[ir.Var] = ()) -> None:
        # Another invocation may be writing any other buffer, so only these give uniform loads.
        self.constant = {b.name for b in kernel.buffers if b.is_constant} if kernel else set()
        self.extents = kernel.extents if kernel and kernel.workgroup else (1, 1, 1)
        self.subgroup = Level.WORKGROUP if kernel and kernel.size <= kernel.subgroup else Level.SUBGROUP
        self.sources: dict[Level, list[_Point]] = {level: [] for level in reversed(_OTHERS)}
        self.uniform = self.control = _Point(_CONTROL, None)
        self.now: dict[str, _Point] = {}
        self.history: list[tuple[str, _Point]] = []
        #: The open regions, each with the exits to it so far and the values that it has overwritten since.
        self.regions: list[tuple[str, list[_Point], list[tuple[str, _Point]]]] = []
        #: The exits to open regions, in order, each with the depth of its region.
        self.exits: list[tuple[int, _Point]] = []
        self.controlled: list[tuple[ir.Statement, _Point]] = []
        self.demands: list[Divergence] = []
        self.barriers = 0
        for var in varying:
            self.define(var.name, self.source(Level.INVOCATION, "", None))
        with collector_paused():
            self.block(body)
        self.spread()

    @classmethod
    def of(cls, kernel: ir.Kernel) -> Uniformity:
        return cls(kernel.body, kernel)

    def levels(self) -> dict[str, Level]:
        """For each variable that isn't the same over the grid, the most that it ever differs."""
        levels: dict[str, Level] = {}
        for name, point in self.history:
            if point.level > levels.get(name, 0):
                levels[name] = point.level
        return levels

    def variables_above(self, level: Level) -> frozenset[str]:
        return frozenset(name for name, point in self.history if point.level > level)

    def statements_above(self, level: Level) -> frozenset[int]:
        """The ids of the exits and barriers that the invocations of a `level` may not all reach together."""
        return frozenset(id(statement) for statement, point in self.controlled if point.level > level)

    def divergences(self) -> Iterator[Divergence]:
        return (demand for demand in self.demands if demand.point.level > demand.level)

    def spread(self) -> None:
        for level, reached in self.sources.items():
            for point in reached:
                point.level = level
            for point in reached:  # which grows meanwhile
                for user in point.users:
                    if user.level < level:
                        user.level, user.cause = level, point
                        reached.append(user)

    def source(self, level: Level, what: str, where: ir.Statement | None) -> _Point:
        self.sources[level].append(point := _Point(what, where))
        return point

    def inputs(self, where: ir.Statement) -> list[_Point]:
        """What the statement's expressions depend on."""
        found, pending = [], list(ir.expressions(where))
        while pending:
            expr = pending.pop()
            if type(expr) is ir.Var:
                found.append(self.now.get(expr.name, self.uniform))
            elif type(expr) is ir.Op:
                pending += expr.args
            elif type(expr) is not ir.Const:
                found += self.origins(expr, where)
                if isinstance(expr, ir.Subgroup):
                    self.demand("V208", "only some lanes reach this subgroup operation", where, self.subgroup)
                    pending += (expr.lane,) if isinstance(expr, ir.SubgroupShuffle) else ()
                else:
                    pending += ir.operands(expr)
        return found

    def origins(self, expr: ir.Expr, where: ir.Statement) -> list[_Point]:
        match expr:
            case ir.Load(buffer):
                return self.loaded(buffer, where)
            case ir.Id("local", axis) if self.extents[axis : axis + 1] != (1,):
                return [self.source(Level.INVOCATION, f"local_id({axis}) differs between invocations", where)]
            case ir.Id("group", axis):
                return [self.source(Level.WORKGROUP, f"group_id({axis}) differs between workgroups", where)]
            case ir.SubgroupScan() | ir.Extension():
                return [self.source(Level.INVOCATION, "this result differs between invocations", where)]
            case ir.SubgroupReduce() | ir.SubgroupBallot() | ir.SubgroupShuffle():
                return [
                    self.source(
                        self.subgroup, "a subgroup operation gives each subgroup its own result", where
                    )
                ]
        return []

    def loaded(self, buffer: str, where: ir.Statement) -> list[_Point]:
        if buffer in self.constant:
            return []
        return [
            self.source(Level.INVOCATION, "a writable buffer may give each invocation another value", where)
        ]

    def demand(
        self, code: str, message: str, where: ir.Statement, level: Level, point: _Point | None = None
    ) -> None:
        self.demands.append(Divergence(code, message, where, level, point or self.control))

    def define(self, name: str, point: _Point) -> None:
        self.now[name] = point
        self.history.append((name, point))

    def block(self, block: ir.Block) -> None:
        for statement in block:
            inputs = self.inputs(statement)
            if type(statement) is ir.Let:
                self.define(statement.var.name, _Point(_VALUE, statement, inputs))
            elif type(statement) is ir.Assign:
                self.assign(statement, inputs)
            elif type(statement) is ir.If:
                self.branch(statement, _Point(_TEST, statement, inputs))
            elif type(statement) is not ir.Store:
                self.statement(statement, inputs)

    def assign(self, assign: ir.Assign, inputs: list[_Point]) -> None:
        name = assign.var.name
        for _, exits, overwritten in self.regions if self.exits else ():
            if exits:
                overwritten.append((name, self.now.get(name, self.uniform)))
        self.define(name, _Point(_ASSIGNED, assign, [*inputs, self.control]))

    def statement(self, statement: ir.Statement, inputs: list[_Point]) -> None:
        match statement:
            case ir.LoadRun() | ir.Atomic():
                point = _Point("", statement, inputs + self.loaded(statement.buffer, statement))
                for var in ir.declared(statement):
                    self.define(var.name, point)
            case ir.For() | ir.Loop():
                self.loop(statement, _Point(_TEST, statement, inputs))
            case ir.Region():
                self.region(statement)
            case ir.Exit(name):
                depths = [depth for depth, region in enumerate(self.regions) if region[0] == name]
                for depth in depths[-1:]:
                    self.regions[depth][1].append(point := _Point(_EXIT, statement, [self.control]))
                    self.exits.append((depth, point))
                self.controlled.append((statement, self.control))
            case ir.Barrier("grid") | ir.Collective():
                self.barriers += 1
                self.controlled.append((statement, self.control))
                self.demand("V209", "only a part of the grid reaches this", statement, Level.GRID)
            case ir.Barrier() | ir.Wait() | ir.Transfer():
                self.barriers += 1
                self.controlled.append((statement, self.control))
                what = type(statement).__name__.lower()
                self.demand("V010", f"only some invocations reach this {what}", statement, Level.WORKGROUP)
                if inputs:
                    message = "the invocations don't agree on what to transfer"
                    self.demand("V010", message, statement, Level.WORKGROUP, _Point("", statement, inputs))

    def meet(self, name: str, other: _Point) -> None:
        if (point := self.now.get(name, self.uniform)) is not other:
            self.now[name] = _Point("", None, (point, other))

    def resume(self, control: _Point, first_exit: int) -> None:
        """Go on under `control`, without those who have taken one of the exits since."""
        self.control = control
        if exits := self.exits[first_exit:]:
            self.control = _Point(_CONTROL, None, [control, *(point for _, point in exits)])

    def branch(self, branch: ir.If, test: _Point) -> None:
        outer, first_exit = self.control, len(self.exits)
        before = {name: self.now.get(name, self.uniform) for name in ir.assigned((branch,))}
        self.control = inner = _Point(_CONTROL, None, (outer, test))
        self.block(branch.then)
        other = before
        if branch.otherwise:
            other = {name: self.now.get(name, self.uniform) for name in before}
            self.now |= before
            self.control = inner
            self.block(branch.otherwise)
        for name, point in other.items():
            self.meet(name, point)
        self.resume(outer, first_exit)

    def loop(self, loop: ir.For | ir.Loop, test: _Point) -> None:
        outer, first_exit, barriers = self.control, len(self.exits), self.barriers
        if isinstance(loop, ir.For):
            counting = self.inputs(ir.Trap((loop.start, loop.step), site=loop.site))
            self.define(loop.var.name, _Point("", loop, counting))
        heads = {
            name: _Point("", None, [self.now.get(name, self.uniform)]) for name in ir.assigned(loop.body)
        }
        self.now |= heads
        self.control = head = _Point(_CONTROL, None, (outer, test))
        self.block(loop.body)
        for name, point in heads.items():
            point.depend_on(self.now[name])
        self.now |= heads
        for _, exit_ in self.exits[first_exit:]:
            if self.barriers > barriers and exit_.where is not None:
                message = "only some invocations leave a loop that holds a barrier"
                self.demand("V055", message, exit_.where, Level.WORKGROUP, exit_.inputs[0])
            head.depend_on(exit_)
        self.resume(outer, first_exit)

    def region(self, region: ir.Region) -> None:
        outer, first_exit = self.control, len(self.exits)
        self.regions.append((region.name, [], []))
        self.block(region.body)
        for name, point in self.regions.pop()[2]:
            self.meet(name, point)
        self.exits[first_exit:] = [exit_ for exit_ in self.exits[first_exit:] if exit_[0] < len(self.regions)]
        self.resume(outer, first_exit)


def varying_variables(function: ir.Function) -> frozenset[str]:
    """The variables of a function that vary when its parameters do."""
    return Uniformity(function.body, None, function.parameters).variables_above(Level.WORKGROUP)
